#include "kernels/self_check.h"

#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "kernels/reference.h"
#include "kernels/synthetic.h"

namespace moegate {

absl::Status CheckAgainstReference(Backend& backend, const CheckCase& check) {
  std::vector<ExpertSource> sources;
  std::vector<std::shared_ptr<const ResidentExpert>> experts;
  for (int expert = 0; expert < check.experts; ++expert) {
    sources.push_back(
        RandomExpert(check.shape, check.biased, check.seed * 1000 + expert));
    ASSIGN_OR_RETURN(experts.emplace_back(), backend.Load(sources.back()));
  }

  const int64_t hidden = check.shape.hidden;
  const int64_t row_bytes = hidden * ByteSize(check.request);
  const std::vector<std::byte> input =
      RandomValues(check.request, check.rows * hidden, 1, ~check.seed);
  // These bytes are NaN in every dtype, so a row that is never written fails.
  std::vector<std::byte> output(input.size(), std::byte{0xff});
  std::vector<std::vector<int32_t>> chosen(check.rows);
  std::vector<std::vector<float>> weights(check.rows);
  std::vector<BatchRow> rows(check.rows);
  std::mt19937_64 random(check.seed);
  for (int row = 0; row < check.rows; ++row) {
    for (int expert = 0; expert < check.experts; ++expert) {
      if (random() % 3 == 0) continue;
      chosen[row].push_back(expert);
      weights[row].push_back(
          std::uniform_real_distribution(0.1F, 1.0F)(random));
    }
    rows[row] = {&input[row * row_bytes], &output[row * row_bytes], chosen[row],
                 weights[row]};
  }
  RETURN_IF_ERROR(
      backend.Run({check.request, experts, rows}, [] { return false; }));

  for (int index = 0; const BatchRow& row : rows) {
    const ReferenceRow x = DecodeRow(check.request, row.input, hidden);
    ReferenceRow expected(hidden);
    for (size_t i = 0; i < row.experts.size(); ++i) {
      RETURN_IF_ERROR(AddReferenceExpert(sources[row.experts[i]],
                                         row.weights[i], x, expected));
    }
    RETURN_IF_ERROR(CheckRow(backend, check.shape, check.request, index++,
                             row.output, expected));
  }
  return absl::OkStatus();
}

absl::Status CheckRow(const Backend& backend, const ExpertShape& shape,
                      DType request, int64_t row, const std::byte* output,
                      const ReferenceRow& expected) {
  const double error =
      RelativeError(DecodeRow(request, output, shape.hidden), expected);
  // Each of an expert's two roundings to 8 bits adds an error of up to about
  // 1%.
  const double limit =
      backend.rounds_activations() && shape.formats.up.rounds_activations()
          ? 3e-2
          : Tolerance(request);
  if (error <= limit) return absl::OkStatus();
  return absl::InternalError(absl::StrFormat(
      "%s differs from the reference by %g (limit %g) in row %d of a %s batch "
      "on %s weights of %d x %d",
      backend.description(), error, limit, row, Name(request),
      Name(shape.formats.up), shape.width, shape.hidden));
}

absl::Status SelfCheck(Backend& backend, ExpertShape shape, DType request) {
  shape.width = std::min<int64_t>(shape.width, 64);
  // With so few rows, a GPU runs the batch as a CUDA graph, so that is checked
  // too.
  return CheckAgainstReference(backend,
                               {.shape = shape, .request = request, .rows = 3});
}

}  // namespace moegate

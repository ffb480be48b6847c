#include "kernels/cuda/calibration.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/self_check.h"
#include "kernels/synthetic.h"

namespace moegate {
namespace {

// The copies of the timed expert total this much, which exceeds any L2 cache.
constexpr int64_t kRotatedBytes = 256 << 20;
constexpr int64_t kMaxCopies = 64;
// A timed batch has as many experts as these limits allow, so that the last,
// partly filled wave of blocks counts for as little as it does in a real one.
constexpr int64_t kMaxExperts = 128;
constexpr int64_t kMaxRows = 4096;
// The reference is slow, so a batch repeats this few different rows.
constexpr int kSamples = 2;
// At most this many rows of a batch are compared with the reference.
constexpr int64_t kCheckedRows = 16;
constexpr float kRoutingWeight = 0.5;
// The best of these runs counts. The first also pays for loading the kernel.
constexpr int kRuns = 4;
// A batch that takes this long is run only once more, and the times of larger
// ones are extrapolated.
constexpr double kSlowSeconds = 0.01;
// So are the times of sizes that are this many times wider than the tile.
constexpr int kMaxColumnTiles = 16;

// Makes `matrix` read from a copy in memory, which is quicker than generating
// its rows each time.
absl::Status KeepInMemory(MatrixSource& matrix) {
  if (!matrix.read) return absl::OkStatus();
  const int64_t row_bytes = matrix.row_bytes();
  const auto bytes =
      std::make_shared_for_overwrite<std::byte[]>(matrix.rows * row_bytes);
  RETURN_IF_ERROR(matrix.read(0, matrix.rows, bytes.get()));
  matrix.read = [bytes, row_bytes](int64_t first, int64_t count,
                                   std::byte* out) {
    std::memcpy(out, &bytes[first * row_bytes], count * row_bytes);
    return absl::OkStatus();
  };
  return absl::OkStatus();
}

int64_t SampleOfRow(int64_t row) {
  return static_cast<int64_t>(Mix(row) % kSamples);
}

}  // namespace

absl::StatusOr<Calibration> Calibration::Prepare(GpuBackend& backend,
                                                 const ModelProfile& model) {
  Calibration calibration(backend, model);
  ASSIGN_OR_RETURN(const int64_t free, backend.FreeBytes());
  // Only the first shape is timed.
  int64_t bytes = std::min(kRotatedBytes, free / 2);
  for (const ExpertShape& shape : model.shapes)
    RETURN_IF_ERROR(calibration.AddSubject(shape, std::exchange(bytes, 0)));
  return calibration;
}

absl::Status Calibration::AddSubject(const ExpertShape& shape, int64_t bytes) {
  ExpertSource source = RandomExpert(shape, /*biased=*/true, subjects_.size());
  for (MatrixSource* matrix : {&source.gate, &source.up, &source.down})
    RETURN_IF_ERROR(KeepInMemory(*matrix));
  Subject& subject = subjects_.emplace_back();
  std::vector<std::future<absl::Status>> references;
  for (const DType request : kDTypes) {
    Samples& samples = subject.samples[request];
    samples.inputs = RandomValues(request, kSamples * shape.hidden, 1, 0);
    samples.outputs.assign(kSamples, ReferenceRow(shape.hidden));
    for (int i = 0; i < kSamples; ++i) {
      references.push_back(std::async(
          std::launch::async, AddReferenceExpert, std::cref(source),
          kRoutingWeight,
          DecodeRow(request,
                    &samples.inputs[i * shape.hidden * ByteSize(request)],
                    shape.hidden),
          std::ref(samples.outputs[i])));
    }
  }
  const int64_t copies = std::clamp<int64_t>(
      CeilDiv(bytes, backend_.BytesFor(shape)), 1, kMaxCopies);
  for (auto& copy : backend_.LoadAll(std::vector(copies, source))) {
    ASSIGN_OR_RETURN(subject.copies.emplace_back(), std::move(copy));
  }
  for (auto& reference : references) RETURN_IF_ERROR(reference.get());
  return absl::OkStatus();
}

absl::StatusOr<MethodResult> Calibration::Measure(int method) {
  backend_.set_times(MethodTimes::Preferring(method));
  MethodResult result;
  for (const DType request : kDTypes) {
    if (!std::ranges::all_of(model_.shapes, [&](const ExpertShape& shape) {
          return SupportedMethods(backend_.features(), shape, request)
              .test(method);
        }))
      continue;
    for (const Subject& subject : subjects_) {
      // The first check has the real shape, and enough rows to fill a tile and
      // start another. The second has different experts, and random routing.
      const int64_t rows =
          method == kCublas ? 8 : kTileShapes[method].columns + 3;
      RETURN_IF_ERROR(RunBatch(subject, request, rows).status());
      RETURN_IF_ERROR(
          SelfCheck(backend_, subject.copies.front()->shape(), request));
    }
    ASSIGN_OR_RETURN(result[request], MeasureSizes(method, request));
  }
  return result;
}

absl::StatusOr<ExpertSeconds> Calibration::MeasureSizes(int method,
                                                        DType request) {
  ExpertSeconds seconds = {};
  bool extrapolate = false;
  for (int size = 0; size < kTimedSizes; ++size) {
    const int64_t rows = int64_t{1} << size;
    if (extrapolate) {
      seconds[size] = 2 * seconds[size - 1];
      continue;
    }
    seconds[size] = std::numeric_limits<double>::infinity();
    for (int run = 0; run < kRuns && !extrapolate; ++run) {
      ASSIGN_OR_RETURN(const double each,
                       RunBatch(subjects_.front(), request, rows));
      seconds[size] = std::min(seconds[size], each);
      extrapolate =
          run > 0 && seconds[size] * ExpertsInBatch(rows) > kSlowSeconds;
    }
    extrapolate |=
        method != kCublas && rows * TermsFor(request) >=
                                 kMaxColumnTiles * kTileShapes[method].columns;
  }
  return seconds;
}

int64_t Calibration::ExpertsInBatch(int64_t rows_per_expert) const {
  // One row for each expert stands for one token, which uses only top_k.
  const int64_t top_k = std::min(model_.top_k, kMaxExperts);
  if (rows_per_expert == 1) return top_k;
  const int64_t sets = std::min(std::min(model_.experts, kMaxExperts) / top_k,
                                kMaxRows / rows_per_expert);
  return top_k * std::max<int64_t>(sets, 1);
}

absl::StatusOr<double> Calibration::RunBatch(const Subject& subject,
                                             DType request,
                                             int64_t rows_per_expert) {
  const ExpertShape& shape = subject.copies.front()->shape();
  const Samples& samples = subject.samples.at(request);
  const int64_t top_k = ExpertsInBatch(1);
  std::vector<std::shared_ptr<const ResidentExpert>> experts(
      ExpertsInBatch(rows_per_expert));
  for (auto& expert : experts)
    expert = subject.copies[next_copy_++ % subject.copies.size()];
  std::vector<int32_t> ids(experts.size());
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<float> weights(top_k, kRoutingWeight);

  // The experts form sets of top_k, and the rows go to each set in turn.
  const int64_t sets = std::ssize(experts) / top_k;
  const int64_t row_bytes = shape.hidden * ByteSize(request);
  std::vector<BatchRow> rows(sets * rows_per_expert);
  outputs_.resize(std::max(outputs_.size(), rows.size() * row_bytes));
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i] = {&samples.inputs[SampleOfRow(i) * row_bytes],
               &outputs_[i * row_bytes],
               std::span(ids).subspan(i % sets * top_k, top_k), weights};
  }
  ASSIGN_OR_RETURN(const double seconds,
                   backend_.RunTimed({request, experts, rows}));

  const int64_t stride = CeilDiv(std::ssize(rows), kCheckedRows) | 1;
  for (int64_t i = std::ssize(rows) - 1; i >= 0; i -= stride) {
    ReferenceRow expected = samples.outputs[SampleOfRow(i)];
    for (double& value : expected) value *= static_cast<double>(top_k);
    RETURN_IF_ERROR(
        CheckRow(backend_, shape, request, i, rows[i].output, expected));
  }
  return seconds / static_cast<double>(experts.size());
}

}  // namespace moegate

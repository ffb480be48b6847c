#include "kernels/reference.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/status.h"
#include "hwy/base.h"

namespace moegate {
namespace {

template <typename Stored>
ReferenceRow Decode(const std::byte* data, int64_t count) {
  ReferenceRow row(count);
  for (int64_t i = 0; i < count; ++i) {
    Stored value;
    hwy::CopyBytes<sizeof(value)>(data + i * sizeof(value), &value);
    row[i] = hwy::ConvertScalarTo<float>(value);
  }
  return row;
}

ReferenceRow DecodeWeights(WeightFormat format, const std::byte* data,
                           int64_t count) {
  if (!format.quantized()) return DecodeRow(format.dtype(), data, count);
  ReferenceRow row(count);
  for (int64_t i = 0; i < count; ++i)
    row[i] = Dequantize(format, data, count, i);
  return row;
}

}  // namespace

ReferenceRow DecodeRow(DType dtype, const std::byte* data, int64_t count) {
  if (dtype == DType::kF32) return Decode<float>(data, count);
  return dtype == DType::kF16 ? Decode<hwy::float16_t>(data, count)
                              : Decode<hwy::bfloat16_t>(data, count);
}

absl::StatusOr<ReferenceRow> ReferenceLinear(const MatrixSource& matrix,
                                             const ReferenceRow& input) {
  ReferenceRow ordered = input;
  for (size_t column = 0; const int32_t from : matrix.input_order)
    ordered[column++] = input[from];
  ReferenceRow output(matrix.rows);
  std::vector<std::byte> stored(matrix.row_bytes());
  for (int64_t row = 0; row < matrix.rows; ++row) {
    RETURN_IF_ERROR(matrix.read(row, 1, stored.data()));
    const ReferenceRow weights =
        DecodeWeights(matrix.format, stored.data(), matrix.columns);
    const double bias = matrix.bias.empty() ? 0 : matrix.bias[row];
    output[row] = std::inner_product(weights.begin(), weights.end(),
                                     ordered.begin(), bias);
  }
  return output;
}

absl::Status AddReferenceExpert(const ExpertSource& expert, double weight,
                                ReferenceRow input, ReferenceRow& sum) {
  if (expert.shape.weighs_input) {
    for (double& value : input) value *= weight;
    weight = 1;
  }
  const Activation activation = expert.shape.activation;
  ASSIGN_OR_RETURN(ReferenceRow intermediate,
                   ReferenceLinear(expert.up, input));
  if (expert.shape.gated) {
    ASSIGN_OR_RETURN(const ReferenceRow gate,
                     ReferenceLinear(expert.gate, input));
    for (size_t i = 0; i < intermediate.size(); ++i)
      intermediate[i] = ActivateGated<double>(activation, expert.shape.limit,
                                              gate[i], intermediate[i]);
  } else {
    for (double& value : intermediate) value = Activate(activation, value);
  }
  ASSIGN_OR_RETURN(const ReferenceRow output,
                   ReferenceLinear(expert.down, intermediate));
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * output[i];
  return absl::OkStatus();
}

double RelativeError(const ReferenceRow& actual, const ReferenceRow& expected) {
  double error = 0;
  double squared_norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    squared_norm += expected[i] * expected[i];
  }
  if (std::isnan(error)) return std::numeric_limits<double>::infinity();
  return error == 0 ? 0 : std::sqrt(error / squared_norm);
}

}  // namespace moegate

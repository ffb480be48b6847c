#include "model/storage/stored_matrix.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/cpu/vector_ops.h"

namespace moegate {
namespace {

// The bits that are all set in a scale that is NaN or infinite, and only then.
uint32_t NotFiniteBits(Scale type) {
  switch (type) {
    case Scale::kF32:
      return 0x7f800000;
    case Scale::kBf16:
      return 0x7f80;
    case Scale::kF16:
      return 0x7c00;
    case Scale::kFp8:
      return 0x7f;
    default:
      return 0xff;
  }
}

}  // namespace

TensorRange WeightRange(const StoredMatrix& matrix, RowRange row_range) {
  const int64_t row_bytes = matrix.format.CodeBytes(matrix.columns);
  const int64_t start = matrix.index * matrix.stored_rows * row_bytes;
  if (!matrix.transposed)
    return {matrix.weights, start + row_range.first * row_bytes,
            row_range.count * row_bytes};
  const int64_t size = ByteSize(matrix.format.dtype());
  return {matrix.weights, start + row_range.first * size,
          ((matrix.columns - 1) * matrix.stored_rows + row_range.count) * size};
}

TensorRange ScaleRange(const StoredMatrix& matrix, RowRange row_range) {
  const int64_t size = ElementBytes(*matrix.scales);
  const int64_t row_bytes = CeilDiv(matrix.columns, matrix.format.group) * size;
  const int64_t first = row_range.first / matrix.rows_per_scale;
  const int64_t end =
      CeilDiv(row_range.first + row_range.count, matrix.rows_per_scale);
  return {matrix.scales,
          (matrix.index * CeilDiv(matrix.stored_rows, matrix.rows_per_scale) +
           first) *
              row_bytes,
          (end - first) * row_bytes};
}

TensorRange BiasRange(const StoredMatrix& matrix, RowRange row_range) {
  const int64_t size = ByteSize(FloatType(*matrix.bias).value_or(DType::kF32));
  return {matrix.bias,
          (matrix.index * matrix.stored_rows + row_range.first) * size,
          row_range.count * size};
}

absl::StatusOr<DType> FloatType(const StoredTensor& tensor) {
  if (tensor.dtype == "F32") return DType::kF32;
  if (tensor.dtype == "F16") return DType::kF16;
  if (tensor.dtype == "BF16") return DType::kBf16;
  return absl::UnimplementedError(
      absl::StrCat("tensor ", Quote(tensor.name), " is ", tensor.dtype,
                   " where F32, F16 or BF16 is expected"));
}

absl::StatusOr<std::vector<float>> ReadFloats(const TensorRange& range) {
  ASSIGN_OR_RETURN(const DType dtype, FloatType(*range.tensor));
  std::vector<std::byte> stored(range.bytes);
  RETURN_IF_ERROR(range.Read(stored.data()));
  std::vector<float> values(range.bytes / ByteSize(dtype));
  Widen(dtype, stored.data(), values);
  return values;
}

Scale ScaleType(const StoredTensor& scales) {
  if (HoldsExponents(scales)) return Scale::kPowerOfTwo;
  if (scales.dtype == "F8_E4M3") return Scale::kFp8;
  if (scales.dtype == "BF16") return Scale::kBf16;
  if (scales.dtype == "F16") return Scale::kF16;
  return scales.dtype == "F32" ? Scale::kF32 : Scale::kNone;
}

int64_t ElementBytes(const StoredTensor& scales) {
  return std::max(1, WeightFormat{.scale = ScaleType(scales)}.scale_size());
}

absl::StatusOr<std::vector<std::byte>> ReadScales(const TensorRange& range,
                                                  Scale type) {
  const Scale stored_type = ScaleType(*range.tensor);
  const int size = static_cast<int>(ElementBytes(*range.tensor));
  const uint32_t not_finite = NotFiniteBits(stored_type);
  std::vector<std::byte> stored(range.bytes);
  RETURN_IF_ERROR(range.Read(stored.data()));
  std::vector<float> floats;
  for (int64_t at = 0; at < range.bytes; at += size) {
    const uint32_t bits = BitsAt(&stored[at], size);
    if ((bits & not_finite) == not_finite) {
      return InvalidArgument("tensor ", Quote(range.tensor->name),
                             " holds NaN or infinity");
    }
    if (type != stored_type) floats.push_back(DecodeScale(stored_type, bits));
  }
  if (type == stored_type) return stored;
  const std::span bytes = std::as_bytes(std::span(floats));
  return std::vector(bytes.begin(), bytes.end());
}

absl::StatusOr<std::vector<std::byte>> ReadBytes(const StoredTensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes);
  RETURN_IF_ERROR(tensor.file->Read(tensor.offset, tensor.bytes, bytes.data()));
  return bytes;
}

absl::StatusOr<std::vector<int64_t>> ReadIntegers(const StoredTensor& tensor) {
  const TensorRange range = {&tensor, 0, tensor.bytes};
  if (tensor.dtype == "I64") {
    std::vector<int64_t> values(tensor.bytes / sizeof(int64_t));
    RETURN_IF_ERROR(range.Read(values.data()));
    return values;
  }
  if (tensor.dtype != "I32") {
    return InvalidArgument("tensor ", Quote(tensor.name), " is ", tensor.dtype,
                           " where I32 or I64 is expected");
  }
  std::vector<int32_t> values(tensor.bytes / sizeof(int32_t));
  RETURN_IF_ERROR(range.Read(values.data()));
  return std::vector<int64_t>(values.begin(), values.end());
}

std::vector<TensorRange> RangesOf(const StoredMatrix& matrix) {
  if (matrix.weights == nullptr) return {};
  const RowRange row_range(matrix, 0, matrix.rows);
  std::vector<TensorRange> ranges;
  if (matrix.container == Container::kNone) {
    ranges.push_back(WeightRange(matrix, row_range));
    if (matrix.scales != nullptr)
      ranges.push_back(ScaleRange(matrix, row_range));
  } else {
    for (const StoredTensor* tensor :
         {matrix.weights, matrix.scales, matrix.zero_points, matrix.group_index,
          matrix.global_scale}) {
      if (tensor != nullptr) ranges.push_back({tensor, 0, tensor->bytes});
    }
    // The same bytes are other weights in GPTQ's other version. Listing the
    // zero points before the scales gives them another identity.
    if (matrix.container == Container::kGptqV1) std::swap(ranges[1], ranges[2]);
  }
  if (matrix.bias != nullptr) ranges.push_back(BiasRange(matrix, row_range));
  return ranges;
}

}  // namespace moegate

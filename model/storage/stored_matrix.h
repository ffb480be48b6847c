#ifndef MOEGATE_MODEL_STORAGE_STORED_MATRIX_H_
#define MOEGATE_MODEL_STORAGE_STORED_MATRIX_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/weight_format.h"
#include "model/families/quantization.h"
#include "model/storage/safetensors.h"

namespace moegate {

// A range of bytes within a tensor.
struct TensorRange {
  absl::Status Read(void* out) const {
    return tensor->file->Read(tensor->offset + offset, bytes, out);
  }

  const StoredTensor* tensor = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// Where the [rows, columns] matrix of one linear map is in a checkpoint.
//
// One tensor may hold the matrices of all the experts, and one stored matrix
// may hold both a gate and an up projection. So each tensor is viewed as a
// stack of matrices with `stored_rows` rows each. Row r of this matrix is
// stored row `first_row + r * row_step` of the stack's matrix number `index`.
struct StoredMatrix {
  bool holds_integers() const {
    return format.code == Code::kInt4 || format.code == Code::kInt8;
  }

  const StoredTensor* weights = nullptr;
  const StoredTensor* scales = nullptr;  // if it is quantised
  const StoredTensor* bias = nullptr;    // [..., stored_rows], if there is one
  WeightFormat format;
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t index = 0;
  int64_t stored_rows = 0;
  int64_t first_row = 0;
  int64_t row_step = 1;
  // Whether the weights are stored as [columns, stored_rows]. Quantised
  // weights never are.
  bool transposed = false;
  // The number of stored rows that share one row of `scales`.
  int64_t rows_per_scale = 1;

  // The rest is set only by compressed-tensors, ModelOpt, AWQ and GPTQ, whose
  // matrices are never stacked or `transposed`.
  Container container = Container::kNone;
  // It may be set without `format.zero_points`, if all are the middle code.
  const StoredTensor* zero_points = nullptr;
  // Each column's group, and whether that differs from the usual grouping.
  const StoredTensor* group_index = nullptr;
  bool reordered = false;
  // NVFP4's one f32. It multiplies in ModelOpt, and divides otherwise.
  const StoredTensor* global_scale = nullptr;

  // Tensors that came with a quantised matrix, and do not change its product.
  std::vector<const StoredTensor*> unused;

  int64_t bytes() const { return rows * format.RowBytes(columns); }
};

// The last parts of the names of the tensors that accompany a module's codes.
inline constexpr auto kCompanionTensors = std::to_array<std::string_view>(
    {"activation_scale", "g_idx", "input_global_scale", "input_scale",
     "input_zero_point", "output_scale", "output_zero_point", "qzeros",
     "scales", "weight_g_idx", "weight_global_scale", "weight_scale",
     "weight_scale_2", "weight_scale_inv", "weight_shape",
     "weight_zero_point"});

// Whether the last dimension of each tensor runs over the matrix's rows.
inline bool PacksOutputsLast(Container container) {
  return container == Container::kAwq || container == Container::kGptqV1 ||
         container == Container::kGptqV2;
}

// The contiguous range of stored rows that contains `rows` rows of `matrix`,
// starting at its `first_row`. If the matrix is interleaved with another, the
// range includes that one's rows in between.
struct RowRange {
  RowRange(const StoredMatrix& matrix, int64_t first_row, int64_t rows)
      : first(matrix.first_row + first_row * matrix.row_step),
        count((rows - 1) * matrix.row_step + 1) {}

  int64_t first;
  int64_t count;
};

// The bytes that hold these rows. The first two are not for integer codes.
TensorRange WeightRange(const StoredMatrix& matrix, RowRange row_range);
TensorRange ScaleRange(const StoredMatrix& matrix, RowRange row_range);
TensorRange BiasRange(const StoredMatrix& matrix, RowRange row_range);

// Returns the tensor's dtype, or an error unless it is F32, F16 or BF16.
absl::StatusOr<DType> FloatType(const StoredTensor& tensor);

// Reads a range of such a tensor, converted to f32.
absl::StatusOr<std::vector<float>> ReadFloats(const TensorRange& range);

// Whether each scale is a byte s that stands for 2^(s - 127), and not a float.
inline bool HoldsExponents(const StoredTensor& scales) {
  return scales.dtype == "U8" || scales.dtype == "F8_E8M0";
}

// The type of a tensor of scales, or kNone if it cannot be one, and the size of
// each scale.
Scale ScaleType(const StoredTensor& scales);
int64_t ElementBytes(const StoredTensor& scales);

// Reads scales as `type`, which is their own or kF32. It fails unless all are
// finite.
absl::StatusOr<std::vector<std::byte>> ReadScales(const TensorRange& range,
                                                  Scale type);

absl::StatusOr<std::vector<std::byte>> ReadBytes(const StoredTensor& tensor);

// Reads a tensor of I32 or I64, and refuses any other.
absl::StatusOr<std::vector<int64_t>> ReadIntegers(const StoredTensor& tensor);

// For each tensor that changes the matrix or its bias, the smallest range that
// contains all of this matrix's bytes. An unset matrix has no ranges.
std::vector<TensorRange> RangesOf(const StoredMatrix& matrix);

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_STORED_MATRIX_H_

#ifndef MOEGATE_MODEL_STORAGE_STORED_MATRIX_H_
#define MOEGATE_MODEL_STORAGE_STORED_MATRIX_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/expert.h"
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

  int64_t bytes() const { return rows * format.RowBytes(columns); }
};

// Returns the tensor's dtype, or an error unless it is F32, F16 or BF16.
absl::StatusOr<DType> FloatType(const StoredTensor& tensor);

// Reads a range of such a tensor, converted to f32.
absl::StatusOr<std::vector<float>> ReadFloats(const TensorRange& range);

// Whether each scale is a byte s that stands for 2^(s - 127), and not a float.
inline bool HoldsExponents(const StoredTensor& scales) {
  return scales.dtype == "U8" || scales.dtype == "F8_E8M0";
}

// For the weights, the scales and the bias in turn, the smallest range that
// contains all of this matrix's bytes. An unset matrix has no ranges.
std::vector<TensorRange> RangesOf(const StoredMatrix& matrix);

// Reads the bias, and returns a reader that fetches rows on demand. The tensors
// must outlive the result.
absl::StatusOr<MatrixSource> OpenMatrix(const StoredMatrix& matrix);

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_STORED_MATRIX_H_

#ifndef MOEGATE_KERNELS_CPU_STAGED_ROWS_H_
#define MOEGATE_KERNELS_CPU_STAGED_ROWS_H_

// Input rows in the form that the GEMM kernels read.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/rounded_rows.h"
#include "kernels/dtype.h"

namespace moegate {

// Converts a row of `count` values from `dtype` to `operand`, and pads it with
// zeros to a multiple of kMaxStepColumns. One of the two types must be f32 if
// they differ.
void StageRow(DType dtype, const std::byte* in, int64_t count, DType operand,
              std::byte* out);

// Copies a row that StageRow wrote, with its value order[j] going to place j.
void ReorderRow(DType operand, const std::byte* in,
                std::span<const int32_t> order, std::byte* out);

// The stride in bytes for rows that StageRow writes. It is an odd number of
// cache lines, so that the rows of a product map to different cache sets. That
// of f32 also has room for RoundedBlocks.
constexpr int64_t StagedStride(DType operand, int64_t count) {
  return (CeilDiv(RoundUp(count, kMaxStepColumns) * ByteSize(operand), 64) |
          1) *
         64;
}

// Memory for `count` staged rows of `columns` values. Different threads may set
// different rows. If they are `rounded`, they are RoundedBlocks.
class StagedRows {
 public:
  StagedRows(int64_t count, int64_t columns, DType operand,
             bool rounded = false);

  void Set(int64_t index, DType dtype, const std::byte* values) const {
    rounded_ ? RoundRow(dtype, values, columns_, rows_[index])
             : StageRow(dtype, values, columns_, operand_, rows_[index]);
  }
  void Set(int64_t index, const float* values) const {
    Set(index, DType::kF32, reinterpret_cast<const std::byte*>(values));
  }

  DType operand() const { return operand_; }
  std::byte* row(int64_t index) const { return rows_[index]; }
  std::span<const std::byte* const> rows() const { return rows_; }

 private:
  int64_t columns_;
  DType operand_;
  bool rounded_;
  AlignedBytes bytes_;
  std::vector<std::byte*> rows_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_STAGED_ROWS_H_

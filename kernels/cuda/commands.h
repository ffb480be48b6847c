#ifndef MOEGATE_KERNELS_CUDA_COMMANDS_H_
#define MOEGATE_KERNELS_CUDA_COMMANDS_H_

// The work that can be put on a GPU's stream, as plain data. Pointers are to
// device memory unless they are called `host`. Commands can be compared, which
// is how a stream recognises a list that it has recorded as a CUDA graph.

#include <cstddef>
#include <cstdint>
#include <variant>

#include "kernels/cuda/layout.h"
#include "kernels/slot.h"

namespace moegate {

// Copies between pinned host memory and the device. The host buffer must be
// left alone until the stream has finished.
struct Upload {
  bool operator==(const Upload&) const = default;

  const std::byte* host;
  int64_t bytes;
  std::byte* device;
};
struct Download {
  bool operator==(const Download&) const = default;

  const std::byte* device;
  int64_t bytes;
  std::byte* host;
};

struct Zero {
  bool operator==(const Zero&) const = default;

  std::byte* device;
  int64_t bytes;
};

// These bracket the commands that GpuStream::TimedSeconds reports on.
struct StartTimer {
  bool operator==(const StartTimer&) const = default;
};
struct StopTimer {
  bool operator==(const StopTimer&) const = default;
};

// One expert's share of a grouped product. A column is one term of one slot:
// column c is term c % terms of slot c / terms.
struct Group {
  Projection projection;
  int32_t first_column;
  int32_t columns;
};

// One tile of one group, counted in units of the tile's shape.
struct Tile {
  int32_t group;
  uint16_t row;
  uint16_t column;
};

// One launch of a fused kernel. For each column c of each group, it computes
//
//   output[c] = epilogue(matrix * input[r])
//
// where r is the same term of the slot's token if `gathers`, and otherwise c.
// No two tiles write the same memory, and no block waits for another.
struct GroupedProduct {
  bool operator==(const GroupedProduct&) const = default;

  Encoding encoding;
  // An index into kTileShapes.
  int32_t shape;
  const Tile* tiles;
  int32_t tile_count;
  const Group* groups;
  const Slot* slots;
  bool gathers;
  TermMatrix input;
  TermMatrix output;
};

// C = transpose(A) B, in cuBLAS's terms. All three matrices are column-major: A
// is k x m, B is k x n and C is m x n. Accumulation and C are f32, and TF32 is
// never used.
struct Gemm {
  bool operator==(const Gemm&) const = default;

  int64_t m;
  int64_t n;
  int64_t k;
  // The type of A and B: f32 or bf16. The leading dimension of A is k.
  DType dtype;
  const std::byte* a;
  const std::byte* b;
  int64_t ldb;
  float* c;
};

// The remaining commands are "steps": simple kernels with one thread for each
// element of a grid of `rows` x `columns`, where both are at least 1. steps.h
// has their code.

// Copies rows of a checkpoint's matrix into a zeroed DeviceMatrix, whose bias
// is already in place. Row i goes to first_row + i * row_stride. A column of
// the grid is a panel.
struct PackStep {
  bool operator==(const PackStep&) const = default;

  int64_t rows;
  int64_t columns;
  WeightFormat from_format;
  int64_t from_columns;
  const std::byte* from;
  DeviceMatrix to;
  int32_t first_row;
  int32_t row_stride;
};

// Splits f16 or f32 rows into terms. `from` is dense.
struct SplitStep {
  bool operator==(const SplitStep&) const = default;

  int64_t rows;
  int64_t columns;
  DType from_dtype;
  const std::byte* from;
  TermMatrix to;
};

// One expert's contribution to a row: its slot, and the factor for its output.
struct Addend {
  int32_t slot;
  float weight;
};

// Sums each row's addends, [starts[row], starts[row + 1]), in order and in f32.
// A column of the grid is kCombineWidth values, and `to` is dense.
inline constexpr int kCombineWidth = 8;
struct CombineStep {
  bool operator==(const CombineStep&) const = default;

  int64_t rows;
  int64_t columns;
  const int32_t* starts;
  const Addend* addends;
  TermMatrix from;
  DType to_dtype;
  std::byte* to;
};

// Sets value j of row i of `to` to value order[j] of token slots[i].row, or to
// its value j if `order` is null.
struct ReorderStep {
  bool operator==(const ReorderStep&) const = default;

  int64_t rows;
  int64_t columns;
  const Slot* slots;
  const int32_t* order;
  TermMatrix from;
  TermMatrix to;
};

// For cuBLAS: sets to[i] to the sum of the terms of token slots[i].row, or of
// token i if `slots` is null. `to` is dense.
struct GatherStep {
  bool operator==(const GatherStep&) const = default;

  int64_t rows;
  int64_t columns;
  const Slot* slots;
  TermMatrix from;
  DType to_dtype;
  std::byte* to;
};

// For cuBLAS: decodes the rows of a matrix from `first_row` on. `to` is dense.
struct ExpandStep {
  bool operator==(const ExpandStep&) const = default;

  int64_t rows;
  int64_t columns;
  Encoding encoding;
  DeviceMatrix from;
  int32_t first_row;
  DType to_dtype;
  std::byte* to;
};

// For cuBLAS: applies the bias and the epilogue to dense products, one row for
// each of `slots`, and stores them as terms. A column of the grid is an output.
struct FinishStep {
  bool operator==(const FinishStep&) const = default;

  int64_t rows;
  int64_t columns;
  const Slot* slots;
  Epilogue epilogue;
  const float* products;
  const float* bias;
  TermMatrix to;
};

using Step = std::variant<PackStep, SplitStep, ReorderStep, CombineStep,
                          GatherStep, ExpandStep, FinishStep>;

using Command = std::variant<Upload, Download, Zero, StartTimer, StopTimer,
                             GroupedProduct, Gemm, Step>;

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_COMMANDS_H_

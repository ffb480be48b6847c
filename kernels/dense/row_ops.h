#ifndef MOEGATE_KERNELS_DENSE_ROW_OPS_H_
#define MOEGATE_KERNELS_DENSE_ROW_OPS_H_

// Elementwise operations within one token's row of f32 values. See Program for
// what rows and slots are.

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/activation.h"

namespace moegate {

// The values that an operation reads: constants, or any slots of the row.
struct RowOperand {
  // `count` slots, the first being `first` and each `step` after the last. A
  // step of 0 repeats one slot.
  struct Run {
    int32_t first;
    int32_t step;
    int32_t count;
  };

  static RowOperand Slots(std::span<const int32_t> slots);

  int64_t size() const;
  // One more than the highest slot that it reads.
  int64_t slots_needed() const;

  // At most one of these is not empty.
  std::vector<Run> runs;
  std::vector<float> constants;
};

struct RowOp {
  enum class Kind : uint8_t {
    // These take both operands. kAtMost and kAtLeast clamp the first.
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kAtMost,
    kAtLeast,
    // These take only the first.
    kCopy,
    kRsqrt,
    kSigmoid,
    kActivate,
    // Cuts the first operand into `count` equal parts, and averages each.
    kMean,
  };

  Kind kind = Kind::kCopy;
  // It writes the slots [output, output + count), which it must not read.
  int64_t output = 0;
  int64_t count = 0;
  RowOperand first;
  RowOperand second;
  Activation activation = Activation::kRelu;  // for kActivate
};

// Runs `ops` in order on one row. `scratch` has room for both operands of any.
void RunRowOps(std::span<const RowOp> ops, float* row, float* scratch);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DENSE_ROW_OPS_H_

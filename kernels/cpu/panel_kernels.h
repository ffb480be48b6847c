#ifndef MOEGATE_KERNELS_CPU_PANEL_KERNELS_H_
#define MOEGATE_KERNELS_CPU_PANEL_KERNELS_H_

// The CPU's GEMM kernels. Each call multiplies some input rows by one panel of
// a PackedMatrix, and applies an epilogue: a plain store, the activation, or
// the weighted sum over experts.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/staged_rows.h"
#include "kernels/expert_groups.h"

namespace moegate {

// More rows than this no longer stay in cache from one panel to the next.
inline constexpr int64_t kMaxProductRows = 320;

// The operands of one call. Each output is summed over the depth in a fixed
// order, so its value does not depend on the number of rows.
struct PanelProduct {
  Panel weights;
  // Which panel of the matrix it is, and so of the output.
  int64_t panel = 0;
  // Pointers to the input rows, each [weights.depth]. An expert's rows
  // therefore need not be copied together first.
  std::span<const std::byte* const> rows;
  // The type of the input rows (see PanelKernels::OperandType), unless the
  // weights' format rounds activations: the rows are then RoundedBlocks.
  DType operand = DType::kF32;
  // The panel that this thread will probably multiply next. It is prefetched
  // during this product.
  const std::byte* next_panel = nullptr;
};

// Says where to add one expert's output for one row:
//
//   destination = source + weight * output
struct RowAccumulator {
  float weight = 0;
  // The row's last expert writes the final output, in the batch's dtype. The
  // others write the running sum, in f32.
  bool is_last = false;
  const float* source = nullptr;
  std::byte* destination = nullptr;
};

// The kernels compiled for one instruction set. `project` and `activate` write
// whole panels, so their output rows must be padded to a multiple of
// `panel_width`.
struct PanelKernels {
  // Returns the kernels of the best instruction set that this CPU supports.
  static PanelKernels Best();

  // The type that input rows must be converted to. It is bf16 if the request
  // and the weights both are and the CPU has a bf16 dot product, and otherwise
  // f32.
  DType OperandType(DType request, WeightFormat weights) const {
    return native_bf16 && request == DType::kBf16 &&
                   !weights.rounds_activations() &&
                   weights.dtype() == DType::kBf16
               ? DType::kBf16
               : DType::kF32;
  }

  std::string_view name;
  int64_t panel_width;
  bool native_bf16;

  // Stores row i's results in the panel's columns of out[i * stride + ...].
  void (*project)(const PanelProduct& product, float* out, int64_t stride);
  // An expert's up (and gate) projection, followed by its activation. Row i has
  // the routing weight slots[i].weight, and its intermediate values go to the
  // panel's columns of out[i], in the operand type. A gated expert's panel
  // gives panel_width / 2 values.
  void (*activate)(const PanelProduct& product, const ExpertShape& shape,
                   const Slot* slots, std::byte* const* out);
  // An expert's down projection, added to row i's sum as accumulators[i] says.
  // Final outputs have `columns` values of `dtype`, and need no padding.
  void (*accumulate)(const PanelProduct& product, DType dtype, int64_t columns,
                     const RowAccumulator* accumulators);
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_PANEL_KERNELS_H_

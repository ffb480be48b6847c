#ifndef MOEGATE_KERNELS_CPU_LINEAR_H_
#define MOEGATE_KERNELS_CPU_LINEAR_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/cpu/panel_kernels.h"

namespace moegate {

// A linear layer, y = W x + bias, with f32 results. The router computes its
// gate's logits with it, and a Program its projections, on the same GEMM
// kernels as the experts. Immutable, and so thread-safe.
class Linear {
 public:
  // Packs `source` into memory from `arena`, on the threads of `pool`. It must
  // have no input order.
  static absl::StatusOr<Linear> Create(const MatrixSource& source, Arena& arena,
                                       ThreadPool& pool);

  // Computes y for each of `rows`, which are [inputs] of `dtype`, and calls
  // `consume(i, y)` for each in order, on this thread. y is [outputs];
  // `consume` may modify it, but must not keep it.
  void Apply(DType dtype, std::span<const std::byte* const> rows,
             absl::FunctionRef<void(int64_t, std::span<float>)> consume) const;

  // Writes y for staged row i to out[i * stride + ...], on the threads of
  // `pool`. It also overwrites what follows y, up to a whole panel.
  void Project(const StagedRows& staged, float* out, int64_t stride,
               ThreadPool& pool) const;

  // Returns memory for `count` input rows, of a model or a request of `dtype`.
  StagedRows NewRows(int64_t count, DType dtype) const {
    const WeightFormat format = matrix_.format();
    return {count, inputs_, kernels_.OperandType(dtype, format),
            format.rounds_activations()};
  }
  int64_t inputs() const { return inputs_; }

  // The cost of one row, in the units of ThreadPool::ParallelFor.
  int64_t row_cost() const { return inputs_ * outputs_ / 2; }

 private:
  void ProjectPanel(int64_t panel, std::span<const std::byte* const> rows,
                    DType operand, float* out, int64_t stride) const;

  PanelKernels kernels_ = PanelKernels::Best();
  PackedMatrix matrix_;
  int64_t inputs_ = 0;
  int64_t outputs_ = 0;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_LINEAR_H_

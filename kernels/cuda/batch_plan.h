#ifndef MOEGATE_KERNELS_CUDA_BATCH_PLAN_H_
#define MOEGATE_KERNELS_CUDA_BATCH_PLAN_H_

// Turns a batch into commands. A batch of bf16 rows, whose experts have one
// encoding, takes one upload, three launches and one download:
//
//  1. A grouped product gathers each expert's rows, and applies the gate and up
//     projections and the activation.
//  2. A grouped product applies the down projection.
//  3. CombineStep sums each row's outputs.
//
// f16 and f32 rows take one more launch, which splits them into terms. Each
// further encoding takes two more.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/commands.h"
#include "kernels/expert_groups.h"

namespace moegate {

// The memory for one batch. It starts with the rows, padded to whole panels,
// which the outputs replace. The tile lists and the other tables follow. Both
// are written to `host`, and uploaded together to the same place in `device`.
// The rest of `device` holds the kernels' intermediate results.
struct PlanMemory {
  std::span<std::byte> host;
  std::span<std::byte> device;
  // Empty if the GPU has no cuBLAS.
  std::span<std::byte> cublas_workspace;
};

// Upper bounds on the memory that a batch needs, with any method.
struct PlanSize {
  static PlanSize Of(const BackendLimits& limits, DType dtype, int64_t experts,
                     int64_t rows, int64_t slots);

  int64_t host_bytes;
  int64_t device_bytes;
};

// The distance between rows in PlanMemory::host.
int64_t PaddedRowBytes(const BackendLimits& limits, DType dtype);

// Writes the tables for `batch` to memory.host, and replaces `commands` with
// those that compute it by `method`. The caller copies the rows in and out.
// `grouped` must have one group for each expert that the batch uses.
void PlanBatch(const Batch& batch, const ExpertGroups& grouped, int method,
               const BackendLimits& limits, const PlanMemory& memory,
               std::vector<Command>& commands);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_BATCH_PLAN_H_

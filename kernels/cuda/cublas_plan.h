#ifndef MOEGATE_KERNELS_CUDA_CUBLAS_PLAN_H_
#define MOEGATE_KERNELS_CUDA_CUBLAS_PLAN_H_

// Computes an expert with cuBLAS, and simple kernels between its GEMMs. That
// takes at least five launches for each expert, so it wins only where experts
// are large. It also serves if the fused kernels fail their start-up check.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/commands.h"
#include "kernels/cuda/gpu_expert.h"

namespace moegate {

// Where a batch's data is on the device. Each has an entry for every slot,
// except that `inputs` has one for every token if `gathers`.
struct BatchBuffers {
  const Slot* slots;
  TermMatrix inputs;
  TermMatrix intermediates;
  TermMatrix outputs;
  bool gathers = true;
};

// Returns the part of such a matrix that starts at `slot`.
inline TermMatrix FromSlot(const TermMatrix& matrix, int64_t slot) {
  return {matrix.values + slot * matrix.terms * matrix.pitch, matrix.pitch,
          matrix.terms};
}

// The least size of the workspace that AppendCublasCommands needs.
int64_t MinCublasWorkspaceBytes(const BackendLimits& limits);

// Appends the commands that fill the group's part of `buffers.outputs`.
// `workspace` is device memory, which the next group may use again.
void AppendCublasCommands(const ExpertGroup& group, const BatchBuffers& buffers,
                          std::span<std::byte> workspace,
                          std::vector<Command>& commands);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_CUBLAS_PLAN_H_

#ifndef MOEGATE_KERNELS_CUDA_LAUNCH_H_
#define MOEGATE_KERNELS_CUDA_LAUNCH_H_

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/commands.h"

namespace moegate {

struct LaunchContext {
  cudaStream_t stream;
  int multiprocessors;
  // Whether the kernel may start before the one ahead of it on the stream has
  // ended. That needs sm_90 or newer, and a kernel of ours ahead.
  bool overlaps;
};

// Each of these enqueues one kernel.
cudaError_t LaunchMma(const GroupedProduct& product,
                      const LaunchContext& context);
cudaError_t LaunchWgmma(const GroupedProduct& product,
                        const LaunchContext& context);
cudaError_t LaunchStep(const Step& step, const LaunchContext& context);
// This one only keeps the stream busy for a while.
cudaError_t LaunchDelay(int64_t nanoseconds, const LaunchContext& context);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_LAUNCH_H_

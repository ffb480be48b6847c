#include <algorithm>
#include <cuda/std/chrono>
#include <variant>

#include "kernels/cuda/device/enqueue.h"
#include "kernels/cuda/device/steps.h"
#include "kernels/cuda/launch.h"

namespace moegate {
namespace {

constexpr int kStepThreads = 128;
constexpr int64_t kMaxGridRows = 65535;  // CUDA's limit on a grid's y

// Asking for only one block on an SM lets the compiler use the registers that
// CombineStep needs to have all its loads in flight.
template <typename Arguments>
__global__ void __launch_bounds__(kStepThreads, 1)
    StepKernel(const __grid_constant__ Arguments step) {
  const int64_t column = int64_t{blockIdx.x} * kStepThreads + threadIdx.x;
  if (column >= step.columns) return;
  CudaThread cuda;
  for (int64_t row = blockIdx.y; row < step.rows; row += gridDim.y)
    RunStep(cuda, step, row, column);
}

template <typename Arguments>
cudaError_t EnqueueStep(const Arguments& step, const LaunchContext& context) {
  const dim3 grid((step.columns + kStepThreads - 1) / kStepThreads,
                  std::min(step.rows, kMaxGridRows));
  return Enqueue(StepKernel<Arguments>, step, grid, kStepThreads, 0, context);
}

__global__ void DelayKernel(int64_t nanoseconds) {
  using Clock = cuda::std::chrono::system_clock;
  const auto end = Clock::now() + cuda::std::chrono::nanoseconds(nanoseconds);
  while (Clock::now() < end) {
  }
}

}  // namespace

cudaError_t LaunchStep(const Step& step, const LaunchContext& context) {
  return std::visit(
      [&](const auto& arguments) { return EnqueueStep(arguments, context); },
      step);
}

cudaError_t LaunchDelay(int64_t nanoseconds, const LaunchContext& context) {
  return Enqueue(DelayKernel, nanoseconds, dim3(1), 1, 0, context);
}

}  // namespace moegate

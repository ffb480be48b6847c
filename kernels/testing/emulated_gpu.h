#ifndef MOEGATE_KERNELS_TESTING_EMULATED_GPU_H_
#define MOEGATE_KERNELS_TESTING_EMULATED_GPU_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "kernels/cuda/commands.h"
#include "kernels/cuda/gpu.h"
#include "kernels/testing/emulated_block.h"
#include "kernels/testing/emulated_kernels.h"

namespace moegate {

struct EmulatorOptions {
  GpuFeatures features = {.compute_capability = 90, .has_cublas = true};
  int64_t memory_bytes = int64_t{1} << 32;
  // Decides the order of blocks, warps and lanes.
  uint64_t seed = 0;
  // Supplies the fused kernels' code.
  std::function<std::optional<EmulatedKernel>(const GroupedProduct&)>
      find_kernel = FindEmulatedKernel;
  // If set, this is called before each command runs, and its error becomes the
  // stream's. Several threads may call it while weights are loading.
  std::function<absl::Status(const Command&)> before_command;
};

// Emulates a GPU on the CPU, so that the GPU backend can be tested without one.
// It runs the CUDA kernels' own source (see emulated_block.h), and computes a
// Gemm as BLAS defines it. To expose the mistakes that a GPU would:
//
// - Commands are queued, and nothing runs until the stream is waited for.
// - Both ends of an allocation start as NaN, and unreadable pages follow it.
// - A command fails if it reaches outside an allocation, or uses device memory
//   in place of pinned memory or the reverse.
//
// It cannot show timing, bank conflicts, the tensor cores' rounding, or
// mistakes in launch.cu and instructions.h.
std::unique_ptr<Gpu> CreateEmulatedGpu(EmulatorOptions options = {});

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_EMULATED_GPU_H_

#ifndef MOEGATE_KERNELS_CUDA_CUDA_GPU_H_
#define MOEGATE_KERNELS_CUDA_CUDA_GPU_H_

// Finds and opens real NVIDIA GPUs.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/gpu.h"

namespace moegate {

// Returns the ordinals of the GPUs that can be used: those of sm_80 or newer,
// given a working driver. If there are none, it fails with NOT_FOUND
// when this process has no GPU, and with FAILED_PRECONDITION when it has one
// that cannot be used.
absl::StatusOr<std::vector<int>> UsableGpus();

// Returns a GPU's free memory, and makes it this thread's current GPU.
absl::StatusOr<int64_t> GpuFreeBytes(int ordinal);

// Like GpuFreeBytes, but it then destroys this process's CUDA context on
// that GPU, so it must not be called by a process that uses the GPU itself.
absl::StatusOr<int64_t> ProbeFreeBytes(int ordinal);

// Describes one of UsableGpus() and its driver, in a text that changes whenever
// they might behave differently. It takes none of the GPU's memory.
absl::StatusOr<std::string> IdentifyGpu(int ordinal);

// Opens one of UsableGpus(). It has cuBLAS if that is asked for and installed.
absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal, bool with_cublas);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_CUDA_GPU_H_

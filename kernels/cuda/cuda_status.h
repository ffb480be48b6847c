#ifndef MOEGATE_KERNELS_CUDA_CUDA_STATUS_H_
#define MOEGATE_KERNELS_CUDA_CUDA_STATUS_H_

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace moegate {

// `doing` completes the phrase "CUDA failed while". A lack of memory is
// RESOURCE_EXHAUSTED, and any other error is INTERNAL.
inline absl::Status CudaStatus(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  const std::string message = absl::StrCat("CUDA failed while ", doing, ": ",
                                           cudaGetErrorString(error));
  if (error != cudaErrorMemoryAllocation) return absl::InternalError(message);
  return absl::ResourceExhaustedError(absl::StrCat(
      message,
      "; stop other programs that use this GPU (nvidia-smi lists them), or "
      "choose another device"));
}

// CUDA's current device is per thread, so every entry point selects its own.
inline absl::Status SelectGpu(int ordinal) {
  return CudaStatus(cudaSetDevice(ordinal), "choosing the GPU");
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_CUDA_STATUS_H_

#ifndef MOEGATE_KERNELS_CUDA_CUDA_STREAM_H_
#define MOEGATE_KERNELS_CUDA_CUDA_STREAM_H_

#include <cuda_runtime_api.h>

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/gpu.h"

namespace moegate {

// Creates a CUDA stream on the GPU `ordinal`, which has these `properties`.
// Without `cublas`, a Gemm fails.
absl::StatusOr<std::unique_ptr<GpuStream>> CreateCudaStream(
    int ordinal, const cudaDeviceProp& properties,
    const std::optional<Cublas>& cublas, bool urgent);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_CUDA_STREAM_H_

#ifndef MOEGATE_KERNELS_CUDA_DEVICE_ENQUEUE_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_ENQUEUE_H_

// What the .cu files share: the entry point of the fused kernels, and the call
// that enqueues a kernel. Only nvcc compiles this.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>

#include "kernels/cuda/device/instructions.h"
#include "kernels/cuda/device/kernels.h"
#include "kernels/cuda/launch.h"

namespace moegate {

template <typename Argument>
cudaError_t Enqueue(void (*kernel)(Argument), const Argument& argument,
                    dim3 grid, int threads, size_t shared_bytes,
                    const LaunchContext& context) {
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {grid,         dim3(threads),
                                     shared_bytes, context.stream,
                                     &overlap,     context.overlaps ? 1U : 0U};
  return cudaLaunchKernelEx(&config, kernel, argument);
}

template <typename Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kMinBlocks)
    ProductKernel(const __grid_constant__ GroupedProduct product) {
  using Kernel = KernelFor<Config>;
  extern __shared__ __align__(1024) std::byte shared[];
  CudaThread cuda;
  Kernel::Run(cuda, product,
              *reinterpret_cast<typename Kernel::Shared*>(shared));
}

template <bool kWgmma>
cudaError_t EnqueueProduct(const GroupedProduct& product,
                           const LaunchContext& context) {
  cudaError_t error = cudaErrorInvalidDeviceFunction;
  VisitKernel<kWgmma>(product, [&](auto config) {
    using Config = decltype(config);
    constexpr size_t kSharedBytes = sizeof(typename KernelFor<Config>::Shared);
    // The most that a block may have on Hopper, and on consumer cards.
    static_assert(kSharedBytes <= (kWgmma ? 227 << 10 : 99 << 10));
    error = cudaFuncSetAttribute(
        reinterpret_cast<const void*>(&ProductKernel<Config>),
        cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
    if (error != cudaSuccess) return;
    const int blocks =
        kWgmma ? std::min(product.tile_count, context.multiprocessors)
               : product.tile_count;
    error = Enqueue(ProductKernel<Config>, product, dim3(blocks),
                    Config::kThreads, kSharedBytes, context);
  });
  return error;
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_ENQUEUE_H_

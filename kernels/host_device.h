#ifndef MOEGATE_KERNELS_HOST_DEVICE_H_
#define MOEGATE_KERNELS_HOST_DEVICE_H_

// Macros for code that both nvcc and the host compiler build.
//
// MOEGATE_HOST_DEVICE marks a function that host code and CUDA kernels call.
// MOEGATE_DEVICE marks a part of a kernel, which the host runs only in the
// emulator. MOEGATE_UNROLL goes before a loop that indexes an array in
// registers: without unrolling, the array would move to slow local memory.
#ifdef __CUDACC__
#define MOEGATE_HOST_DEVICE __host__ __device__
#define MOEGATE_DEVICE __device__ __forceinline__
#define MOEGATE_UNROLL _Pragma("unroll")
#define MOEGATE_DO_NOT_UNROLL _Pragma("unroll 1")
#else
#define MOEGATE_HOST_DEVICE
#define MOEGATE_DEVICE inline
#define MOEGATE_UNROLL
#define MOEGATE_DO_NOT_UNROLL
#endif

#endif  // MOEGATE_KERNELS_HOST_DEVICE_H_

#ifndef MOEGATE_KERNELS_CUDA_DEVICE_INSTRUCTIONS_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_INSTRUCTIONS_H_

// The GPU instructions that the kernels use, mostly through CuTe's wrappers.
// Only nvcc compiles this. kernels/testing/emulated_thread.h has the same
// interface for the CPU.

#include <cuda_bf16.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "cute/arch/copy_sm75.hpp"
#include "cute/arch/copy_sm80.hpp"
#include "cute/arch/mma_sm80.hpp"
#include "cute/arch/mma_sm90_desc.hpp"
#include "cute/arch/mma_sm90_gmma.hpp"
#include "cutlass/arch/barrier.h"
#include "cutlass/arch/memory.h"
#include "cutlass/arch/reg_reconfig.h"
#include "kernels/cuda/device/values.h"

namespace moegate {

// The running CUDA thread.
class CudaThread {
 public:
  MOEGATE_DEVICE uint32_t thread() const { return threadIdx.x; }
  MOEGATE_DEVICE int block() const { return blockIdx.x; }
  MOEGATE_DEVICE int blocks() const { return gridDim.x; }

  // Programmatic dependent launch, from sm_90 on. The next kernel may start
  // once every block has allowed it, and must then wait before it touches
  // anything that an earlier kernel writes or reads.
  MOEGATE_DEVICE void AllowNextKernel() {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
  }
  MOEGATE_DEVICE void WaitForPreviousKernel() {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
  }

  MOEGATE_DEVICE void SyncBlock() { __syncthreads(); }

  // Ordinary accesses. They go through here so that the emulator can check
  // them.
  template <typename T>
  MOEGATE_DEVICE T Load(const T* from) {
    return *from;
  }
  // A store to global memory that needs no branch.
  template <typename T>
  MOEGATE_DEVICE void StoreIf(bool wanted, const T& value, T* to) {
    cutlass::arch::global_store<T, sizeof(T)>(value, to, wanted);
  }

  // cp.async, from global to shared memory. Copies are committed in groups, and
  // WaitForCopies returns when at most kPending of this thread's groups remain.
  // Unless `inside`, it reads nothing and writes zeros.
  MOEGATE_DEVICE void CopyAsync(bool inside, const std::byte* from, Chunk* to) {
    cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<Chunk>::copy(
        *reinterpret_cast<const Chunk*>(from), *to, inside);
  }
  MOEGATE_DEVICE void CommitCopies() { cute::cp_async_fence(); }
  template <int kPending>
  MOEGATE_DEVICE void WaitForCopies() {
    cute::cp_async_wait<kPending>();
  }

  // Multiplies two pairs of bf16 values.
  MOEGATE_DEVICE uint32_t MultiplyPairs(uint32_t a, uint32_t b) {
    const __nv_bfloat162 product =
        __hmul2_rn(reinterpret_cast<__nv_bfloat162&>(a),
                   reinterpret_cast<__nv_bfloat162&>(b));
    return reinterpret_cast<const uint32_t&>(product);
  }

  // All the lanes of a warp must call the next three together.

  // Returns the value of lane (this lane ^ 1).
  MOEGATE_DEVICE float FromNeighborLane(float value) {
    return __shfl_xor_sync(~0U, value, 1);
  }

  // ldmatrix: loads four 8 x 8 matrices. Each lane names one of their 32 rows.
  MOEGATE_DEVICE Chunk LoadMatrices(const Chunk* row) {
    Chunk out;
    cute::SM75_U32x4_LDSM_N::copy(
        *reinterpret_cast<const cute::uint128_t*>(row), out[0], out[1], out[2],
        out[3]);
    return out;
  }

  // mma.sync: adds a 16 x 16 by 16 x 8 product of bf16 values to `sums`.
  MOEGATE_DEVICE void Mma(const Chunk& a, uint32_t b0, uint32_t b1,
                          Sums& sums) {
    cute::SM80_16x8x16_F32BF16BF16F32_TN::fma(
        sums[0], sums[1], sums[2], sums[3], a[0], a[1], a[2], a[3], b0, b1,
        sums[0], sums[1], sums[2], sums[3]);
  }

  // The rest are for sm_90 alone.

  // setmaxnreg, which all the threads of a warpgroup must call.
  template <int kRegisters>
  MOEGATE_DEVICE void ShrinkRegisters() {
    cutlass::arch::warpgroup_reg_dealloc<kRegisters>();
  }
  template <int kRegisters>
  MOEGATE_DEVICE void GrowRegisters() {
    cutlass::arch::warpgroup_reg_alloc<kRegisters>();
  }

  // mbarriers. A phase ends after `arrivals` arrivals, and the first is phase
  // 0.
  MOEGATE_DEVICE void InitBarrier(uint64_t* barrier, int arrivals) {
    cutlass::arch::ClusterBarrier::init(barrier, arrivals);
  }
  MOEGATE_DEVICE void Arrive(uint64_t* barrier) {
    cutlass::arch::ClusterBarrier::arrive(barrier);
  }
  // Arrives once this thread's earlier copies have landed.
  MOEGATE_DEVICE void ArriveAfterCopies(uint64_t* barrier) {
    cutlass::arch::cpasync_barrier_arrive_noinc(barrier);
  }
  // Waits until the current phase's parity differs from `parity`.
  MOEGATE_DEVICE void WaitForPhase(uint64_t* barrier, int parity) {
    cutlass::arch::ClusterBarrier::wait(barrier, parity);
    asm volatile("" ::: "memory");  // Keeps later loads after the wait.
  }

  // A batch of Wgmma calls lies between BeginWgmma and FinishWgmma. They take
  // the batch's registers, to stop the compiler from touching them in between.
  template <typename Weights, typename AllSums>
  MOEGATE_DEVICE void BeginWgmma(Weights& weights, AllSums& sums) {
    Pin(weights);
    Pin(sums);
    // Orders the copies into shared memory before wgmma's reads of it.
    cutlass::arch::fence_view_async_shared();
    cute::warpgroup_arrive();
  }
  template <typename AllSums>
  MOEGATE_DEVICE void FinishWgmma(AllSums& sums) {
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<0>();
    Pin(sums);
  }

  // wgmma: like one Mma for each fragment of `sums`, where B is 16 values of
  // each of the swizzled 128-byte lines that start at `b`.
  template <int kFragments>
  MOEGATE_DEVICE void Wgmma(const Chunk& a, const Chunk* b, bool accumulate,
                            Sums (&sums)[kFragments]) {
    namespace gmma = cute::SM90::GMMA;
    constexpr gmma::Major kK = gmma::Major::K;
    using Op = std::conditional_t<
        kFragments == 8, gmma::MMA_64x64x16_F32BF16BF16_RS<kK, kK>,
        std::conditional_t<kFragments == 16,
                           gmma::MMA_64x128x16_F32BF16BF16_RS<kK, kK>,
                           gmma::MMA_64x256x16_F32BF16BF16_RS<kK, kK>>>;
    cute::GmmaDescriptor layout;
    layout.bitfield.leading_byte_offset_ = 1;
    layout.bitfield.stride_byte_offset_ = 8 * 128 / sizeof(Chunk);
    layout.bitfield.layout_type_ = static_cast<uint8_t>(gmma::LayoutType::B128);
    Issue<Op>(a, layout.desc_ | cute::cast_smem_ptr_to_uint(b) / sizeof(Chunk),
              accumulate ? gmma::ScaleOut::One : gmma::ScaleOut::Zero, sums,
              std::make_integer_sequence<int, 4 * kFragments>());
  }

 private:
  template <typename Op, int... kIndex>
  static MOEGATE_DEVICE void Issue(const Chunk& a, uint64_t b,
                                   cute::SM90::GMMA::ScaleOut scale, Sums* sums,
                                   std::integer_sequence<int, kIndex...>) {
    Op::fma(a[0], a[1], a[2], a[3], b, sums[kIndex / 4][kIndex % 4]..., scale);
  }

  template <typename T, int kOuter, int kInner>
  static MOEGATE_DEVICE void Pin(Vector<T, 4> (&registers)[kOuter][kInner]) {
    MOEGATE_UNROLL
    for (int i = 0; i < kOuter * kInner * 4; ++i)
      cute::warpgroup_fence_operand(
          registers[i / 4 / kInner][i / 4 % kInner][i % 4]);
  }
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_INSTRUCTIONS_H_

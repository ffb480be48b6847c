#ifndef MOEGATE_KERNELS_TESTING_WARP_INSTRUCTIONS_H_
#define MOEGATE_KERNELS_TESTING_WARP_INSTRUCTIONS_H_

// The arithmetic of the instructions that a whole warp executes together. Which
// lane holds which value is taken from CuTe's traits, so that the emulator does
// not share a misreading of the manual with the kernels.

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device/values.h"

namespace moegate {

template <typename T>
using PerLane = std::array<T, 32>;

// ldmatrix.x4, given the row that each lane named.
PerLane<Chunk> EmulateLoadMatrices(const PerLane<Chunk>& rows);

// mma.sync.m16n8k16. Only the first two registers of each `b` are used.
void EmulateMma(const PerLane<Chunk>& a, const PerLane<Chunk>& b,
                const PerLane<Sums*>& sums);

// One warp's quarter of wgmma.m64nNk16, where N is 8 * `fragments`. B starts at
// `b_offset` in `shared`, and has the 128-byte swizzle.
void EmulateWgmma(const PerLane<Chunk>& a, const std::byte* shared,
                  int64_t b_offset, int fragments, bool accumulate,
                  const PerLane<Sums*>& sums);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_WARP_INSTRUCTIONS_H_

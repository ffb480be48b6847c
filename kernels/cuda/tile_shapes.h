#ifndef MOEGATE_KERNELS_CUDA_TILE_SHAPES_H_
#define MOEGATE_KERNELS_CUDA_TILE_SHAPES_H_

// The tile shapes for which the fused kernels are compiled. A service times
// them at start-up, and picks one for each batch.

#include <algorithm>
#include <array>

#include "kernels/cuda/layout.h"

namespace moegate {

// The part of an expert's product that a thread block computes at one time.
// Rows are those of the weight matrix, and lie on the tensor core's M side.
// Columns are tokens (or their terms), and lie on its N side, whose unit is
// only 8, so a few tokens waste little.
struct TileShape {
  // The warps that multiply. A wgmma kernel has four more, which only load.
  constexpr int warps() const {
    return rows / warp_rows * (columns / warp_columns) * split;
  }
  constexpr int threads() const { return 32 * (warps() + (wgmma ? 4 : 0)); }
  // The f32 sums that each thread holds.
  constexpr int accumulators() const { return warp_rows * warp_columns / 32; }

  // Whether a kernel is compiled for this shape and `encoding`. FP8 needs twice
  // the accumulators, to scale each panel's sums before adding them. The
  // generic reader needs many registers too.
  constexpr bool Reads(Encoding encoding) const {
    if (encoding == Encoding::kFp8) return accumulators() <= (wgmma ? 64 : 32);
    if (IsGeneric(encoding)) return accumulators() <= 32;
    return !wgmma || encoding == Encoding::kBf16 ||
           encoding == Encoding::kMxfp4;
  }

  // Whether each panel is summed from zero and then added in ordinary f32.
  // Tensor cores round their running sums towards zero, which an f32 request
  // would notice over a long row.
  constexpr bool SumsByPanel() const { return accumulators() <= 32; }

  int rows;
  int columns;
  // The part of the tile that one warp computes.
  int warp_rows;
  int warp_columns;
  // How many warps share each such part, by taking the panels in turn (split
  // K). It lets tiles be short, so that one token gives every SM some work.
  int split;
  // The shared memory for the pipeline's stages.
  int shared_kib;
  // Whether it uses Hopper's wgmma, and so needs sm_90, instead of mma.sync.
  bool wgmma = false;
};

// No two of one kind may have the same size, which is what names them.
inline constexpr auto kTileShapes = std::to_array<TileShape>({
    {16, 8, 16, 8, 4, 48},
    {32, 8, 32, 8, 4, 64},
    {64, 16, 32, 16, 2, 64},
    {64, 32, 32, 32, 2, 72},
    {128, 64, 32, 32, 1, 96},
    {128, 128, 32, 64, 1, 98},
    {256, 64, 32, 64, 1, 220, true},
    {128, 128, 16, 128, 1, 220, true},
    {256, 128, 32, 128, 1, 220, true},
});

// The least of any shape. They bound the length of a tile list.
inline constexpr int kMinTileRows =
    std::ranges::min(kTileShapes, {}, &TileShape::rows).rows;
inline constexpr int kMinTileColumns =
    std::ranges::min(kTileShapes, {}, &TileShape::columns).columns;

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_TILE_SHAPES_H_

#ifndef MOEGATE_KERNELS_CUDA_DEVICE_TILE_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_TILE_H_

// What the two fused kernels share: the compile-time sizes of a tile, and the
// layout of a pipeline stage in shared memory.
//
// Kernel code takes its instructions from a `Cuda` object, which is
// CudaThread (instructions.h) on a GPU and EmulatedThread in tests.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/commands.h"
#include "kernels/cuda/device/values.h"
#include "kernels/cuda/tile_shapes.h"

namespace moegate {

// A block of kLines x kWidth chunks in shared memory. Chunks are permuted
// within each line (a swizzle), so that reading the same kReadWidth chunks of
// consecutive lines has no bank conflicts. With a kWidth of 8 and a kReadWidth
// of 1, this is the 128-byte swizzle that wgmma expects.
template <int kLines, int kWidth, int kReadWidth>
struct SwizzledLines {
  MOEGATE_DEVICE Chunk* At(uint32_t line, uint32_t chunk) {
    constexpr uint32_t kLinesPer128Bytes = kWidth < 8 ? 8 / kWidth : 1;
    constexpr uint32_t kPeriod = kWidth < 8 ? kWidth : 8;
    const uint32_t key = line / kLinesPer128Bytes * kReadWidth % kPeriod;
    return &chunks[line * kWidth + (chunk ^ key)];
  }
  // Returns At(line + below, chunk). The swizzle repeats every 8 lines, so most
  // of a constant `below` becomes a constant offset.
  MOEGATE_DEVICE Chunk* Below(uint32_t line, uint32_t below, uint32_t chunk) {
    return At(line + below % 8, chunk) + below / 8 * 8 * kWidth;
  }

  Chunk chunks[kLines * kWidth];
};

// The constants of the kernel for one encoding and one entry of kTileShapes.
template <Encoding kWeights, int kShapeIndex>
struct TileConfig {
  static constexpr Encoding kEncoding = kWeights;
  static constexpr TileShape kShape = kTileShapes[kShapeIndex];
  static constexpr int kRows = kShape.rows;
  static constexpr int kColumns = kShape.columns;
  static constexpr int kWarpRows = kShape.warp_rows;
  static constexpr int kWarpColumns = kShape.warp_columns;
  static constexpr int kSplit = kShape.split;
  static constexpr int kWarps = kShape.warps();
  static constexpr int kThreads = kShape.threads();
  // The compiler leaves registers for this many blocks on an SM. With two, one
  // block's prologue and epilogue overlap the other's arithmetic. Splitting
  // weights into terms takes too many registers for that.
  static constexpr int kMinBlocks =
      kShape.accumulators() <= 32 && kEncoding != Encoding::kF32 &&
              kEncoding != Encoding::kF16 && !IsGeneric(kEncoding)
          ? 2
          : 1;
  static constexpr bool kWgmma = kShape.wgmma;
  static constexpr bool kSumsByPanel =
      kShape.SumsByPanel() || kEncoding == Encoding::kFp8;

  // A fragment is the 16 x 8 sums of one mma.sync instruction.
  static constexpr int kRowFragments = kWarpRows / 16;
  static constexpr int kColumnFragments = kWarpColumns / 8;
  // Each thread holds two rows of each fragment. See RowOfLine.
  static constexpr int kThreadRows = 2 * kRowFragments;

  // The threads that copy from global memory.
  static constexpr int kLoaders = kWgmma ? 128 : kThreads;
  // The chunks in one panel of a line.
  static constexpr int kWeightChunks = PanelBytes(kEncoding) / 16;
  static constexpr int kTokenChunks = kPanelDepth / 8;
  static constexpr int kScaleBytes = PanelScaleBytes(kEncoding);
  static constexpr int kScaleChunks = kRows * kScaleBytes / 16;

  // kSplit panels of the tile's tokens, weights and scales.
  struct alignas(kWgmma ? 1024 : 16) UnscaledStage {
    SwizzledLines<kColumns, kSplit * kTokenChunks, 1> tokens;
    SwizzledLines<kRows, kSplit * kWeightChunks,
                  CodeBits(kEncoding) == 16  ? 1
                  : CodeBits(kEncoding) == 8 ? 4
                                             : 2>
        weights;
  };
  struct ScaledStage : UnscaledStage {
    Chunk scales[kSplit][std::max(kScaleChunks, 1)];
  };
  using Stage =
      std::conditional_t<(kScaleBytes > 0), ScaledStage, UnscaledStage>;
  static constexpr int kStages =
      std::clamp<int>(kShape.shared_kib * 1024 / sizeof(Stage), 2, 8);

  // Returns the row of the tile that a line of Stage::weights holds. A fragment
  // gives each thread lines that are 8 apart. This order makes them consecutive
  // rows, so a thread has both halves of a gated pair, and can store its
  // results for a column with one instruction. It only permutes bits.
  static constexpr uint32_t RowOfLine(uint32_t line) {
    return line / kWarpRows * kWarpRows + line % 8 * kThreadRows +
           line % kWarpRows / 8;
  }
};

// One tile's place in its group.
struct TileWork {
  Projection projection;
  int32_t first_row;
  int32_t first_column;
  // What is left of the matrix and of the group. They may exceed the tile.
  int32_t rows;
  int32_t columns;
};

template <typename Config>
MOEGATE_DEVICE TileWork FindTile(const GroupedProduct& product, int index) {
  const Tile tile = product.tiles[index];
  const Group& group = product.groups[tile.group];
  const int row = tile.row * Config::kRows;
  const int column = tile.column * Config::kColumns;
  return {group.projection, row, group.first_column + column,
          group.projection.matrix.rows - row, group.columns - column};
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_TILE_H_

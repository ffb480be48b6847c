#ifndef MOEGATE_KERNELS_CUDA_DEVICE_MMA_KERNEL_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_MMA_KERNEL_H_

// The fused grouped product for sm_80 and newer. A block computes one tile. All
// its threads copy panels into a ring of stages with cp.async, and multiply the
// oldest stage with mma.sync.

#include "kernels/cuda/commands.h"
#include "kernels/cuda/device/epilogue.h"
#include "kernels/cuda/device/loader.h"
#include "kernels/cuda/device/readers.h"
#include "kernels/cuda/device/tile.h"

namespace moegate {

template <typename Config>
class MmaKernel {
 public:
  using Fragments = typename TileWriter<Config>::Fragments;
  using WarpSums = Fragments[Config::kColumnFragments];

  union Shared {
    typename Config::Stage stages[Config::kStages];
    // After the last panel: every thread's sums, by warp, column fragment, row
    // fragment and lane.
    Sums sums[Config::kWarps][Config::kColumnFragments][Config::kRowFragments]
             [32];
  };

  template <typename Cuda>
  static MOEGATE_DEVICE void Run(Cuda& cuda, const GroupedProduct& product,
                                 Shared& shared) {
    constexpr int kStages = Config::kStages;
    cuda.AllowNextKernel();
    const TileWork work = FindTile<Config>(product, cuda.block());
    const TileLoader<Config> loader(product, work, cuda.thread());
    const Place place(cuda.thread());
    const int steps = loader.steps();

    // Weights do not depend on the previous kernel, so they can be on their way
    // while it finishes.
    MOEGATE_DO_NOT_UNROLL
    for (int step = 0; step < kStages - 1 && step < steps; ++step)
      loader.CopyWeights(cuda, step, shared.stages[step]);
    const TileWriter<Config> writer(cuda, product, work, place.row, place.lane);
    cuda.WaitForPreviousKernel();
    MOEGATE_DO_NOT_UNROLL
    for (int step = 0; step < kStages - 1; ++step) {
      if (step < steps) loader.CopyTokens(cuda, step, shared.stages[step]);
      cuda.CommitCopies();
    }

    WarpSums sums = {};
    const bool has_work = place.row < work.rows && place.column < work.columns;
    for (int step = 0, stage = 0, spare = kStages - 1; step < steps; ++step) {
      cuda.template WaitForCopies<kStages - 2>();
      // After this, everyone's copies for this step have landed, and nobody is
      // still reading the spare stage, which the previous step used.
      cuda.SyncBlock();
      if (const int ahead = step + kStages - 1; ahead < steps) {
        loader.CopyWeights(cuda, ahead, shared.stages[spare]);
        loader.CopyTokens(cuda, ahead, shared.stages[spare]);
      }
      // An empty group is committed too, so that the count above stays right.
      cuda.CommitCopies();
      if (has_work &&
          step * Config::kSplit + place.panel < work.projection.matrix.panels)
        MultiplyPanel(cuda, place, work.projection.matrix.format,
                      shared.stages[stage], sums);
      spare = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }

    cuda.SyncBlock();  // The sums overwrite the stages.
    MOEGATE_UNROLL
    for (int n = 0; n < Config::kColumnFragments; ++n) {
      MOEGATE_UNROLL
      for (int m = 0; m < Config::kRowFragments; ++m)
        shared.sums[cuda.thread() / 32][n][m][place.lane] = sums[n][m];
    }
    cuda.SyncBlock();  // Other warps read them.
    // The warps that shared some rows and columns take the fragments in turn.
    MOEGATE_DO_NOT_UNROLL
    for (int n = place.panel;
         n < Config::kColumnFragments && place.column + 8 * n < work.columns;
         n += Config::kSplit) {
      writer.Write(cuda, work.projection.epilogue, product.output.terms,
                   place.column + 8 * n, AddSplits(place, n, shared));
    }
  }

 private:
  // Which part of the tile a thread's warp computes.
  struct Place {
    MOEGATE_DEVICE explicit Place(uint32_t thread)
        : lane(thread % 32),
          panel(thread / 32 % Config::kSplit),
          part(thread / 32 / Config::kSplit),
          row(part % kRowParts * Config::kWarpRows),
          column(part / kRowParts * Config::kWarpColumns) {}

    static constexpr uint32_t kRowParts = Config::kRows / Config::kWarpRows;

    uint32_t lane;
    // Its panel within each step.
    int panel;
    uint32_t part;
    int row;
    int column;
  };

  template <typename Cuda>
  static MOEGATE_DEVICE void MultiplyPanel(Cuda& cuda, const Place& place,
                                           WeightFormat format,
                                           typename Config::Stage& stage,
                                           WarpSums& totals) {
    using Reader = WeightReader<Config>;
    Reader readers[Config::kRowFragments];
    MOEGATE_UNROLL
    for (int m = 0; m < Config::kRowFragments; ++m) {
      readers[m].Open(cuda, {&stage, static_cast<uint32_t>(place.panel),
                             static_cast<uint32_t>(place.row + 16 * m),
                             place.lane, format});
    }
    WarpSums panel_sums = {};
    WarpSums& sums = Config::kSumsByPanel ? panel_sums : totals;
    // One ldmatrix gives the B operands of 8 columns for two slices.
    MOEGATE_UNROLL
    for (int first = 0; first < kPanelSlices; first += 2) {
      Chunk tokens[Config::kColumnFragments];
      MOEGATE_UNROLL
      for (int n = 0; n < Config::kColumnFragments; ++n) {
        tokens[n] = cuda.LoadMatrices(stage.tokens.At(
            place.column + 8 * n + place.lane % 8,
            place.panel * Config::kTokenChunks + 2 * first + place.lane / 8));
      }
      MOEGATE_UNROLL
      for (int i = 0; i < 2 * Config::kRowFragments; ++i) {
        const int slice = i / Config::kRowFragments;
        const int m = i % Config::kRowFragments;
        const auto weights = readers[m].Decode(cuda, first + slice);
        MOEGATE_UNROLL
        for (int term = 0; term < Reader::kTerms; ++term) {
          MOEGATE_UNROLL
          for (int n = 0; n < Config::kColumnFragments; ++n) {
            cuda.Mma(weights[term], tokens[n][2 * slice],
                     tokens[n][2 * slice + 1], sums[n][m]);
          }
        }
      }
    }
    if constexpr (Config::kSumsByPanel) {
      MOEGATE_UNROLL
      for (int n = 0; n < Config::kColumnFragments; ++n) {
        MOEGATE_UNROLL
        for (int m = 0; m < Config::kRowFragments; ++m)
          AddPanel(readers[m], panel_sums[n][m], totals[n][m]);
      }
    }
  }

  // Adds up column fragment `n` of the warps that split K, in a fixed order.
  static MOEGATE_DEVICE Fragments AddSplits(const Place& place, int n,
                                            const Shared& shared) {
    Fragments total = {};
    MOEGATE_UNROLL
    for (int split = 0; split < Config::kSplit; ++split) {
      MOEGATE_UNROLL
      for (int m = 0; m < Config::kRowFragments; ++m) {
        const Sums sums =
            shared.sums[place.part * Config::kSplit + split][n][m][place.lane];
        MOEGATE_UNROLL
        for (int i = 0; i < 4; ++i) total[m][i] += sums[i];
      }
    }
    return total;
  }
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_MMA_KERNEL_H_

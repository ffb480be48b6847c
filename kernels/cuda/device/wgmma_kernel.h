#ifndef MOEGATE_KERNELS_CUDA_DEVICE_WGMMA_KERNEL_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_WGMMA_KERNEL_H_

// The fused grouped product for large batches on Hopper (sm_90), where only
// wgmma reaches the tensor cores' full rate.
//
// Each SM has one block, which works through every gridDim-th tile. Its first
// warpgroup, the producer, only copies panels into a ring of stages, and runs
// ahead into the next tile. Two consumer warpgroups each multiply half of the
// rows. They decode weights into registers, and wgmma reads the tokens straight
// from shared memory. Nothing keeps the two in step, so one decodes while the
// other's instructions run.
//
// The producer uses cp.async and not TMA, because TMA cannot gather tokens.

#include <cstdint>

#include "kernels/cuda/commands.h"
#include "kernels/cuda/device/epilogue.h"
#include "kernels/cuda/device/loader.h"
#include "kernels/cuda/device/readers.h"
#include "kernels/cuda/device/tile.h"

namespace moegate {

// It serves only what Supports (methods.h) allows: bf16 requests, and the two
// gated activations that large models use.
template <typename Config>
class WgmmaKernel {
 public:
  static_assert(Config::kWarps == 8 && Config::kSplit == 1 &&
                Config::kWarpColumns == Config::kColumns);

  struct Shared {
    typename Config::Stage stages[Config::kStages];
    // For each stage, an mbarrier whose phase ends when the copies have landed,
    // and one whose phase ends when every consumer warp has finished with them.
    uint64_t full[Config::kStages];
    uint64_t empty[Config::kStages];
  };

  template <typename Cuda>
  static MOEGATE_DEVICE void Run(Cuda& cuda, const GroupedProduct& product,
                                 Shared& shared) {
    cuda.AllowNextKernel();
    if (cuda.thread() < Config::kStages) {
      cuda.InitBarrier(&shared.full[cuda.thread()], Config::kLoaders);
      cuda.InitBarrier(&shared.empty[cuda.thread()], Config::kWarps);
    }
    cuda.SyncBlock();
    cuda.WaitForPreviousKernel();
    // The block starts with 168 registers for each thread. The producer gives
    // up as many as the consumers need.
    constexpr int kExtra = Config::kShape.accumulators() > 64 ? 48 : 40;
    if (cuda.thread() < Config::kLoaders) {
      cuda.template ShrinkRegisters<168 - 2 * kExtra>();
      Produce(cuda, product, shared);
    } else {
      cuda.template GrowRegisters<168 + kExtra>();
      Consume(cuda, product, shared);
    }
  }

 private:
  using RowSums = Sums[Config::kColumnFragments];

  // A position in the ring. `phase` flips on each lap.
  struct Cursor {
    MOEGATE_DEVICE void Advance() {
      if (++stage < Config::kStages) return;
      stage = 0;
      phase ^= 1;
    }

    int stage = 0;
    int phase = 0;
  };

  template <typename Cuda>
  static MOEGATE_DEVICE void Produce(Cuda& cuda, const GroupedProduct& product,
                                     Shared& shared) {
    Cursor at;
    for (int tile = cuda.block(); tile < product.tile_count;
         tile += cuda.blocks()) {
      const TileLoader<Config> loader(product, FindTile<Config>(product, tile),
                                      cuda.thread());
      MOEGATE_DO_NOT_UNROLL
      for (int step = 0; step < loader.steps(); ++step, at.Advance()) {
        // This waits for the previous lap, and passes at once on the first.
        cuda.WaitForPhase(&shared.empty[at.stage], at.phase ^ 1);
        loader.CopyWeights(cuda, step, shared.stages[at.stage]);
        loader.CopyTokens(cuda, step, shared.stages[at.stage]);
        cuda.ArriveAfterCopies(&shared.full[at.stage]);
      }
    }
    cuda.template WaitForCopies<0>();
  }

  template <typename Cuda>
  static MOEGATE_DEVICE void Consume(Cuda& cuda, const GroupedProduct& product,
                                     Shared& shared) {
    const uint32_t lane = cuda.thread() % 32;
    const uint32_t row =
        (cuda.thread() - Config::kLoaders) / 32 * Config::kWarpRows;
    Cursor at;
    for (int tile = cuda.block(); tile < product.tile_count;
         tile += cuda.blocks()) {
      const TileWork work = FindTile<Config>(product, tile);
      const TileWriter<Config> writer(cuda, product, work, row, lane);
      RowSums sums[Config::kRowFragments] = {};
      MOEGATE_DO_NOT_UNROLL
      for (int step = 0; step < work.projection.matrix.panels;
           ++step, at.Advance()) {
        cuda.WaitForPhase(&shared.full[at.stage], at.phase);
        MultiplyPanel(cuda, {&shared.stages[at.stage], 0, row, lane}, sums);
        if (lane == 0) cuda.Arrive(&shared.empty[at.stage]);
      }

      // The sums stay in registers, so the epilogue must be unrolled. Constant
      // arguments keep each of its copies small.
      const Epilogue& asked = work.projection.epilogue;
      if (!asked.activated) {
        Write(cuda, writer, {}, sums);
      } else if (asked.weighs_input) {
        Write(cuda, writer, {true, true, true, Activation::kSilu}, sums);
      } else if (asked.activation == Activation::kSilu) {
        Write(cuda, writer, {true, true, false, Activation::kSilu}, sums);
      } else {
        Write(cuda, writer,
              {true, true, false, Activation::kClampedSwiglu, asked.limit},
              sums);
      }
    }
  }

  template <typename Cuda>
  static MOEGATE_DEVICE void MultiplyPanel(
      Cuda& cuda, ReaderPlace<Config> place,
      RowSums (&totals)[Config::kRowFragments]) {
    WeightReader<Config> readers[Config::kRowFragments];
    Chunk weights[Config::kRowFragments][kPanelSlices];
    MOEGATE_UNROLL
    for (int m = 0; m < Config::kRowFragments; ++m, place.first_line += 16) {
      readers[m].Open(cuda, place);
      MOEGATE_UNROLL
      for (int slice = 0; slice < kPanelSlices; ++slice)
        weights[m][slice] = readers[m].Decode(cuda, slice)[0];
    }
    constexpr bool kScaled = Config::kEncoding == Encoding::kFp8;
    RowSums panel_sums[Config::kRowFragments];
    auto& sums = kScaled ? panel_sums : totals;
    cuda.BeginWgmma(weights, sums);
    MOEGATE_UNROLL
    for (int slice = 0; slice < kPanelSlices; ++slice) {
      MOEGATE_UNROLL
      for (int m = 0; m < Config::kRowFragments; ++m) {
        cuda.Wgmma(weights[m][slice], place.stage->tokens.At(0, 2 * slice),
                   /*accumulate=*/!kScaled || slice > 0, sums[m]);
      }
    }
    cuda.FinishWgmma(sums);
    if constexpr (kScaled) {
      MOEGATE_UNROLL
      for (int m = 0; m < Config::kRowFragments; ++m) {
        MOEGATE_UNROLL
        for (int n = 0; n < Config::kColumnFragments; ++n)
          AddPanel(readers[m], panel_sums[m][n], totals[m][n]);
      }
    }
  }

  template <typename Cuda>
  static MOEGATE_DEVICE void Write(
      Cuda& cuda, const TileWriter<Config>& writer, const Epilogue& epilogue,
      const RowSums (&sums)[Config::kRowFragments]) {
    MOEGATE_UNROLL
    for (int n = 0; n < Config::kColumnFragments; ++n) {
      typename TileWriter<Config>::Fragments fragments;
      MOEGATE_UNROLL
      for (int m = 0; m < Config::kRowFragments; ++m) fragments[m] = sums[m][n];
      writer.Write(cuda, epilogue, /*terms=*/1, 8 * n, fragments);
    }
  }
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_WGMMA_KERNEL_H_

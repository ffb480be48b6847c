#ifndef MOEGATE_KERNELS_CUDA_DEVICE_LOADER_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_LOADER_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/commands.h"
#include "kernels/cuda/device/tile.h"
#include "kernels/cuda/device/values.h"

namespace moegate {

// One thread's share of the copies that fill the stages for one tile. A step is
// the kSplit panels of one stage. Whatever lies past an edge becomes zeros.
//
// The copies are in the kernels' inner loops, so all that does not depend on
// the step is worked out in the constructor, and they have no branches.
template <typename Config>
class TileLoader {
 public:
  using Stage = typename Config::Stage;

  // This reads only the batch's plan, which no kernel writes.
  MOEGATE_DEVICE TileLoader(const GroupedProduct& product, const TileWork& work,
                            uint32_t thread)
      : thread_(thread),
        panels_(work.projection.matrix.panels),
        pitch_(panels_ * PanelBytes(Config::kEncoding)),
        input_(reinterpret_cast<const std::byte*>(product.input.values) +
               thread % kTokenWidth * sizeof(Chunk)) {
    const DeviceMatrix& matrix = work.projection.matrix;
    const int row = Config::RowOfLine(thread / kWeightWidth);
    rows_ = work.rows - row;
    codes_ = matrix.codes + int64_t{work.first_row + row} * pitch_ +
             thread % kWeightWidth * sizeof(Chunk);

    if constexpr (Config::kScaleBytes > 0) {
      const int scale_row =
          thread % Config::kScaleChunks * sizeof(Chunk) / Config::kScaleBytes;
      has_scales_ = scale_row < work.rows;
      scales_ =
          matrix.scales + (work.first_row + scale_row) * Config::kScaleBytes;
      scale_pitch_ = matrix.rows * Config::kScaleBytes;
      scale_shift_ = matrix.scale_shift;
    }

    // The number of terms is 1, 2 or 4, so this is its logarithm.
    const int shift = product.input.terms / 2;
    columns_ = work.columns - thread / kTokenWidth;
    MOEGATE_UNROLL
    for (int i = 0; i < kTokenCopies; ++i) {
      uint32_t token =
          work.first_column + thread / kTokenWidth + i * kTokenStride;
      if (product.gathers && i * kTokenStride < columns_) {
        token = (product.slots[token >> shift].row << shift) +
                (token & (product.input.terms - 1));
      }
      token_offsets_[i] = token * product.input.pitch * sizeof(uint16_t);
    }
  }

  MOEGATE_DEVICE int steps() const {
    return (panels_ + Config::kSplit - 1) / Config::kSplit;
  }

  template <typename Cuda>
  MOEGATE_DEVICE void CopyWeights(Cuda& cuda, int step, Stage& stage) const {
    const uint32_t chunk = thread_ % kWeightWidth;
    const int rows = HasPanel(step, chunk / Config::kWeightChunks) ? rows_ : 0;
    const std::byte* from = codes_ + step * kWeightWidth * sizeof(Chunk);
    MOEGATE_UNROLL
    for (int below = 0; below < Config::kRows; below += kWeightStride) {
      const int row = Config::RowOfLine(below);
      // A short tile of small codes may have fewer chunks than there are
      // threads.
      if (kWeightStride > Config::kRows &&
          thread_ / kWeightWidth >= Config::kRows)
        break;
      cuda.CopyAsync(row < rows, from + row * pitch_,
                     stage.weights.Below(thread_ / kWeightWidth, below, chunk));
    }

    if constexpr (Config::kScaleBytes > 0) {
      static_assert(Config::kSplit * Config::kScaleChunks <= Config::kLoaders);
      const int part = thread_ / Config::kScaleChunks;
      const uint32_t line = (step * Config::kSplit + part) >> scale_shift_;
      if (part < Config::kSplit) {
        cuda.CopyAsync(has_scales_ && HasPanel(step, part),
                       scales_ + uint64_t{line} * scale_pitch_,
                       &stage.scales[part][thread_ % Config::kScaleChunks]);
      }
    }
  }

  // This reads the previous kernel's output.
  template <typename Cuda>
  MOEGATE_DEVICE void CopyTokens(Cuda& cuda, int step, Stage& stage) const {
    static_assert(kTokenStride <= Config::kColumns);
    const uint32_t chunk = thread_ % kTokenWidth;
    const int columns =
        HasPanel(step, chunk / Config::kTokenChunks) ? columns_ : 0;
    const std::byte* from = input_ + step * kTokenWidth * sizeof(Chunk);
    MOEGATE_UNROLL
    for (int i = 0; i < kTokenCopies; ++i) {
      const int below = i * kTokenStride;
      cuda.CopyAsync(below < columns, from + token_offsets_[i],
                     stage.tokens.Below(thread_ / kTokenWidth, below, chunk));
    }
  }

 private:
  // Consecutive threads copy the chunks of a line: `Width` of them. All the
  // loaders together copy `Stride` lines at a time.
  static constexpr int kWeightWidth = Config::kSplit * Config::kWeightChunks;
  static constexpr int kWeightStride = Config::kLoaders / kWeightWidth;
  static constexpr int kTokenWidth = Config::kSplit * Config::kTokenChunks;
  static constexpr int kTokenStride = Config::kLoaders / kTokenWidth;
  static constexpr int kTokenCopies = Config::kColumns / kTokenStride;

  // Only the last step can be short, and only if it has several panels.
  MOEGATE_DEVICE bool HasPanel(int step, int part) const {
    return Config::kSplit == 1 || step * Config::kSplit + part < panels_;
  }

  const uint32_t thread_;
  const int32_t panels_;
  // The bytes between rows of weights.
  const uint32_t pitch_;

  // The pointers are to this thread's first chunks, and the counts are of the
  // rows and columns from this thread's first lines on.
  const std::byte* codes_;
  int32_t rows_;
  const std::byte* const input_;
  int32_t columns_;
  // Where each of this thread's tokens starts. A lane is far smaller than 4
  // GiB.
  uint32_t token_offsets_[kTokenCopies];

  const std::byte* scales_ = nullptr;
  bool has_scales_ = false;
  uint32_t scale_pitch_ = 0;
  int32_t scale_shift_ = 0;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_LOADER_H_

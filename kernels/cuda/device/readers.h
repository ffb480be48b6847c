#ifndef MOEGATE_KERNELS_CUDA_DEVICE_READERS_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_READERS_H_

// Readers turn one panel of 16 lines of weights, in shared memory, into the A
// operands of the tensor cores. They decode in registers, and exactly.
//
// A panel is four "slices" of 16 values. Decode(slice) returns kTerms operands,
// which add up to the weights. In each, registers 0 and 2 hold pairs of bf16
// from line lane / 4, and registers 1 and 3 from the line 8 below it.

#include <bit>
#include <cstdint>

#include "kernels/cuda/device/tile.h"
#include "kernels/cuda/device/values.h"

namespace moegate {

inline constexpr int kPanelSlices = kPanelDepth / 16;

template <int kTerms>
using WeightTerms = Vector<Chunk, kTerms>;

// Where a thread's reader looks.
template <typename Config>
struct ReaderPlace {
  // The thread's own line, in the upper (0) or lower (1) half of the fragment.
  MOEGATE_DEVICE uint32_t line(int half) const {
    return first_line + 8 * half + lane / 4;
  }
  // Returns `T` number `index` of the panel on that line.
  template <typename T>
  MOEGATE_DEVICE const T* Codes(int half, uint32_t index) const {
    constexpr uint32_t kPerChunk = 16 / sizeof(T);
    return reinterpret_cast<const T*>(stage->weights.At(
               line(half), panel * Config::kWeightChunks + index / kPerChunk)) +
           index % kPerChunk;
  }
  // Returns the scales of the thread's two lines, as one `T`.
  template <typename T>
  MOEGATE_DEVICE const T* Scales() const {
    static_assert(sizeof(T) == 2 * Config::kScaleBytes);
    return reinterpret_cast<const T*>(stage->scales[panel]) +
           Config::RowOfLine(line(0)) / 2;
  }

  typename Config::Stage* stage;
  uint32_t panel;
  uint32_t first_line;
  uint32_t lane;
};

// Splits two f32 values into register `index` of each term.
template <int kTerms>
MOEGATE_DEVICE void SplitPair(float low, float high, int index,
                              WeightTerms<kTerms>& terms) {
  MOEGATE_UNROLL
  for (int term = 0; term < kTerms; ++term)
    terms[term][index] = TakeTerm(low) | TakeTerm(high) << 16;
}

// Reads bf16, f16 and f32 weights.
template <typename Config>
class PlainReader {
 public:
  static constexpr int kTerms = Config::kEncoding == Encoding::kF32   ? 3
                                : Config::kEncoding == Encoding::kF16 ? 2
                                                                      : 1;

  template <typename Cuda>
  MOEGATE_DEVICE void Open(Cuda& /*cuda*/, const ReaderPlace<Config>& place) {
    place_ = place;
  }

  template <typename Cuda>
  MOEGATE_DEVICE WeightTerms<kTerms> Decode(Cuda& cuda, int slice) const {
    WeightTerms<kTerms> terms;
    if constexpr (Config::kEncoding == Encoding::kF32) {
      MOEGATE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto pair = cuda.Load(place_.template Codes<Vector<float, 2>>(
            i % 2, 8 * slice + 4 * (i / 2) + place_.lane % 4));
        SplitPair(pair[0], pair[1], i, terms);
      }
    } else {
      const Chunk pairs = cuda.LoadMatrices(place_.stage->weights.At(
          place_.first_line + place_.lane % 16,
          place_.panel * Config::kWeightChunks + 2 * slice + place_.lane / 16));
      if constexpr (Config::kEncoding == Encoding::kBf16) {
        terms[0] = pairs;
      } else {
        MOEGATE_UNROLL
        for (int i = 0; i < 4; ++i)
          SplitPair(F16Value(pairs[i]), F16Value(pairs[i] >> 16), i, terms);
      }
    }
    return terms;
  }

  MOEGATE_DEVICE float scale(int /*half*/) const { return 1; }

 private:
  ReaderPlace<Config> place_;
};

// The quantised readers move a code's sign to the top of a bf16, and its other
// bits to the bottom of the exponent and the top of the mantissa. That gives
// the code's value times a fixed power of two, subnormal codes included.
// Multiplying by this pair of bf16 values, each 2^exponent, corrects it.
constexpr uint32_t PowerOfTwoPair(int exponent) {
  return (127 + exponent) * 0x00800080;
}

// Reads FP8 codes. Their f32 scale would not fit in a bf16, so the kernel
// applies scale() to the panel's sums. PackStep deals with the NaN code.
template <typename Config>
class Fp8Reader {
 public:
  static constexpr int kTerms = 1;

  template <typename Cuda>
  MOEGATE_DEVICE void Open(Cuda& cuda, const ReaderPlace<Config>& place) {
    MOEGATE_UNROLL
    for (int half = 0; half < 2; ++half)
      codes_[half] =
          cuda.Load(place.template Codes<Chunk>(half, place.lane % 4));
    scales_ = cuda.Load(place.template Scales<Vector<float, 2>>());
  }

  template <typename Cuda>
  MOEGATE_DEVICE WeightTerms<1> Decode(Cuda& cuda, int slice) const {
    WeightTerms<1> terms;
    MOEGATE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t codes = codes_[i % 2][slice] << (i < 2 ? 8 : 0);
      terms[0][i] =
          cuda.MultiplyPairs((codes & 0x80008000) | (codes >> 4 & 0x07f007f0),
                             PowerOfTwoPair(120));
    }
    return terms;
  }

  MOEGATE_DEVICE float scale(int half) const { return scales_[half]; }

 private:
  Chunk codes_[2];
  Vector<float, 2> scales_;
};

// Reads MXFP4 codes. Their scales are powers of two, so a bf16 holds the scaled
// weight exactly.
template <typename Config>
class Mxfp4Reader {
 public:
  static constexpr int kTerms = 1;

  template <typename Cuda>
  MOEGATE_DEVICE void Open(Cuda& cuda, const ReaderPlace<Config>& place) {
    const uint32_t exponents = cuda.Load(place.template Scales<uint32_t>());
    MOEGATE_UNROLL
    for (int half = 0; half < 2; ++half) {
      codes_[half] = cuda.Load(
          place.template Codes<Vector<uint32_t, 2>>(half, place.lane % 4));
      MOEGATE_UNROLL
      for (int block = 0; block < 2; ++block) {
        const uint32_t pair =
            (exponents >> (16 * half + 8 * block) & 255) * 0x00800080;
        // The least scale, 2^-127, is a subnormal bf16.
        scales_[half][block] = pair < 0x00400040 ? 0x00400040 : pair;
      }
    }
  }

  template <typename Cuda>
  MOEGATE_DEVICE WeightTerms<1> Decode(Cuda& cuda, int slice) const {
    WeightTerms<1> terms;
    MOEGATE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t codes = codes_[i % 2][slice / 2] >> (slice % 2 * 8);
      const int shift = i / 2 * 4;
      // The multiplication puts one copy of the code at bits 12 to 15, for its
      // sign, and another at bits 6 to 9, for its magnitude.
      const uint32_t copies = (codes & 0x000f000f << shift) * (0x1040 >> shift);
      terms[0][i] = cuda.MultiplyPairs(
          cuda.MultiplyPairs(copies & 0x81c081c0, PowerOfTwoPair(126)),
          scales_[i % 2][slice / 2]);
    }
    return terms;
  }

  MOEGATE_DEVICE float scale(int /*half*/) const { return 1; }

 private:
  // By half, and then by block of 32 values.
  Vector<uint32_t, 2> codes_[2];
  uint32_t scales_[2][2];
};

template <typename Config>
using WeightReader = std::conditional_t<
    Config::kEncoding == Encoding::kFp8, Fp8Reader<Config>,
    std::conditional_t<Config::kEncoding == Encoding::kMxfp4,
                       Mxfp4Reader<Config>, PlainReader<Config>>>;

// Adds one panel's sums to the running ones, with the reader's scales.
template <typename Reader>
MOEGATE_DEVICE void AddPanel(const Reader& reader, const Sums& panel,
                             Sums& total) {
  MOEGATE_UNROLL
  for (int i = 0; i < 4; ++i) total[i] += reader.scale(i / 2) * panel[i];
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_READERS_H_

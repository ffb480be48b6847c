#ifndef MOEGATE_KERNELS_CUDA_DEVICE_READERS_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_READERS_H_

// Readers turn one panel of 16 lines of weights, in shared memory, into the A
// operands of the tensor cores. They decode in registers, and all but
// GenericReader exactly.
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
  // Only GenericReader needs it.
  WeightFormat format;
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

// Reads kCodes4 and kCodes8, whose format is known only at run time. It works
// out each weight in f32, and keeps 16 bits of it in two terms.
template <typename Config>
class GenericReader {
 public:
  static constexpr int kTerms = 2;

  template <typename Cuda>
  MOEGATE_DEVICE void Open(Cuda& cuda, const ReaderPlace<Config>& place) {
    format_ = place.format;
    MOEGATE_UNROLL
    for (int half = 0; half < 2; ++half)
      codes_[half] =
          cuda.Load(place.template Codes<Codes>(half, place.lane % 4));
    scales_ = cuda.Load(place.template Scales<Vector<uint64_t, 2>>());
  }

  template <typename Cuda>
  MOEGATE_DEVICE WeightTerms<2> Decode(Cuda& /*cuda*/, int slice) const {
    const int group = slice * GroupsInPanel(format_) / kPanelSlices;
    WeightTerms<2> terms;
    MOEGATE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const uint64_t bytes = scales_[half];
      float scale = ScaleValue(
          static_cast<uint32_t>(bytes >> 8 * group * format_.scale_size()));
      if (format_.row_scale)
        scale *= std::bit_cast<float>(static_cast<uint32_t>(bytes >> 32));
      const int zero_point =
          format_.zero_points
              ? static_cast<int>(
                    bytes >> 8 * (PanelZeroPointsOffset(format_) + group) & 255)
              : DefaultZeroPoint(format_);
      MOEGATE_UNROLL
      for (int pair = 0; pair < 2; ++pair) {
        const int bit = QuantizedCodeBit(kBits, 16 * slice + 8 * pair);
        const uint32_t codes = codes_[half][bit / 32] >> bit % 32;
        SplitPair(CodeValue(codes, zero_point) * scale,
                  CodeValue(codes >> 16, zero_point) * scale, 2 * pair + half,
                  terms);
      }
    }
    return terms;
  }

  MOEGATE_DEVICE float scale(int /*half*/) const { return 1; }

 private:
  static constexpr int kBits = CodeBits(Config::kEncoding);
  using Codes = Vector<uint32_t, kBits / 2>;

  // These give what DecodeFp8, DecodeScale and DecodeCode do, in a few
  // instructions. A small float's bits are moved to their places in an f16.
  static MOEGATE_DEVICE float Fp8Value(uint32_t bits) {
    return 256 * F16Value((bits & 0x7f) << 7 | (bits & 0x80) << 8);
  }
  MOEGATE_DEVICE float ScaleValue(uint32_t bits) const {
    if (format_.scale == Scale::kF16) return F16Value(bits);
    if (format_.scale == Scale::kFp8) return Fp8Value(bits);
    if (format_.scale == Scale::kInt8) return static_cast<int8_t>(bits);
    if (format_.scale == Scale::kPowerOfTwo)
      bits = (bits & 255) == 0 ? 1 << 22 : (bits & 255) << 23;
    return format_.scale == Scale::kBf16 ? Bf16Value(bits)
                                         : std::bit_cast<float>(bits);
  }
  MOEGATE_DEVICE float CodeValue(uint32_t bits, int zero_point) const {
    const int code = static_cast<int>(bits & ((1 << kBits) - 1));
    if (kBits == 8 && format_.code == Code::kFp8) return Fp8Value(code);
    if (kBits == 4 && format_.code == Code::kFp4)
      return 16384 * F16Value((code & 7) << 9 | (code & 8) << 12);
    return static_cast<float>(kBits == 4 && format_.code == Code::kQ4
                                  ? Q4Level(code)
                                  : code - zero_point);
  }

  WeightFormat format_;
  Codes codes_[2];
  Vector<uint64_t, 2> scales_;
};

template <typename Config>
using WeightReader = std::conditional_t<
    IsGeneric(Config::kEncoding), GenericReader<Config>,
    std::conditional_t<
        Config::kEncoding == Encoding::kFp8, Fp8Reader<Config>,
        std::conditional_t<Config::kEncoding == Encoding::kMxfp4,
                           Mxfp4Reader<Config>, PlainReader<Config>>>>;

// Adds one panel's sums to the running ones, with the reader's scales.
template <typename Reader>
MOEGATE_DEVICE void AddPanel(const Reader& reader, const Sums& panel,
                             Sums& total) {
  MOEGATE_UNROLL
  for (int i = 0; i < 4; ++i) total[i] += reader.scale(i / 2) * panel[i];
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_READERS_H_

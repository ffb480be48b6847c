// The micro-kernel for the formats of --quantize, which multiplies bytes.
// Highway includes this file once for each instruction set, so its include
// guard toggles.
//
// It decodes a group of the panel into registers, and then takes every input
// row through it. A group's dot product is exact in 32 bits, and is then scaled
// and added to the row's results in f32.
#if defined(MOEGATE_KERNELS_CPU_INTEGER_PRODUCT_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef MOEGATE_KERNELS_CPU_INTEGER_PRODUCT_INL_H_
#undef MOEGATE_KERNELS_CPU_INTEGER_PRODUCT_INL_H_
#else
#define MOEGATE_KERNELS_CPU_INTEGER_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/packed_matrix.h"
#include "kernels/cpu/prefetcher.h"
#include "kernels/cpu/rounded_rows.h"
#include "kernels/cpu/weight_readers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {

// The most rows of one call. Their results and current blocks stay in L1.
inline constexpr int64_t kIntegerBlockRows = 48;

// One vector's worth of outputs of one group, decoded into registers.
template <Code kCode>
class IntegerGroup {
 public:
  static constexpr int64_t kWordBytes = 4 * kPanelWidth;
  static constexpr int64_t kCodeBytes =
      WeightFormat::Quantized(kCode).code_bits() * kWordBytes;

  // `group` is the group's scales, which its codes follow.
  HWY_INLINE void Load(const std::byte* group, size_t vector) {
    scales_ = GroupScales(Scale::kInt8, group, vector);
    const auto word = [&](int index) HWY_ATTR {
      return hn::LoadU(kBytes, reinterpret_cast<const uint8_t*>(group) +
                                   kPanelWidth + index * kWordBytes +
                                   vector * 4 * kLanes);
    };
    HWY_UNROLL(8)
    for (int quad = 0; quad < kQuads; ++quad) {
      if constexpr (kCode == Code::kQ8) {
        codes_[quad] =
            kSigned ? hn::Xor(word(quad), hn::Set(kBytes, 128)) : word(quad);
      } else {
        const Bytes low = hn::And(ShiftBits(word(quad / 2), -4 * (quad % 2)),
                                  hn::Set(kBytes, 15));
        codes_[quad] = kCode == Code::kQ4
                           ? hn::TableLookupBytes(
                                 hn::LoadDup128(kBytes, kLevels.data()), low)
                           : hn::OrAnd(low, ShiftBits(word(4), 4 - quad),
                                       hn::Set(kBytes, 16));
      }
    }
  }

  // Returns `results` plus the products with a RoundedBlock.
  HWY_INLINE Floats Multiply(const std::byte* block, Floats results) const {
    const auto field = [&](size_t offset) HWY_ATTR {
      float bits;
      std::memcpy(&bits, block + offset, 4);
      return Splat(bits);
    };
    const auto input = [&](int quad) HWY_ATTR {
      return hn::BitCast(kSignedBytes, field(4 * quad));
    };
    auto sum = kSigned
                   ? hn::Zero(kInts)
                   : hn::ShiftLeft<std::countr_zero(kOffset)>(hn::BitCast(
                         kInts, field(offsetof(RoundedBlock, negated_sum))));
    HWY_UNROLL(8)
    for (int first = 0; first < kQuads; first += kQuadsIn16Bits) {
      if constexpr (kHasQuadProduct) {
        sum =
            hn::SumOfMulQuadAccumulate(kInts, codes_[first], input(first), sum);
      } else {
        auto pairs = PairProducts(codes_[first], input(first));
        HWY_UNROLL(4)
        for (int quad = first + 1; quad < first + kQuadsIn16Bits; ++quad)
          pairs = hn::Add(pairs, PairProducts(codes_[quad], input(quad)));
        sum = hn::Add(
            sum, hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(kShorts, 1)));
        // Otherwise the compiler puts all the additions last, and runs out of
        // registers.
#if HWY_ARCH_X86
        asm("" : "+v"(sum.raw));
#endif
      }
    }
    const Floats scale = hn::Mul(scales_, field(offsetof(RoundedBlock, scale)));
    return hn::MulAdd(hn::ConvertTo(kFloats, sum), scale, results);
  }

 private:
  using Bytes = hn::Vec<ByteTag>;
  static constexpr hn::Repartition<int8_t, FloatTag> kSignedBytes = {};
  static constexpr hn::Repartition<int16_t, FloatTag> kShorts = {};

  // A lane holds the codes of four columns of one output.
  static constexpr int kQuads = kQuantizeGroup / 4;
  // Whether one instruction adds four products to 32 bits (VNNI). Otherwise one
  // adds two to 16 bits, where there is room for this many such sums.
  static constexpr bool kHasQuadProduct =
      HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
  static constexpr int kQuadsIn16Bits = kHasQuadProduct || kCode == Code::kQ8
                                            ? 1
                                        : kCode == Code::kQ4 ? 2
                                                             : 4;
  // Codes are multiplied as unsigned bytes, which exceed the weights by
  // kOffset. Those of 8 bits would overflow 16 bits in that way.
  static constexpr bool kSigned = kCode == Code::kQ8 && !kHasQuadProduct;
  static constexpr unsigned kOffset =
      kCode == Code::kQ4 ? -Q4Level(0)
                         : DefaultZeroPoint(WeightFormat::Quantized(kCode));
  alignas(16) static constexpr std::array<uint8_t, 16> kLevels = [] {
    std::array<uint8_t, 16> levels = {};
    for (int code = 0; code < 16; ++code)
      levels[code] = Q4Level(code) - Q4Level(0);
    return levels;
  }();

  // Shifts to the left, or to the right if `bits` is negative. The bits that
  // come in are undefined.
  static HWY_INLINE Bytes ShiftBits(Bytes bytes, int bits) {
    const Halves halves = hn::BitCast(kHalves, bytes);
    return hn::BitCast(kBytes, bits < 0 ? hn::ShiftRightSame(halves, -bits)
                                        : hn::ShiftLeftSame(halves, bits));
  }

  template <typename Input>
  static HWY_INLINE auto PairProducts(Bytes codes, Input input) {
    if constexpr (kSigned) {
      const auto weights = hn::BitCast(kSignedBytes, codes);
      codes = hn::BitCast(kBytes, hn::Abs(weights));
      input = hn::IfNegativeThenNegOrUndefIfZero(weights, input);
    }
    return hn::SatWidenMulPairwiseAdd(kShorts, codes, input);
  }

  Bytes codes_[kQuads];
  Floats scales_;
};

// Multiplies `count` rows of RoundedBlocks by the panel, adds the bias, and
// writes tile[count][kPanelWidth].
template <Code kCode>
HWY_NOINLINE void MultiplyIntegers(const Panel& panel,
                                   const std::byte* const* rows, int64_t count,
                                   Prefetcher prefetcher, float* tile) {
  using Group = IntegerGroup<kCode>;
  // With 32 registers, both vectors share each broadcast of the input.
  constexpr size_t kTogether = kLanes == 16 ? kVectors : 1;
  std::fill_n(tile, count * kPanelWidth, 0);
  const std::byte* group = panel.data;
  const int64_t end = panel.depth / kQuantizeGroup * sizeof(RoundedBlock);
  for (int64_t offset = 0; offset < end; offset += sizeof(RoundedBlock)) {
    prefetcher.Fetch(kPanelWidth);
    prefetcher.Fetch(Group::kCodeBytes);
    HWY_UNROLL(4)
    for (size_t first = 0; first < kVectors; first += kTogether) {
      Group weights[kTogether];
      HWY_UNROLL(2)
      for (size_t v = 0; v < kTogether; ++v) weights[v].Load(group, first + v);
      for (int64_t row = 0; row < count; ++row) {
        const std::byte* block = rows[row] + offset;
        float* results = tile + row * kPanelWidth + first * kLanes;
        Floats sums[kTogether];
        HWY_UNROLL(2)
        for (size_t v = 0; v < kTogether; ++v)
          sums[v] = weights[v].Multiply(
              block, hn::Load(kFloats, results + v * kLanes));
        HWY_UNROLL(2)
        for (size_t v = 0; v < kTogether; ++v)
          hn::Store(sums[v], kFloats, results + v * kLanes);
      }
    }
    group += kPanelWidth + Group::kCodeBytes;
  }
  for (size_t lane = 0; lane < kPanelWidth; lane += kLanes) {
    const Floats scale = hn::LoadU(kFloats, panel.row_scales + lane);
    const Floats bias = panel.bias == nullptr
                            ? hn::Zero(kFloats)
                            : hn::LoadU(kFloats, panel.bias + lane);
    for (int64_t row = 0; row < count; ++row) {
      float* results = tile + row * kPanelWidth + lane;
      hn::Store(hn::MulAdd(hn::Load(kFloats, results), scale, bias), kFloats,
                results);
    }
  }
}

}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // MOEGATE_KERNELS_CPU_INTEGER_PRODUCT_INL_H_

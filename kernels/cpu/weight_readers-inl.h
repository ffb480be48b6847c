// One reader for each weight format, which decodes a step of a panel into
// registers for the micro-kernel. packed_matrix.h describes panels and steps.
// Highway includes this file once for each instruction set, so its include
// guard toggles.
//
// A reader has these static members, where `vector` selects which kLanes of the
// panel's outputs to decode:
//
//   kPairs                         the pairs of columns in a step
//   kStepBytes                     the size of a step
//   kScaled                             whether the format has groups
//   Weights(step, column, vector, zero)  one column, as f32
//   Pairs(step, pair, vector, zero)      two columns, as bf16 (not f32 or f16)
//
// Only the integer readers use `zero`, which has each output's zero point.
#if defined(MOEGATE_KERNELS_CPU_WEIGHT_READERS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef MOEGATE_KERNELS_CPU_WEIGHT_READERS_INL_H_
#undef MOEGATE_KERNELS_CPU_WEIGHT_READERS_INL_H_
#else
#define MOEGATE_KERNELS_CPU_WEIGHT_READERS_INL_H_
#endif

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"
#include "kernels/weight_format.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {

// The micro-kernel's register tile: a panel is kVectors vectors wide, and a
// block has up to kBlockRows input rows, so that their sums fill the registers.
// A narrow panel leaves room for many rows, so most experts of a small batch
// need only one pass over their weights.
inline constexpr size_t kVectors = kLanes == 4 ? 4 : 2;
inline constexpr int64_t kBlockRows = kLanes == 16                      ? 14
                                      : kLanes == 8 || HWY_ARCH_ARM_A64 ? 6
                                                                        : 2;
inline constexpr int64_t kPanelWidth = kVectors * kLanes;

using WordTag = hn::RebindToUnsigned<FloatTag>;
using HalfTag = hn::Repartition<uint16_t, FloatTag>;
using Halves = hn::Vec<HalfTag>;
inline constexpr WordTag kWords;
inline constexpr HalfTag kHalves;
using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;
inline constexpr IntTag kInts;

using ByteTag = hn::Repartition<uint8_t, FloatTag>;
inline constexpr ByteTag kBytes;

// A table of sixteen bf16 values, stored in the layouts that each instruction
// set's shuffle needs.
struct CodeTable {
  explicit constexpr CodeTable(const std::array<uint16_t, 16>& entries) {
    for (size_t i = 0; i < entries.size(); ++i) {
      values[i] = values[16 + i] = entries[i];
      low_bytes[i] = entries[i] & 0xff;
      high_bytes[i] = entries[i] >> 8;
    }
  }

  // Looks up the low four bits of each lane. Entry 0 must be zero.
  HWY_INLINE Halves operator[](Halves indices) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    // The instruction reads five bits, hence the table's second copy.
    return hn::TableLookupLanes(hn::LoadU(kHalves, values.data()),
                                hn::Indices512<uint16_t>{indices.raw});
#else
    indices = hn::And(indices, hn::Set(kHalves, 15));
    const Halves low =
        hn::TableLookupBytes(hn::LoadDup128(kBytes, low_bytes.data()), indices);
    const Halves high = hn::TableLookupBytes(
        hn::LoadDup128(kBytes, high_bytes.data()), indices);
    return hn::Or(low, hn::ShiftLeft<8>(high));
#endif
  }

  alignas(64) std::array<uint16_t, 32> values = {};
  alignas(16) std::array<uint8_t, 16> low_bytes = {};
  alignas(16) std::array<uint8_t, 16> high_bytes = {};
};

// Reads f32 or f16 weights.
template <typename Stored>
struct PlainReader {
  static constexpr int kPairs = 1;
  static constexpr int64_t kStepBytes = 2 * kPanelWidth * sizeof(Stored);
  static constexpr bool kScaled = false;

  static HWY_INLINE Floats Weights(const std::byte* step, int column,
                                   size_t vector, Ints /*zero*/) {
    return LoadFloats<Stored>(step + (column * kVectors + vector) * kLanes *
                                         sizeof(Stored));
  }
};

// The base of the readers that decode to bf16. It derives Weights from
// Reader::Pairs.
template <typename Reader>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): all of it is static.
struct PairReader {
  static constexpr int64_t kStepBytes = 4 * kPanelWidth;

  static HWY_INLINE Halves Load(const std::byte* step, size_t vector) {
    return hn::LoadU(
        kHalves, reinterpret_cast<const uint16_t*>(step) + vector * 2 * kLanes);
  }
  static HWY_INLINE Floats Weights(const std::byte* step, int column,
                                   size_t vector, Ints zero) {
    const auto pairs =
        hn::BitCast(kWords, Reader::Pairs(step, column / 2, vector, zero));
    return hn::BitCast(
        kFloats, column % 2 == 0 ? hn::ShiftLeft<16>(pairs)
                                 : hn::And(pairs, hn::Set(kWords, 0xffff0000)));
  }
};

struct Bf16Reader : PairReader<Bf16Reader> {
  static constexpr int kPairs = 1;
  static constexpr bool kScaled = false;

  static HWY_INLINE Halves Pairs(const std::byte* step, int /*pair*/,
                                 size_t vector, Ints /*zero*/) {
    return Load(step, vector);
  }
};

// The quantised readers return unscaled values. The micro-kernel applies each
// group's scale to that group's sum.

// Returns the bf16 bits for an FP8 code whose sign bit is clear. Codes below 8
// are subnormal, and stand for code/512.
constexpr uint16_t Fp8Magnitude(size_t code) {
  constexpr std::array<uint16_t, 8> kSmall = {0,      0x3b00, 0x3b80, 0x3bc0,
                                              0x3c00, 0x3c20, 0x3c40, 0x3c60};
  // The exponent's bias goes from 7 to 127.
  return code < 8 ? kSmall[code] : (code << 4) + (120 << 7);
}

template <typename Element, size_t kCount>
constexpr std::array<Element, kCount> Fp8Table(int shift) {
  std::array<Element, kCount> table = {};
  for (size_t code = 0; code < kCount; ++code)
    table[code] = static_cast<Element>(Fp8Magnitude(code) >> shift);
  return table;
}

struct Fp8Reader : PairReader<Fp8Reader> {
  static constexpr int kPairs = 2;
  static constexpr bool kScaled = true;
  // Sixteen bytes hold four columns of four outputs. This shuffle puts the
  // first two columns of each output before the last two.
  alignas(16) static constexpr std::array<uint8_t, 16> kByPair = {
      0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};

  static HWY_INLINE Halves Pairs(const std::byte* step, int pair, size_t vector,
                                 Ints /*zero*/) {
    const auto codes =
        hn::TableLookupBytes(hn::BitCast(kBytes, Load(step, vector)),
                             hn::LoadDup128(kBytes, kByPair.data()));
    const auto zip = [pair](auto low, auto high) HWY_ATTR {
      return hn::BitCast(kHalves, pair == 0
                                      ? hn::InterleaveLower(kBytes, low, high)
                                      : hn::InterleaveUpper(kBytes, low, high));
    };
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
    // One instruction looks 64 codes up by their low seven bits.
    alignas(64) static constexpr auto kLow = Fp8Table<uint8_t, 128>(0);
    alignas(64) static constexpr auto kHigh = Fp8Table<uint8_t, 128>(8);
    const auto look_up = [&](const std::array<uint8_t, 128>& table) HWY_ATTR {
      return hn::TwoTablesLookupLanes(hn::Load(kBytes, table.data()),
                                      hn::Load(kBytes, &table[64]),
                                      hn::Indices512<uint8_t>{codes.raw});
    };
    return zip(look_up(kLow),
               hn::OrAnd(look_up(kHigh), codes, hn::Set(kBytes, 0x80)));
#else
    static constexpr CodeTable kSmall{Fp8Table<uint16_t, 16>(0)};
    const Halves twice = zip(codes, codes);
    const Halves magnitude = hn::And(twice, hn::Set(kHalves, 0x7f));
    const Halves normal =
        hn::Add(hn::ShiftLeft<4>(magnitude), hn::Set(kHalves, 120 << 7));
    return hn::OrAnd(
        hn::IfThenElse(hn::Eq(magnitude, hn::And(twice, hn::Set(kHalves, 15))),
                       kSmall[twice], normal),
        twice, hn::Set(kHalves, 0x8000));
#endif
  }
};

struct Fp4Reader : PairReader<Fp4Reader> {
  static constexpr int kPairs = 4;
  static constexpr bool kScaled = true;
  // 0, 0.5, 1, 1.5, 2, 3, 4, 6, and their negatives.
  static constexpr CodeTable kValues{{0, 0x3f00, 0x3f80, 0x3fc0, 0x4000, 0x4040,
                                      0x4080, 0x40c0, 0x8000, 0xbf00, 0xbf80,
                                      0xbfc0, 0xc000, 0xc040, 0xc080, 0xc0c0}};

  static HWY_INLINE Halves Pairs(const std::byte* step, int pair, size_t vector,
                                 Ints /*zero*/) {
    return kValues[hn::ShiftRightSame(Load(step, vector), 4 * pair)];
  }
};

// An integer less its zero point has at most eight bits, which bf16 holds.

struct Int4Reader : PairReader<Int4Reader> {
  static constexpr int kPairs = 4;
  static constexpr bool kScaled = true;

  static HWY_INLINE Floats Weights(const std::byte* step, int column,
                                   size_t vector, Ints zero) {
    const auto codes =
        hn::ShiftRightSame(hn::BitCast(kInts, Load(step, vector)),
                           column % 2 * 16 + column / 2 * 4);
    return hn::ConvertTo(kFloats,
                         hn::Sub(hn::And(codes, hn::Set(kInts, 15)), zero));
  }
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  static HWY_INLINE Halves Pairs(const std::byte* step, int pair, size_t vector,
                                 Ints zero) {
    // The instruction reads five bits, which are a signed number here.
    alignas(64) static constexpr std::array<uint16_t, 32> kValues = [] {
      std::array<uint16_t, 32> values = {};
      for (int i = 0; i < 32; ++i)
        values[i] =
            std::bit_cast<uint32_t>(static_cast<float>(i < 16 ? i : i - 32)) >>
            16;
      return values;
    }();
    const Halves codes = hn::And(
        hn::ShiftRightSame(Load(step, vector), 4 * pair), hn::Set(kHalves, 15));
    const Halves zeros =
        hn::BitCast(kHalves, hn::Or(zero, hn::ShiftLeft<16>(zero)));
    return hn::TableLookupLanes(
        hn::Load(kHalves, kValues.data()),
        hn::Indices512<uint16_t>{hn::Sub(codes, zeros).raw});
  }
#endif
};

struct Int8Reader : PairReader<Int8Reader> {
  static constexpr int kPairs = 2;
  static constexpr bool kScaled = true;

  static HWY_INLINE Floats Weights(const std::byte* step, int column,
                                   size_t vector, Ints zero) {
    const auto codes =
        hn::ShiftRightSame(hn::BitCast(kWords, Load(step, vector)), 8 * column);
    const auto code =
        column == 3 ? codes : hn::And(codes, hn::Set(kWords, 255));
    return hn::ConvertTo(kFloats, hn::Sub(hn::BitCast(kInts, code), zero));
  }
  static HWY_INLINE Halves Pairs(const std::byte* step, int pair, size_t vector,
                                 Ints zero) {
    const auto bits = [&](int column) HWY_ATTR {
      return hn::BitCast(kWords, Weights(step, column, vector, zero));
    };
    return hn::BitCast(kHalves, hn::Or(hn::ShiftRight<16>(bits(2 * pair)),
                                       bits(2 * pair + 1)));
  }
};

// Reads one byte for each of a vector's outputs.
template <typename Byte>
HWY_INLINE auto LoadBytes(const std::byte* bytes, size_t vector) {
  return LoadLanes(hn::Rebind<Byte, FloatTag>(), bytes + vector * kLanes,
                   kLanes);
}

// Returns a group's scales for one vector of outputs. PackedMatrix deals with
// FP8's NaN.
HWY_INLINE Floats GroupScales(Scale scale, const std::byte* scales,
                              size_t vector) {
  switch (scale) {
    case Scale::kF16:
      return LoadFloats<hwy::float16_t>(scales + vector * kLanes * 2);
    case Scale::kBf16:
      return LoadFloats<hwy::bfloat16_t>(scales + vector * kLanes * 2);
    case Scale::kFp8: {
      // These bits are the f16 of a 256th of the value.
      const hn::Rebind<int16_t, FloatTag> shorts;
      const auto bits = hn::And(hn::ShiftLeft<7>(hn::PromoteTo(
                                    shorts, LoadBytes<int8_t>(scales, vector))),
                                hn::Set(shorts, ~0x4000));
      return hn::Mul(
          Splat(256),
          hn::PromoteTo(
              kFloats,
              hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits)));
    }
    case Scale::kPowerOfTwo:
      return hn::BitCast(kFloats,
                         hn::ShiftLeft<23>(hn::PromoteTo(
                             kWords, LoadBytes<uint8_t>(scales, vector))));
    case Scale::kInt8:
      return hn::ConvertTo(
          kFloats, hn::PromoteTo(kInts, LoadBytes<int8_t>(scales, vector)));
    default:
      return LoadFloats<float>(scales + vector * kLanes * 4);
  }
}

}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // MOEGATE_KERNELS_CPU_WEIGHT_READERS_INL_H_

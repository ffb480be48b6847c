#ifndef MOEGATE_KERNELS_WEIGHT_FORMAT_H_
#define MOEGATE_KERNELS_WEIGHT_FORMAT_H_

// How a matrix of weights is encoded, as backends receive it. Whatever a
// checkpoint's own container is, it is turned into such rows at load.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/dtype.h"
#include "kernels/host_device.h"

namespace moegate {

// What is stored for each weight. The numeric values of this enum and the next
// enter `checkpoint_id`, so add new ones at the end.
enum class Code : uint8_t {
  // Unquantised values, in the order of DType.
  kF32,
  kF16,
  kBf16,
  // E4M3FN.
  kFp8,
  // E2M1, two in a byte with the low nibble first.
  kFp4,
  // Unsigned integers, less their group's zero point. Without zero points, that
  // is 8 or 128. Two codes of 4 bits share a byte, with the low nibble first.
  kInt4,
  kInt8,
  // The codes of --quantize: see kernels/quantizer.h. kQ4 is an index for
  // Q4Level, and the others are unsigned integers, less 16 and 128. ReadCode
  // gives their order.
  kQ4,
  kQ5,
  kQ8,
};

// What is stored for each group of weights, and multiplies them.
enum class Scale : uint8_t {
  kNone,
  kF32,
  kF16,
  kBf16,
  kFp8,
  // A byte s, which stands for 2^(s - 127).
  kPowerOfTwo,
  // A signed integer.
  kInt8,
};

// The group of a matrix that has one scale for each row, or one in all. No row
// is longer.
inline constexpr int32_t kWholeRow = 1 << 20;
// The group of the formats of --quantize.
inline constexpr int32_t kQuantizeGroup = 32;

// The byte layout of one row of a matrix. A plain row is just its values. A
// quantised row has up to four parts, each padded with zeros to a multiple of
// four bytes:
//
//   the codes
//   a scale for each group of `group` consecutive columns
//   if `zero_points`, a byte for each group
//   if `row_scale`, one f32
//
// A weight is (the code's value - the zero point) * the scale * the row's
// scale. A format with groups of rows repeats their scales in each row.
struct WeightFormat {
  static constexpr WeightFormat Plain(DType dtype) {
    return {static_cast<Code>(dtype)};
  }
  static constexpr WeightFormat Fp8(int32_t group) {
    return {Code::kFp8, Scale::kF32, group};
  }
  static constexpr WeightFormat Mxfp8() {
    return {Code::kFp8, Scale::kPowerOfTwo, 32};
  }
  static constexpr WeightFormat Mxfp4() {
    return {Code::kFp4, Scale::kPowerOfTwo, 32};
  }
  static constexpr WeightFormat Nvfp4() {
    return {Code::kFp4, Scale::kFp8, 16, false, /*row_scale=*/true};
  }
  // `code` is kQ4, kQ5 or kQ8.
  static constexpr WeightFormat Quantized(Code code) {
    return {code, Scale::kInt8, kQuantizeGroup, false, /*row_scale=*/true};
  }

  bool operator==(const WeightFormat&) const = default;

  MOEGATE_HOST_DEVICE constexpr bool quantized() const {
    return code > Code::kBf16;
  }
  // Whether it is a format of --quantize. Only those let a backend round the
  // activations, to 8 bits.
  MOEGATE_HOST_DEVICE constexpr bool rounds_activations() const {
    return code >= Code::kQ4;
  }
  // The type of plain values. It is bf16 for the quantised formats, because
  // bf16 holds the value of each of their codes exactly.
  MOEGATE_HOST_DEVICE constexpr DType dtype() const {
    return quantized() ? DType::kBf16 : static_cast<DType>(code);
  }
  MOEGATE_HOST_DEVICE constexpr int code_bits() const {
    if (!quantized()) return 8 * static_cast<int>(ByteSize(dtype()));
    if (code == Code::kFp4 || code == Code::kInt4 || code == Code::kQ4)
      return 4;
    return code == Code::kQ5 ? 5 : 8;
  }
  // The bytes of one scale.
  MOEGATE_HOST_DEVICE constexpr int scale_size() const {
    if (scale == Scale::kNone) return 0;
    if (scale == Scale::kF16 || scale == Scale::kBf16) return 2;
    return scale == Scale::kF32 ? 4 : 1;
  }

  // Sizes and offsets within a row of `columns` weights, in bytes. CodeBytes
  // and ScaleBytes exclude padding. The formats of --quantize have whole groups
  // of codes.
  MOEGATE_HOST_DEVICE constexpr int64_t Groups(int64_t columns) const {
    return quantized() ? (columns + group - 1) / group : 0;
  }
  MOEGATE_HOST_DEVICE constexpr int64_t CodeBytes(int64_t columns) const {
    const int64_t codes =
        rounds_activations() ? Groups(columns) * group : columns;
    return (codes * code_bits() + 7) / 8;
  }
  MOEGATE_HOST_DEVICE constexpr int64_t ScaleBytes(int64_t columns) const {
    return Groups(columns) * scale_size();
  }
  MOEGATE_HOST_DEVICE constexpr int64_t ScalesOffset(int64_t columns) const {
    return (CodeBytes(columns) + 3) / 4 * 4;
  }
  MOEGATE_HOST_DEVICE constexpr int64_t ZeroPointsOffset(
      int64_t columns) const {
    return ScalesOffset(columns) + (ScaleBytes(columns) + 3) / 4 * 4;
  }
  MOEGATE_HOST_DEVICE constexpr int64_t RowScaleOffset(int64_t columns) const {
    return ZeroPointsOffset(columns) +
           (zero_points ? (Groups(columns) + 3) / 4 * 4 : 0);
  }
  MOEGATE_HOST_DEVICE constexpr int64_t RowBytes(int64_t columns) const {
    return quantized() ? RowScaleOffset(columns) + (row_scale ? 4 : 0)
                       : CodeBytes(columns);
  }

  Code code = Code::kF32;
  Scale scale = Scale::kNone;
  // The columns that share a scale, or 0 for plain values. Their codes take a
  // multiple of four bytes.
  int32_t group = 0;
  // Only kInt4 and kInt8 may have them. None exceeds the largest code.
  bool zero_points = false;
  bool row_scale = false;
};

// The usual name of a format. It does not tell all formats apart.
constexpr std::string_view Name(WeightFormat format) {
  switch (format.code) {
    case Code::kFp8:
      return format.scale == Scale::kPowerOfTwo ? "mxfp8" : "fp8";
    case Code::kFp4:
      return format.scale == Scale::kPowerOfTwo ? "mxfp4" : "nvfp4";
    case Code::kInt4:
      return "int4";
    case Code::kInt8:
      return "int8";
    case Code::kQ4:
      return "q4";
    case Code::kQ5:
      return "q5";
    case Code::kQ8:
      return "q8";
    default:
      return Name(format.dtype());
  }
}

// The rest of this file defines a quantised weight's value, which the SIMD and
// CUDA readers must match.

// Returns the value of a kQ4 code. The levels are closer near zero, where most
// weights are. They come from Lloyd's algorithm on bell-shaped weights, and fit
// in six bits, so that AVX2 can add two products in 16 bits.
MOEGATE_HOST_DEVICE constexpr int Q4Level(int code) {
  // They are packed into numbers, since a CUDA kernel would keep an array in
  // slow memory.
  constexpr auto kPack = [](auto... levels) {
    uint64_t bytes = 0;
    ((bytes = bytes >> 8 | static_cast<uint64_t>(levels) << 56), ...);
    return bytes;
  };
  constexpr uint64_t kLow = kPack(-32, -25, -19, -15, -11, -8, -5, -3);
  constexpr uint64_t kHigh = kPack(0, 3, 5, 8, 12, 16, 20, 26);
  return static_cast<int8_t>((code < 8 ? kLow : kHigh) >> 8 * (code & 7));
}

// Returns the code of 4 or 8 `bits` that starts at bit number `bit`.
MOEGATE_HOST_DEVICE inline int CodeAt(const std::byte* codes, int64_t bit,
                                      int bits) {
  return static_cast<int>(codes[bit / 8]) >> bit % 8 & ((1 << bits) - 1);
}

// Returns the code of `column`, from the start of a row.
//
// A group of kQ4 is four words. Of a word's eight columns, the first four are
// in the low nibbles of its bytes, and the others in the high ones. kQ5 has its
// low four bits in the same way, and then a word in which bit i of byte j is
// the top bit of column 4i + j.
MOEGATE_HOST_DEVICE inline int ReadCode(WeightFormat format,
                                        const std::byte* row, int64_t column) {
  const int bits = format.code_bits();
  if (bits == 8 || !format.rounds_activations())
    return CodeAt(row, bits * column, bits);
  const std::byte* group = row + column / kQuantizeGroup * 4 * bits;
  const int64_t k = column % kQuantizeGroup;
  const int low = CodeAt(group, k / 8 * 32 + k % 4 * 8 + k / 4 % 2 * 4, 4);
  return bits == 4 ? low : low | CodeAt(group + 16, k % 4 * 8 + k / 4, 1) << 4;
}

// Returns the value of an E4M3FN code.
MOEGATE_HOST_DEVICE inline float DecodeFp8(int code) {
  if ((code & 127) == 127) return NAN;
  const int exponent = (code >> 3) & 15;
  const float magnitude = exponent == 0 ? ldexpf(code & 7, -9)
                                        : ldexpf(8 + (code & 7), exponent - 10);
  return code < 128 ? magnitude : -magnitude;
}

// Returns the value of an E2M1 code.
MOEGATE_HOST_DEVICE inline float DecodeFp4(int code) {
  const int exponent = (code >> 1) & 3;
  const float magnitude = exponent == 0 ? ldexpf(code & 1, -1)
                                        : ldexpf(2 + (code & 1), exponent - 2);
  return code < 8 ? magnitude : -magnitude;
}

// Returns the scale whose bytes are the low ones of `bits`.
MOEGATE_HOST_DEVICE inline float DecodeScale(Scale scale, uint32_t bits) {
  const int byte = static_cast<int>(bits & 255);
  switch (scale) {
    case Scale::kF16: {
      const int exponent = static_cast<int>(bits >> 10 & 31);
      const auto fraction = static_cast<float>(bits & 1023);
      const float magnitude = exponent == 0 ? ldexpf(fraction, -24)
                              : exponent < 31
                                  ? ldexpf(1024 + fraction, exponent - 25)
                              : fraction == 0 ? INFINITY
                                              : NAN;
      return (bits & 0x8000) == 0 ? magnitude : -magnitude;
    }
    case Scale::kBf16:
      return std::bit_cast<float>(bits << 16);
    case Scale::kFp8:
      return DecodeFp8(byte);
    case Scale::kPowerOfTwo:
      return ldexpf(1, byte - 127);
    case Scale::kInt8:
      return static_cast<int8_t>(byte);
    default:
      return std::bit_cast<float>(bits);
  }
}

// The zero point of an integer code in a format that stores none.
MOEGATE_HOST_DEVICE constexpr int DefaultZeroPoint(WeightFormat format) {
  return 1 << (format.code_bits() - 1);
}

// Returns a code's value before any scale. Only integer codes use `zero_point`.
MOEGATE_HOST_DEVICE inline float DecodeCode(Code kind, int code,
                                            int zero_point) {
  if (kind == Code::kFp8) return DecodeFp8(code);
  if (kind == Code::kFp4) return DecodeFp4(code);
  return static_cast<float>(kind == Code::kQ4 ? Q4Level(code)
                                              : code - zero_point);
}

// Returns `size` bytes, in little-endian order.
MOEGATE_HOST_DEVICE inline uint32_t BitsAt(const std::byte* bytes, int size) {
  uint32_t bits = 0;
  for (int i = 0; i < size; ++i)
    bits |= static_cast<uint32_t>(bytes[i]) << 8 * i;
  return bits;
}

// Returns the weight at `column` of a quantised row of `columns` weights.
MOEGATE_HOST_DEVICE inline float Dequantize(WeightFormat format,
                                            const std::byte* row,
                                            int64_t columns, int64_t column) {
  const int64_t group = column / format.group;
  const int size = format.scale_size();
  const int zero_point =
      format.zero_points
          ? static_cast<int>(row[format.ZeroPointsOffset(columns) + group])
          : DefaultZeroPoint(format);
  const float weight =
      DecodeCode(format.code, ReadCode(format, row, column), zero_point) *
      DecodeScale(
          format.scale,
          BitsAt(row + format.ScalesOffset(columns) + group * size, size));
  if (!format.row_scale) return weight;
  return weight *
         std::bit_cast<float>(BitsAt(row + format.RowScaleOffset(columns), 4));
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_WEIGHT_FORMAT_H_

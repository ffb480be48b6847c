#ifndef MOEGATE_KERNELS_WEIGHT_TYPE_H_
#define MOEGATE_KERNELS_WEIGHT_TYPE_H_

// The encodings of weight matrices, as backends receive them.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/dtype.h"
#include "kernels/host_device.h"

namespace moegate {

enum class WeightFormat : uint8_t {
  // Unquantised values of a DType.
  kPlain,
  // E4M3FN codes, with an f32 scale for each group.
  kFp8,
  // E2M1 codes, two in a byte with the low nibble first. Each group has a byte
  // s, which stands for the scale 2^(s - 127).
  kMxfp4,
};

// The byte layout of one row of a weight matrix. A plain row is just its
// values. A quantised row is its codes followed by its scales, one for every
// `group` columns. The codes and the scales are each padded with zeros to a
// multiple of four bytes.
struct WeightType {
  static constexpr WeightType Plain(DType dtype) {
    return {WeightFormat::kPlain, dtype};
  }
  // `group` must be a multiple of 4.
  static constexpr WeightType Fp8(int32_t group) {
    return {WeightFormat::kFp8, DType::kBf16, group};
  }
  static constexpr WeightType Mxfp4() {
    return {WeightFormat::kMxfp4, DType::kBf16, 32};
  }

  bool operator==(const WeightType&) const = default;

  MOEGATE_HOST_DEVICE constexpr bool quantized() const {
    return format != WeightFormat::kPlain;
  }

  // Sizes and offsets within a row of `columns` weights, in bytes. CodeBytes
  // and ScaleBytes exclude padding.
  MOEGATE_HOST_DEVICE constexpr int64_t CodeBytes(int64_t columns) const {
    if (format == WeightFormat::kPlain) return columns * ByteSize(dtype);
    return format == WeightFormat::kFp8 ? columns : (columns + 1) / 2;
  }
  MOEGATE_HOST_DEVICE constexpr int64_t ScaleBytes(int64_t columns) const {
    return quantized() ? (columns + group - 1) / group *
                             (format == WeightFormat::kFp8 ? 4 : 1)
                       : 0;
  }
  MOEGATE_HOST_DEVICE constexpr int64_t ScalesOffset(int64_t columns) const {
    return (CodeBytes(columns) + 3) / 4 * 4;
  }
  MOEGATE_HOST_DEVICE constexpr int64_t RowBytes(int64_t columns) const {
    return quantized()
               ? ScalesOffset(columns) + (ScaleBytes(columns) + 3) / 4 * 4
               : CodeBytes(columns);
  }

  WeightFormat format = WeightFormat::kPlain;
  // The type of plain values. It is bf16 for the quantised formats, because
  // bf16 represents each of their codes exactly.
  DType dtype = DType::kF32;
  // The number of columns that share a scale, or 0 for plain values.
  int32_t group = 0;
};

constexpr std::string_view Name(WeightType type) {
  if (!type.quantized()) return Name(type.dtype);
  return type.format == WeightFormat::kFp8 ? "fp8" : "mxfp4";
}

// Returns the code of 4 or 8 `bits` that starts at bit number `bit`.
MOEGATE_HOST_DEVICE inline int CodeAt(const std::byte* codes, int64_t bit,
                                      int bits) {
  return static_cast<int>(codes[bit / 8]) >> bit % 8 & ((1 << bits) - 1);
}

// Returns the value of an E4M3FN code.
MOEGATE_HOST_DEVICE inline float DecodeFp8(int code) {
  if ((code & 127) == 127) return NAN;
  const int exponent = (code >> 3) & 15;
  const float magnitude = exponent == 0 ? ldexpf(code & 7, -9)
                                        : ldexpf(8 + (code & 7), exponent - 10);
  return code < 128 ? magnitude : -magnitude;
}

// Returns the value of an E2M1 code whose group has the scale byte `scale`.
MOEGATE_HOST_DEVICE inline float DecodeMxfp4(int code, int scale) {
  const int exponent = (code >> 1) & 3;
  const float magnitude = exponent == 0
                              ? ldexpf(code & 1, scale - 128)
                              : ldexpf(2 + (code & 1), scale + exponent - 129);
  return code < 8 ? magnitude : -magnitude;
}

// Returns the weight at `column` of a quantised row of `columns` weights. This
// is the definition that the SIMD and CUDA readers must match. `row` must be
// aligned to four bytes.
MOEGATE_HOST_DEVICE inline float Dequantize(WeightType type,
                                            const std::byte* row,
                                            int64_t columns, int64_t column) {
  const std::byte* scales = row + type.ScalesOffset(columns);
  const int64_t group = column / type.group;
  if (type.format == WeightFormat::kFp8) {
    return DecodeFp8(CodeAt(row, 8 * column, 8)) *
           reinterpret_cast<const float*>(scales)[group];
  }
  return DecodeMxfp4(CodeAt(row, 4 * column, 4),
                     static_cast<int>(scales[group]));
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_WEIGHT_TYPE_H_

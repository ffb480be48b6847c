#include "kernels/synthetic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "base/arithmetic.h"
#include "kernels/cpu/vector_ops.h"

namespace moegate {
namespace {

std::vector<float> RandomFloats(int64_t first, int64_t count, float deviation,
                                uint64_t seed) {
  const uint64_t start = Mix(seed + 1) + first;
  const float scale = deviation * std::numbers::sqrt3_v<float> * 0x1p-31F;
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = scale * static_cast<float>(
                            static_cast<int32_t>(Mix((start + i) * kMixStep)));
  }
  return values;
}

// The root mean square of a random code's value, roughly.
float TypicalCodeSize(Code code) {
  switch (code) {
    case Code::kFp8:
      return 100;
    case Code::kFp4:
      return 3;
    case Code::kInt4:
      return 5;
    case Code::kQ4:
    case Code::kQ5:
      return 12;
    default:
      return 80;
  }
}

// Writes a scale that is within a factor of two of `size`. If the format has a
// scale for the row, `size` is 64.
void WriteScale(Scale scale, float size, uint64_t random, std::byte* out) {
  const float value = size * static_cast<float>(70 + random % 60) / 100;
  const auto store_as = [&](DType dtype) { Narrow({&value, 1}, dtype, out); };
  switch (scale) {
    case Scale::kF16:
      return store_as(DType::kF16);
    case Scale::kBf16:
      return store_as(DType::kBf16);
    case Scale::kFp8:
      *out = std::byte(8 * (7 + std::ilogb(size)) - 4 + random % 8);
      return;
    case Scale::kPowerOfTwo:
      *out = std::byte(127 + std::ilogb(size) + random % 2);
      return;
    case Scale::kInt8:
      *out = std::byte(static_cast<int>(random % 7 < 3 ? -value : value));
      return;
    default:
      return store_as(DType::kF32);
  }
}

// Fills a row with random codes, of which any but NaN can occur. The scales
// vary between groups, and give the weights a standard deviation near
// `deviation`.
void FillQuantizedRow(WeightFormat format, int64_t columns, float deviation,
                      uint64_t seed, std::byte* row) {
  uint64_t state = Mix(seed);
  const auto next = [&state] { return Mix(state += kMixStep); };
  std::fill_n(row, format.RowBytes(columns), std::byte{0});
  for (int64_t i = 0; i < format.CodeBytes(columns); ++i) {
    const auto code = static_cast<uint8_t>(next());
    row[i] =
        std::byte(format.code == Code::kFp8 && code % 128 == 127 ? 0 : code);
  }
  float size = deviation / TypicalCodeSize(format.code);
  if (format.row_scale) {
    WriteScale(Scale::kF32, size / 64, next(),
               row + format.RowScaleOffset(columns));
    size = 64;
  }
  for (int64_t group = 0; group < format.Groups(columns); ++group) {
    WriteScale(
        format.scale, size, next(),
        row + format.ScalesOffset(columns) + group * format.scale_size());
    if (format.zero_points)
      row[format.ZeroPointsOffset(columns) + group] =
          std::byte(next() % (2 * DefaultZeroPoint(format)));
  }
}

}  // namespace

std::vector<std::byte> RandomValues(DType dtype, int64_t count, float deviation,
                                    uint64_t seed) {
  std::vector<std::byte> bytes(count * ByteSize(dtype));
  Narrow(RandomFloats(0, count, deviation, seed), dtype, bytes.data());
  return bytes;
}

MatrixSource RandomMatrix(WeightFormat format, int64_t rows, int64_t columns,
                          bool biased, uint64_t seed) {
  const float deviation = 1 / std::sqrt(static_cast<float>(columns));
  return {
      .format = format,
      .rows = rows,
      .columns = columns,
      .read =
          [=](int64_t first_row, int64_t count, std::byte* out) {
            for (int64_t row = first_row; row < first_row + count;
                 ++row, out += format.RowBytes(columns)) {
              if (format.quantized()) {
                FillQuantizedRow(format, columns, deviation, Mix(seed) + row,
                                 out);
              } else {
                Narrow(RandomFloats(row * columns, columns, deviation, seed),
                       format.dtype(), out);
              }
            }
            return absl::OkStatus();
          },
      .bias = RandomFloats(rows * columns, biased ? rows : 0, 0.25F, seed),
  };
}

ExpertSource RandomExpert(const ExpertShape& shape, bool biased,
                          uint64_t seed) {
  ExpertSource expert = {.shape = shape};
  biased = biased && !shape.weighs_input;
  if (shape.gated)
    expert.gate = RandomMatrix(shape.formats.up, shape.width, shape.hidden,
                               biased, 3 * seed);
  expert.up = RandomMatrix(shape.formats.up, shape.width, shape.hidden, biased,
                           3 * seed + 1);
  expert.down = RandomMatrix(shape.formats.down, shape.hidden, shape.width,
                             biased, 3 * seed + 2);
  if (shape.reorders_input) {
    std::vector<int32_t>& order = expert.up.input_order;
    order.resize(shape.hidden);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(
        order, {}, [&](int32_t column) { return Mix(Mix(seed + 1) + column); });
    if (shape.gated) expert.gate.input_order = order;
  }
  return expert;
}

}  // namespace moegate

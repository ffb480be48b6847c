#include "kernels/expand.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/vector_ops.h"

namespace moegate {

void ExpandRow(WeightFormat format, const std::byte* row,
               std::span<float> out) {
  if (!format.quantized()) return Widen(format.dtype(), row, out);
  const int64_t columns = std::ssize(out);
  if (format.code != Code::kFp8 || format.row_scale) {
    for (int64_t column = 0; column < columns; ++column)
      out[column] = Dequantize(format, row, columns, column);
    return;
  }
  // --quantize reads whole checkpoints of FP8, which a table makes quick.
  static const std::array<float, 256> kValues = [] {
    std::array<float, 256> values = {};
    for (int code = 0; code < 256; ++code) values[code] = DecodeFp8(code);
    return values;
  }();
  const std::byte* scales = row + format.ScalesOffset(columns);
  for (int64_t first = 0; first < columns; first += format.group) {
    const float scale = DecodeScale(
        format.scale,
        BitsAt(scales + format.ScaleBytes(first), format.scale_size()));
    for (int64_t at = first; at < std::min(first + format.group, columns); ++at)
      out[at] = kValues[std::to_integer<int>(row[at])] * scale;
  }
}

MatrixSource ExpandToF32(MatrixSource source) {
  const auto stored = std::make_shared<const MatrixSource>(std::move(source));
  const auto read = [stored](int64_t first_row, int64_t count,
                             std::byte* out) -> absl::Status {
    std::vector<std::byte> rows(count * stored->row_bytes());
    RETURN_IF_ERROR(stored->read(first_row, count, rows.data()));
    std::vector<float> values(stored->columns);
    const size_t bytes = values.size() * sizeof(float);
    for (int64_t row = 0; row < count; ++row, out += bytes) {
      ExpandRow(stored->format, &rows[row * stored->row_bytes()], values);
      if (stored->input_order.empty()) std::memcpy(out, values.data(), bytes);
      for (size_t column = 0; const int32_t to : stored->input_order)
        std::memcpy(out + to * sizeof(float), &values[column++], sizeof(float));
    }
    return absl::OkStatus();
  };
  return {WeightFormat::Plain(DType::kF32), stored->rows, stored->columns, read,
          stored->bias};
}

}  // namespace moegate

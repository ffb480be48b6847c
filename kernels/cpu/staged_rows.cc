#include "kernels/cpu/staged_rows.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/vector_ops.h"

namespace moegate {

void StageRow(DType dtype, const std::byte* in, int64_t count, DType operand,
              std::byte* out) {
  const int64_t size = ByteSize(operand);
  const auto length = static_cast<size_t>(count);
  if (dtype == operand) {
    std::memcpy(out, in, count * size);
  } else if (operand == DType::kF32) {
    Widen(dtype, in, {reinterpret_cast<float*>(out), length});
  } else {
    Narrow({reinterpret_cast<const float*>(in), length}, operand, out);
  }
  std::memset(out + count * size, 0,
              (RoundUp(count, kMaxStepColumns) - count) * size);
}

void ReorderRow(DType operand, const std::byte* in,
                std::span<const int32_t> order, std::byte* out) {
  const auto copy = [&]<typename Bits>(Bits) {
    const auto* from = reinterpret_cast<const Bits*>(in);
    Bits* end =
        std::ranges::transform(order, reinterpret_cast<Bits*>(out),
                               [&](int32_t column) { return from[column]; })
            .out;
    std::fill_n(end,
                RoundUp(std::ssize(order), kMaxStepColumns) - std::ssize(order),
                0);
  };
  operand == DType::kF32 ? copy(uint32_t{}) : copy(uint16_t{});
}

StagedRows::StagedRows(int64_t count, int64_t columns, DType operand,
                       bool rounded)
    : columns_(columns),
      operand_(operand),
      rounded_(rounded),
      bytes_(AllocateAligned(count * StagedStride(operand, columns))),
      rows_(count) {
  for (int64_t index = 0; index < count; ++index)
    rows_[index] = bytes_.get() + index * StagedStride(operand, columns);
}

}  // namespace moegate

#include "kernels/dense/unpacked_linear.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "kernels/cpu/panel_kernels.h"
#include "kernels/cpu/vector_ops.h"

namespace moegate {

void UnpackedLinear::Apply(const std::byte* x, int64_t rows, std::byte* y,
                           ThreadPool& pool) const {
  // With few rows, packing would take longer than the arithmetic.
  constexpr int64_t kMaxDotRows = 4;
  rows <= kMaxDotRows ? ApplyByDots(x, rows, y, pool)
                      : ApplyByPanels(x, rows, y, pool);
}

void UnpackedLinear::ApplyByDots(const std::byte* x, int64_t rows, std::byte* y,
                                 ThreadPool& pool) const {
  constexpr int64_t kTileOutputs = 8;
  const int64_t size = ByteSize(dtype);
  std::vector<float> values(rows * inputs);
  Widen(dtype, x, values);
  pool.ParallelFor(
      CeilDiv(outputs, kTileOutputs), 4 * outputs * inputs * size,
      [&](int64_t tile) {
        const int64_t first = tile * kTileOutputs;
        std::array<float, kTileOutputs> storage;
        const std::span sums =
            std::span(storage).first(std::min(kTileOutputs, outputs - first));
        for (int64_t row = 0; row < rows; ++row) {
          MultiplyByVector(dtype, weights + first * inputs * size,
                           std::span(values).subspan(row * inputs, inputs),
                           sums);
          if (bias != nullptr) AddWidened(dtype, bias + first * size, sums);
          Narrow(sums, dtype, y + (row * outputs + first) * size);
        }
      });
}

void UnpackedLinear::ApplyByPanels(const std::byte* x, int64_t rows,
                                   std::byte* y, ThreadPool& pool) const {
  const PanelKernels kernels = PanelKernels::Best();
  const WeightFormat format = WeightFormat::Plain(dtype);
  const int64_t size = ByteSize(dtype);
  const int64_t width = kernels.panel_width;
  const int64_t depth = RoundUp(inputs, 2);
  const int64_t panel_bytes = width * depth * size;
  for (int64_t done = 0; done < rows; done += kMaxProductRows) {
    const int64_t count = std::min(rows - done, kMaxProductRows);
    const StagedRows staged(count, inputs, kernels.OperandType(dtype, format));
    pool.ParallelFor(count, 16 * count * inputs, [&](int64_t row) {
      staged.Set(row, dtype, x + (done + row) * inputs * size);
    });
    const int64_t cost = outputs * inputs * size * (1 + CeilDiv(count, 8));
    pool.ParallelFor(CeilDiv(outputs, width), cost, [&](int64_t panel) {
      const int64_t first = panel * width;
      const auto lanes = static_cast<size_t>(std::min(width, outputs - first));
      const std::byte* source = weights + first * inputs * size;
      const AlignedBytes packed = AllocateAligned(panel_bytes);
      if (std::cmp_less(lanes, width) || depth != inputs)
        std::memset(packed.get(), 0, panel_bytes);
      PackRows(format, source, static_cast<int64_t>(lanes), inputs, width, 0,
               packed.get());
      std::vector<float> biases(width);
      if (bias != nullptr)
        Widen(dtype, bias + first * size, std::span(biases).first(lanes));
      const auto products =
          std::make_unique_for_overwrite<float[]>(count * width);
      kernels.project(
          {{format, packed.get(), depth, panel_bytes, biases.data()},
           0,
           staged.rows(),
           staged.operand(),
           source + lanes * inputs * size},
          products.get(), width);
      for (int64_t row = 0; row < count; ++row) {
        Narrow({&products[row * width], lanes}, dtype,
               y + ((done + row) * outputs + first) * size);
      }
    });
  }
}

}  // namespace moegate

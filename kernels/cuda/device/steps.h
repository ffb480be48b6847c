#ifndef MOEGATE_KERNELS_CUDA_DEVICE_STEPS_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_STEPS_H_

// The code of the steps that commands.h describes. Each RunStep computes one
// element of its step's grid, and must wait for the previous kernel before it
// touches anything that a kernel writes.

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/commands.h"
#include "kernels/cuda/device/epilogue.h"
#include "kernels/cuda/device/values.h"

namespace moegate {

MOEGATE_DEVICE std::byte* PanelCodes(Encoding encoding,
                                     const DeviceMatrix& matrix, int64_t row,
                                     int64_t panel) {
  return matrix.codes + (row * matrix.panels + panel) * PanelBytes(encoding);
}

MOEGATE_DEVICE std::byte* PanelScales(Encoding encoding,
                                      const DeviceMatrix& matrix, int64_t row,
                                      int64_t panel) {
  return matrix.scales + ((panel >> matrix.scale_shift) * matrix.rows + row) *
                             PanelScaleBytes(encoding);
}

MOEGATE_DEVICE void StoreTerms(float value, const TermMatrix& to, int64_t row,
                               int64_t column) {
  for (int term = 0; term < to.terms; ++term) {
    to.values[(row * to.terms + term) * to.pitch + column] =
        TermOf(value, term, to.terms);
  }
}

// Copies the scales, the zero points and the row's scale that a panel uses.
MOEGATE_DEVICE void PackScales(const PackStep& step, const std::byte* from,
                               int64_t to_row, int64_t panel) {
  const WeightFormat format = step.from_format;
  const int64_t columns = step.from_columns;
  const int size = format.scale_size();
  std::byte* to = PanelScales(EncodingOf(format), step.to, to_row, panel);
  const int64_t first = panel * kPanelDepth / format.group;
  for (int i = 0;
       i < GroupsInPanel(format) && first + i < format.Groups(columns); ++i) {
    const std::byte* scale =
        from + format.ScalesOffset(columns) + (first + i) * size;
    for (int byte = 0; byte < size; ++byte) to[i * size + byte] = scale[byte];
    if (std::isnan(DecodeScale(format.scale, BitsAt(scale, size))))
      step.to.bias[to_row] = NAN;
    if (format.zero_points)
      to[PanelZeroPointsOffset(format) + i] =
          from[format.ZeroPointsOffset(columns) + first + i];
  }
  for (int byte = 0; format.row_scale && byte < 4; ++byte)
    to[4 + byte] = from[format.RowScaleOffset(columns) + byte];
}

// The readers do not recognise FP8's NaN. One such code makes its row's product
// NaN whatever the input, and so does a NaN bias. The codes past a row's end
// are left at 0, which may not be a weight of zero, but meets an input of zero.
template <typename Cuda>
MOEGATE_DEVICE void RunStep(Cuda& cuda, const PackStep& step, int64_t row,
                            int64_t panel) {
  cuda.WaitForPreviousKernel();
  const WeightFormat format = step.from_format;
  const Encoding encoding = EncodingOf(format);
  const int bits = CodeBits(encoding);
  const std::byte* from = step.from + row * format.RowBytes(step.from_columns);
  const int64_t to_row = step.first_row + row * step.row_stride;
  std::byte* to = PanelCodes(encoding, step.to, to_row, panel);
  const int64_t first = panel * kPanelDepth;
  for (int k = 0; k < kPanelDepth && first + k < step.from_columns; ++k) {
    if (bits == 32) {
      reinterpret_cast<float*>(to)[k] =
          format.quantized()
              ? Dequantize(format, from, step.from_columns, first + k)
              : LoadValue(DType::kF32, from, first + k);
    } else if (bits == 16) {
      reinterpret_cast<uint16_t*>(to)[k] =
          reinterpret_cast<const uint16_t*>(from)[first + k];
    } else {
      const int code = ReadCode(format, from, first + k);
      const int bit = QuantizedCodeBit(bits, k);
      to[bit / 8] |= static_cast<std::byte>(code << bit % 8);
      if (format.code == Code::kFp8 && std::isnan(DecodeFp8(code)))
        step.to.bias[to_row] = NAN;
    }
  }
  if (bits <= 8 && panel % (1 << step.to.scale_shift) == 0)
    PackScales(step, from, to_row, panel);
}

template <typename Cuda>
MOEGATE_DEVICE void RunStep(Cuda& cuda, const ReorderStep& step, int64_t row,
                            int64_t column) {
  cuda.WaitForPreviousKernel();
  const int terms = step.from.terms;
  const int64_t token = step.slots[row].row;
  const int64_t source = step.order == nullptr ? column : step.order[column];
  for (int term = 0; term < terms; ++term) {
    step.to.values[(row * terms + term) * step.to.pitch + column] =
        step.from.values[(token * terms + term) * step.from.pitch + source];
  }
}

template <typename Cuda>
MOEGATE_DEVICE void RunStep(Cuda& cuda, const SplitStep& step, int64_t row,
                            int64_t column) {
  cuda.AllowNextKernel();
  cuda.WaitForPreviousKernel();
  StoreTerms(LoadValue(step.from_dtype, step.from, row * step.columns + column),
             step.to, row, column);
}

template <typename Cuda>
MOEGATE_DEVICE void RunStep(Cuda& cuda, const CombineStep& step, int64_t row,
                            int64_t column) {
  // This many loads are issued before the first is used, so that their
  // latencies overlap.
  constexpr int kBatch = 8;
  using Terms = Vector<uint32_t, kCombineWidth / 2>;
  const TermMatrix& from = step.from;
  // The number of terms is 1, 2 or 4, so this is its logarithm.
  const int shift = from.terms / 2;
  const int end = step.starts[row + 1] << shift;
  Vector<float, kCombineWidth> sums = {};
  int first = step.starts[row] << shift;
  do {
    Addend addends[kBatch] = {};
    MOEGATE_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < end) addends[i] = step.addends[(first + i) >> shift];
    }
    cuda.WaitForPreviousKernel();
    Terms terms[kBatch] = {};
    MOEGATE_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const int64_t line = (addends[i].slot << shift) + (i & (from.terms - 1));
      if (first + i < end) {
        terms[i] = reinterpret_cast<const Terms*>(from.values +
                                                  line * from.pitch)[column];
      }
    }
    MOEGATE_UNROLL
    for (int i = 0; i < kBatch * kCombineWidth; ++i) {
      const int addend = i / kCombineWidth;
      const int k = i % kCombineWidth;
      sums[k] += addends[addend].weight *
                 Bf16Value(terms[addend][k / 2] >> k % 2 * 16);
    }
    first += kBatch;
  } while (first < end);

  const int64_t index = row * step.columns + column;
  if (step.to_dtype == DType::kF32) {
    reinterpret_cast<decltype(&sums)>(step.to)[index] = sums;
    return;
  }
  Vector<uint16_t, kCombineWidth> rounded;
  MOEGATE_UNROLL
  for (int k = 0; k < kCombineWidth; ++k)
    rounded[k] = RoundTo(step.to_dtype, sums[k]);
  reinterpret_cast<decltype(&rounded)>(step.to)[index] = rounded;
}

template <typename Cuda>
MOEGATE_DEVICE void RunStep(Cuda& cuda, const GatherStep& step, int64_t row,
                            int64_t column) {
  cuda.WaitForPreviousKernel();
  const TermMatrix& from = step.from;
  const int64_t token = step.slots == nullptr ? row : step.slots[row].row;
  float value = 0;
  for (int term = 0; term < from.terms; ++term)
    value += Bf16Value(
        from.values[(token * from.terms + term) * from.pitch + column]);
  StoreValue(value, step.to_dtype, step.to, row * step.columns + column);
}

template <typename Cuda>
MOEGATE_DEVICE void RunStep(Cuda& cuda, const ExpandStep& step, int64_t row,
                            int64_t column) {
  cuda.WaitForPreviousKernel();
  const Encoding encoding = step.encoding;
  const int bits = CodeBits(encoding);
  const int64_t panel = column / kPanelDepth;
  const int k = static_cast<int>(column % kPanelDepth);
  const std::byte* codes =
      PanelCodes(encoding, step.from, step.first_row + row, panel);
  float value = 0;
  if (bits > 8) {
    value = LoadValue(encoding == Encoding::kF32   ? DType::kF32
                      : encoding == Encoding::kF16 ? DType::kF16
                                                   : DType::kBf16,
                      codes, k);
  } else {
    const int code = CodeAt(codes, QuantizedCodeBit(bits, k), bits);
    const std::byte* scales =
        PanelScales(encoding, step.from, step.first_row + row, panel);
    const WeightFormat format = step.from.format;
    const int group = k / format.group;
    const int size = format.scale_size();
    const int zero_point =
        format.zero_points
            ? static_cast<int>(scales[PanelZeroPointsOffset(format) + group])
            : DefaultZeroPoint(format);
    value = DecodeCode(format.code, code, zero_point) *
            DecodeScale(format.scale, BitsAt(scales + group * size, size));
    if (format.row_scale) value *= LoadValue(DType::kF32, scales, 1);
  }
  StoreValue(value, step.to_dtype, step.to, row * step.columns + column);
}

template <typename Cuda>
MOEGATE_DEVICE void RunStep(Cuda& cuda, const FinishStep& step, int64_t row,
                            int64_t column) {
  cuda.WaitForPreviousKernel();
  const int stride = step.epilogue.gated ? 2 : 1;
  const float weight = step.epilogue.weighs_input ? step.slots[row].weight : 1;
  const float* products =
      step.products + (row * step.columns + column) * stride;
  const float* bias = step.bias + column * stride;
  StoreTerms(ApplyEpilogue(step.epilogue, weight * products[0] + bias[0],
                           weight * products[stride - 1] + bias[stride - 1]),
             step.to, row, column);
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_STEPS_H_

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
      const int code = CodeAt(from, (first + k) * bits, bits);
      const int bit = QuantizedCodeBit(bits, k);
      to[bit / 8] |= static_cast<std::byte>(code << bit % 8);
      // The reader does not recognise NaN. One such weight makes its row's
      // product NaN whatever the input, and so does a NaN bias.
      if (bits == 8 && std::isnan(DecodeFp8(code))) step.to.bias[to_row] = NAN;
    }
  }
  if (bits > 8 || panel % (1 << step.to.scale_shift) != 0) return;
  const int scale_bytes = PanelScaleBytes(encoding);
  const int64_t offset = (panel >> step.to.scale_shift) * scale_bytes;
  for (int i = 0;
       i < scale_bytes && offset + i < format.ScaleBytes(step.from_columns);
       ++i) {
    PanelScales(encoding, step.to, to_row, panel)[i] =
        from[format.ScalesOffset(step.from_columns) + offset + i];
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
    value = bits == 8
                ? DecodeFp8(code) * LoadValue(DType::kF32, scales, 0)
                : DecodeFp4(code) * DecodeScale(Scale::kPowerOfTwo,
                                                BitsAt(scales + k / 32, 1));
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

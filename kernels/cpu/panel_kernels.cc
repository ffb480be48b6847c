#include "kernels/cpu/panel_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/prefetcher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panel_kernels.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/integer_product-inl.h"
#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/weight_readers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {
namespace {

constexpr bool kNativeBf16 = HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16;

// A multiplier is the multiply-add instruction of the inner loop. In each pass,
// the loop broadcasts the next 32 bits of an input row and multiplies them by a
// vector of weights. `kPasses` is the number of passes for two columns: two in
// f32, and one in bf16.
struct F32Multiplier {
  static constexpr int kPasses = 2;

  template <typename Reader>
  static HWY_INLINE Floats Weights(const std::byte* step, int pass,
                                   size_t vector, Ints zero) {
    return Reader::Weights(step, pass, vector, zero);
  }
  static HWY_INLINE Floats MulAdd(Floats weights, Floats input, Floats sum) {
    return hn::MulAdd(weights, input, sum);
  }
};

// Uses the native bf16 dot product. Each 32-bit lane of the weights and of the
// input holds two bf16 values.
struct Bf16Multiplier {
  static constexpr int kPasses = 1;

  template <typename Reader>
  static HWY_INLINE Floats Weights(const std::byte* step, int pass,
                                   size_t vector, Ints zero) {
    return hn::BitCast(kFloats, Reader::Pairs(step, pass, vector, zero));
  }
  static HWY_INLINE Floats MulAdd(Floats weights, Floats input, Floats sum) {
    const hn::Repartition<hwy::bfloat16_t, FloatTag> pairs;
    Floats unused = hn::Zero(kFloats);
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(pairs, weights),
                                         hn::BitCast(pairs, input), sum,
                                         unused);
  }
};

// The micro-kernel. It multiplies kRows input rows by the panel, with all the
// sums in registers, adds the bias, and writes tile[kRows][kPanelWidth].
template <typename Reader, typename Multiplier, int64_t kRows>
HWY_NOINLINE void MultiplyBlock(const PanelProduct& product,
                                const std::byte* const* rows,
                                Prefetcher prefetcher, float* tile) {
  constexpr bool kScaled = Reader::kScaled;
  constexpr int kPasses = Reader::kPairs * Multiplier::kPasses;
  constexpr int64_t kInputPair = Multiplier::kPasses * sizeof(float);
  const std::byte* inputs[kRows];
  std::copy_n(rows, kRows, inputs);
  const std::byte* step = product.weights.data;
  const int64_t end = product.weights.depth / 2 * kInputPair;
  const WeightFormat format = product.weights.format;
  const int64_t group = kScaled ? format.group / 2 * kInputPair : end;
  const int64_t scale_bytes = format.scale_size() * kPanelWidth;
  const int64_t zero_point_bytes = format.zero_points ? kPanelWidth : 0;

  static constexpr std::array<float, kPanelWidth> kNoBias = {};
  const float* bias = product.weights.bias;
  // The loop runs once for each quantisation group, or once in all for plain
  // weights. It scales the group's sums and adds them to `base`, which is the
  // bias at first and then the tile so far.
  const float* base = bias == nullptr ? kNoBias.data() : bias;
  for (int64_t offset = 0, base_stride = 0; offset < end;
       base = tile, base_stride = kPanelWidth) {
    const std::byte* scales = step;
    Ints zeros[kVectors] = {};
    if constexpr (kScaled) {
      step += scale_bytes;
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) {
        zeros[v] = format.zero_points
                       ? hn::PromoteTo(kInts, LoadBytes<uint8_t>(step, v))
                       : hn::Set(kInts, DefaultZeroPoint(format));
      }
      step += zero_point_bytes;
      prefetcher.Fetch(scale_bytes);
      prefetcher.Fetch(zero_point_bytes);
    }
    Floats sums[kRows][kVectors];
    HWY_UNROLL(32)
    for (size_t i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);

    for (const int64_t group_end = std::min(offset + group, end);
         offset < group_end;
         offset += Reader::kPairs * kInputPair, step += Reader::kStepBytes) {
      prefetcher.Fetch(Reader::kStepBytes);
      HWY_UNROLL(8)
      for (int pass = 0; pass < kPasses; ++pass) {
        Floats weights[kVectors];
        HWY_UNROLL(4)
        for (size_t v = 0; v < kVectors; ++v)
          weights[v] =
              Multiplier::template Weights<Reader>(step, pass, v, zeros[v]);
        HWY_UNROLL(16)
        for (int64_t row = 0; row < kRows; ++row) {
          float value;
          std::memcpy(&value, inputs[row] + offset + pass * sizeof(float),
                      sizeof(float));
          const Floats input = Splat(value);
          HWY_UNROLL(4)
          for (size_t v = 0; v < kVectors; ++v)
            sums[row][v] = Multiplier::MulAdd(weights[v], input, sums[row][v]);
        }
      }
    }

    HWY_UNROLL(4)
    for (size_t v = 0; v < kVectors; ++v) {
      Floats scale = Splat(1);
      if constexpr (kScaled) {
        scale = GroupScales(format.scale, scales, v);
        if (format.row_scale)
          scale = hn::Mul(scale, hn::LoadU(kFloats, product.weights.row_scales +
                                                        v * kLanes));
      }
      HWY_UNROLL(16)
      for (int64_t row = 0; row < kRows; ++row) {
        const Floats partial =
            hn::LoadU(kFloats, base + row * base_stride + v * kLanes);
        hn::Store(hn::MulAdd(sums[row][v], scale, partial), kFloats,
                  tile + row * kPanelWidth + v * kLanes);
      }
    }
  }
}

// Element i is the micro-kernel for i + 1 rows.
using BlockFunctions =
    std::array<decltype(&MultiplyBlock<Bf16Reader, F32Multiplier, 1>),
               kBlockRows>;

template <typename Reader, typename Multiplier>
constexpr BlockFunctions kBlockFunctions =
    []<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return BlockFunctions{MultiplyBlock<Reader, Multiplier, kIndex + 1>...};
    }(std::make_index_sequence<kBlockRows>());

template <typename Reader>
const BlockFunctions& PairFunctions(DType operand) {
  if constexpr (kNativeBf16) {
    if (operand == DType::kBf16) return kBlockFunctions<Reader, Bf16Multiplier>;
  }
  return kBlockFunctions<Reader, F32Multiplier>;
}

void RunMicroKernel(const PanelProduct& product, const std::byte* const* rows,
                    int64_t count, Prefetcher prefetcher, float* tile) {
  const auto run = [&](const BlockFunctions& functions) {
    functions[count - 1](product, rows, prefetcher, tile);
  };
  const Panel& weights = product.weights;
  switch (weights.format.code) {
    case Code::kF32:
      return run(kBlockFunctions<PlainReader<float>, F32Multiplier>);
    case Code::kF16:
      return run(kBlockFunctions<PlainReader<hwy::float16_t>, F32Multiplier>);
    case Code::kBf16:
      return run(PairFunctions<Bf16Reader>(product.operand));
    case Code::kFp8:
      return run(PairFunctions<Fp8Reader>(product.operand));
    case Code::kFp4:
      return run(PairFunctions<Fp4Reader>(product.operand));
    case Code::kInt4:
      return run(PairFunctions<Int4Reader>(product.operand));
    case Code::kInt8:
      return run(PairFunctions<Int8Reader>(product.operand));
    case Code::kQ4:
      return MultiplyIntegers<Code::kQ4>(weights, rows, count, prefetcher,
                                         tile);
    case Code::kQ5:
      return MultiplyIntegers<Code::kQ5>(weights, rows, count, prefetcher,
                                         tile);
    case Code::kQ8:
      return MultiplyIntegers<Code::kQ8>(weights, rows, count, prefetcher,
                                         tile);
  }
}

// Splits the rows into blocks of nearly equal size, and runs the micro-kernel
// on each. `prologue(i)` runs before row i's block, and `epilogue(i, values)`
// receives the row's [kPanelWidth] results.
template <typename Prologue, typename Epilogue>
HWY_INLINE void Multiply(const PanelProduct& product, const Prologue& prologue,
                         const Epilogue& epilogue) {
  const int64_t rows = std::ssize(product.rows);
  const int64_t blocks = CeilDiv(
      rows, product.weights.format.rounds_activations() ? kIntegerBlockRows
                                                        : kBlockRows);
  // Each block prefetches an equal part of the next panel, so that memory stays
  // busy while later blocks read this panel from cache.
  Prefetcher prefetcher = {reinterpret_cast<uintptr_t>(product.next_panel),
                           CeilDiv(64, blocks)};
  const int64_t fetched_per_block = product.weights.bytes / blocks;
  HWY_ALIGN float tile[std::max(kBlockRows, kIntegerBlockRows) * kPanelWidth];
  for (int64_t block = 0, first = 0; block < blocks; ++block) {
    const int64_t count = CeilDiv(rows - first, blocks - block);
    for (int64_t i = 0; i < count; ++i) prologue(first + i);
    RunMicroKernel(product, &product.rows[first], count, prefetcher, tile);
    for (int64_t i = 0; i < count; ++i)
      epilogue(first + i, tile + i * kPanelWidth);
    prefetcher.address += fetched_per_block;
    first += count;
  }
}

void Project(const PanelProduct& product, float* out, int64_t stride) {
  Multiply(
      product, [](int64_t) {},
      [&](int64_t row, const float* values) {
        std::memcpy(out + row * stride + product.panel * kPanelWidth, values,
                    kPanelWidth * sizeof(float));
      });
}

void ActivatePanel(const PanelProduct& product, const ExpertShape& shape,
                   const Slot* slots, std::byte* const* out) {
  const int64_t units = shape.gated ? kPanelWidth / 2 : kPanelWidth;
  Multiply(
      product, [](int64_t) {},
      [&](int64_t row, const float* values) HWY_ATTR {
        // An expert that weights its input has no bias, so scaling the product
        // is the same as scaling the input.
        const Floats scale = Splat(shape.weighs_input ? slots[row].weight : 1);
        for (int64_t unit = 0; unit < units; unit += kLanes) {
          const Floats first = hn::Mul(scale, hn::Load(kFloats, values + unit));
          const Floats intermediate =
              shape.gated ? ActivateGatedLanes(
                                shape.activation, shape.limit, first,
                                hn::Mul(scale, hn::Load(kFloats,
                                                        values + units + unit)))
                          : ActivateLanes(shape.activation, first);
          std::byte* target = out[row] + (product.panel * units + unit) *
                                             ByteSize(product.operand);
          if (kNativeBf16 && product.operand == DType::kBf16) {
            StoreFloats<hwy::bfloat16_t>(intermediate, target);
          } else {
            StoreFloats<float>(intermediate, target);
          }
        }
      });
}

void Accumulate(const PanelProduct& product, DType dtype, int64_t columns,
                const RowAccumulator* accumulators) {
  const int64_t first = product.panel * kPanelWidth;
  WithStoredType(dtype, [&]<typename Stored>(Stored) HWY_ATTR {
    Multiply(
        product,
        [&](int64_t row) {
          const RowAccumulator& accumulator = accumulators[row];
          for (int64_t lane = first; lane < first + kPanelWidth; lane += 16) {
            __builtin_prefetch(accumulator.source + lane, 0, 2);
            __builtin_prefetch(accumulator.destination +
                                   lane * (accumulator.is_last ? sizeof(Stored)
                                                               : sizeof(float)),
                               1, 2);
          }
        },
        [&](int64_t row, const float* values) HWY_ATTR {
          const RowAccumulator accumulator = accumulators[row];
          HWY_UNROLL(4)
          for (size_t v = 0; v < kVectors; ++v) {
            const int64_t column = first + v * kLanes;
            const Floats total =
                hn::MulAdd(Splat(accumulator.weight),
                           hn::Load(kFloats, values + v * kLanes),
                           hn::Load(kFloats, accumulator.source + column));
            if (!accumulator.is_last) {
              StoreFloats<float>(
                  total, accumulator.destination + column * sizeof(float));
            } else if (column < columns) {
              StoreFloats<Stored>(
                  total, accumulator.destination + column * sizeof(Stored),
                  std::min<size_t>(kLanes, columns - column));
            }
          }
        });
  });
}

PanelKernels TargetKernels() {
  return {hwy::TargetName(HWY_TARGET),
          kPanelWidth,
          kNativeBf16,
          Project,
          ActivatePanel,
          Accumulate};
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {

HWY_EXPORT(TargetKernels);

PanelKernels PanelKernels::Best() {
  return HWY_DYNAMIC_DISPATCH(TargetKernels)();
}

}  // namespace moegate
#endif  // HWY_ONCE

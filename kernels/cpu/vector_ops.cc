#include "kernels/cpu/vector_ops.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_ops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {
namespace {

template <bool kAdd>
void WidenInto(DType dtype, const std::byte* in, std::span<float> out) {
  WithStoredType(dtype, [&]<typename Stored>(Stored) HWY_ATTR {
    ForEachVector(out.size(), [&](size_t first, size_t lanes) HWY_ATTR {
      Floats values = LoadFloats<Stored>(in + first * sizeof(Stored), lanes);
      if constexpr (kAdd)
        values = hn::Add(LoadFloats<float>(&out[first], lanes), values);
      StoreFloats<float>(values, &out[first], lanes);
    });
  });
}

void WidenRow(DType dtype, const std::byte* in, std::span<float> out) {
  WidenInto<false>(dtype, in, out);
}

void AddRow(DType dtype, const std::byte* in, std::span<float> sum) {
  WidenInto<true>(dtype, in, sum);
}

void NarrowRow(std::span<const float> in, DType dtype, std::byte* out) {
  WithStoredType(dtype, [&]<typename Stored>(Stored) HWY_ATTR {
    ForEachVector(in.size(), [&](size_t first, size_t lanes) HWY_ATTR {
      StoreFloats<Stored>(LoadFloats<float>(&in[first], lanes),
                          out + first * sizeof(Stored), lanes);
    });
  });
}

// A value is NaN or infinite when every bit of its exponent is set.
template <typename Bits>
bool NoFullExponent(const std::byte* values, size_t count, Bits exponent) {
  const hn::ScalableTag<Bits> tag;
  const auto* bits = reinterpret_cast<const Bits*>(values);
  const auto mask = hn::Set(tag, exponent);
  auto largest = hn::Zero(tag);
  size_t first = 0;
  for (; first + hn::Lanes(tag) <= count; first += hn::Lanes(tag)) {
    largest = hn::Max(largest, hn::And(hn::LoadU(tag, bits + first), mask));
  }
  largest = hn::Max(largest,
                    hn::And(hn::LoadN(tag, bits + first, count - first), mask));
  return hn::AllFalse(tag, hn::Eq(largest, mask));
}

bool RowIsFinite(DType dtype, const std::byte* values, int64_t count) {
  if (dtype == DType::kF32)
    return NoFullExponent<int32_t>(values, count, 0x7f800000);
  return NoFullExponent<int16_t>(values, count,
                                 dtype == DType::kF16 ? 0x7c00 : 0x7f80);
}

void Transpose(const std::byte* from, int64_t from_stride, int64_t rows,
               int64_t columns, std::byte* to, int64_t to_stride) {
  constexpr int64_t kSide = kLanes;
  const hn::Repartition<uint8_t, FloatTag> bytes;
  for (int64_t column = 0; column < columns; column += kSide) {
    for (int64_t row = 0; row < rows; row += kSide) {
      const int64_t height = std::min(kSide, rows - row);
      const int64_t width = std::min(kSide, columns - column);
      Floats square[kSide];
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kSide; ++i) {
        // Words are loaded as bytes, since a row need not start at a multiple
        // of four.
        const auto* words = reinterpret_cast<const uint8_t*>(
            from + (row + std::min(i, height - 1)) * from_stride + column * 4);
        square[i] = hn::BitCast(
            kFloats, width == kSide ? hn::LoadU(bytes, words)
                                    : hn::LoadN(bytes, words, 4 * width));
      }
      // Each round interleaves the first half of the rows with the second,
      // which moves one bit of the row index into the column index. After
      // log2(kSide) rounds the square is transposed.
      HWY_UNROLL(4)
      for (int64_t moved = 1; moved < kSide; moved *= 2) {
        Floats zipped[kSide];
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kSide / 2; ++i) {
          zipped[2 * i] = hn::InterleaveWholeLower(kFloats, square[i],
                                                   square[i + kSide / 2]);
          zipped[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, square[i],
                                                       square[i + kSide / 2]);
        }
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kSide; ++i) square[i] = zipped[i];
      }
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kSide; ++i) {
        if (i < width)
          StoreFloats<float>(square[i], to + (column + i) * to_stride + row * 4,
                             height);
      }
    }
  }
}

void DotRows(DType dtype, const std::byte* matrix, std::span<const float> x,
             std::span<float> out) {
  constexpr size_t kSums = 4;
  constexpr size_t kPrefetchDistance = 4096;
  WithStoredType(dtype, [&]<typename Stored>(Stored) HWY_ATTR {
    const size_t whole = x.size() / (kSums * kLanes) * (kSums * kLanes);
    for (float& result : out) {
      const auto add = [&](size_t at, size_t lanes, Floats& sum) HWY_ATTR {
        sum =
            hn::MulAdd(LoadFloats<Stored>(matrix + at * sizeof(Stored), lanes),
                       LoadFloats<float>(&x[at], lanes), sum);
      };
      Floats sums[kSums] = {};
      for (size_t at = 0; at < whole; at += kSums * kLanes) {
        HWY_UNROLL(4)
        for (size_t i = 0; i < kSums; ++i) {
          if (i * kLanes * sizeof(Stored) % 64 == 0)
            __builtin_prefetch(
                matrix + (at + i * kLanes) * sizeof(Stored) + kPrefetchDistance,
                0, 2);
          add(at + i * kLanes, kLanes, sums[i]);
        }
      }
      ForEachVector(x.size() - whole, [&](size_t first, size_t lanes) HWY_ATTR {
        add(whole + first, lanes, sums[0]);
      });
      result = hn::ReduceSum(kFloats, hn::Add(hn::Add(sums[0], sums[1]),
                                              hn::Add(sums[2], sums[3])));
      matrix += x.size() * sizeof(Stored);
    }
  });
}

int32_t NextLargestOfRow(std::span<const float> values, int32_t previous) {
  const hn::RebindToSigned<FloatTag> tag;
  const Floats minus_infinity = hn::Neg(hn::Inf(kFloats));
  const Floats ceiling =
      previous < 0 ? hn::Inf(kFloats) : Splat(values[previous]);
  const auto after = hn::Set(tag, previous);
  Floats best = minus_infinity;
  auto best_at = hn::Set(tag, -1);
  auto at = hn::Iota(tag, 0);
  ForEachVector(values.size(), [&](size_t first, size_t lanes) HWY_ATTR {
    const Floats value = lanes == kLanes ? hn::LoadU(kFloats, &values[first])
                                         : hn::LoadNOr(minus_infinity, kFloats,
                                                       &values[first], lanes);
    const auto is_candidate =
        hn::Or(hn::Lt(value, ceiling),
               hn::And(hn::Eq(value, ceiling),
                       hn::RebindMask(kFloats, hn::Gt(at, after))));
    const Floats candidate =
        hn::IfThenElse(is_candidate, value, minus_infinity);
    best_at = hn::IfThenElse(hn::RebindMask(tag, hn::Gt(candidate, best)), at,
                             best_at);
    best = hn::Max(best, candidate);
    at = hn::Add(at, hn::Set(tag, kLanes));
  });
  const auto is_best = hn::Eq(best, hn::MaxOfLanes(kFloats, best));
  return hn::ReduceMin(
      tag, hn::IfThenElse(hn::RebindMask(tag, is_best), best_at, at));
}

void SoftmaxRow(std::span<float> values) {
  Floats largest = Splat(values[0]);
  ForEachVector(values.size(), [&](size_t first, size_t lanes) HWY_ATTR {
    largest =
        hn::Max(largest, hn::LoadNOr(largest, kFloats, &values[first], lanes));
  });
  largest = hn::MaxOfLanes(kFloats, largest);
  Floats sum = hn::Zero(kFloats);
  ForEachVector(values.size(), [&](size_t first, size_t lanes) HWY_ATTR {
    const Floats power = ExpOfNegative(
        hn::Sub(LoadFloats<float>(&values[first], lanes), largest));
    sum = hn::Add(sum, hn::IfThenElseZero(hn::FirstN(kFloats, lanes), power));
    StoreFloats<float>(power, &values[first], lanes);
  });
  sum = hn::SumOfLanes(kFloats, sum);
  ForEachVector(values.size(), [&](size_t first, size_t lanes) HWY_ATTR {
    StoreFloats<float>(hn::Div(LoadFloats<float>(&values[first], lanes), sum),
                       &values[first], lanes);
  });
}

void SigmoidRow(std::span<float> values) {
  ForEachVector(values.size(), [&](size_t first, size_t lanes) HWY_ATTR {
    StoreFloats<float>(SigmoidLanes(LoadFloats<float>(&values[first], lanes)),
                       &values[first], lanes);
  });
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {

HWY_EXPORT(WidenRow);
HWY_EXPORT(AddRow);
HWY_EXPORT(NarrowRow);
HWY_EXPORT(RowIsFinite);
HWY_EXPORT(NextLargestOfRow);
HWY_EXPORT(Transpose);
HWY_EXPORT(DotRows);
HWY_EXPORT(SoftmaxRow);
HWY_EXPORT(SigmoidRow);

void Widen(DType dtype, const std::byte* in, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(WidenRow)(dtype, in, out);
}

void AddWidened(DType dtype, const std::byte* in, std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(AddRow)(dtype, in, sum);
}

void Narrow(std::span<const float> in, DType dtype, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(NarrowRow)(in, dtype, out);
}

bool AllFinite(DType dtype, const std::byte* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(RowIsFinite)(dtype, values, count);
}

void TransposeWords(const std::byte* from, int64_t from_stride, int64_t rows,
                    int64_t columns, std::byte* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(Transpose)(from, from_stride, rows, columns, to,
                                  to_stride);
}

void MultiplyByVector(DType dtype, const std::byte* matrix,
                      std::span<const float> x, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(DotRows)(dtype, matrix, x, out);
}

int32_t NextLargest(std::span<const float> values, int32_t previous) {
  return HWY_DYNAMIC_DISPATCH(NextLargestOfRow)(values, previous);
}

void Sigmoid(std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(SigmoidRow)(values);
}

void Softmax(std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(SoftmaxRow)(values);
}

}  // namespace moegate
#endif  // HWY_ONCE

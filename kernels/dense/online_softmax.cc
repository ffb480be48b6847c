#include "kernels/dense/online_softmax.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense/online_softmax.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {
namespace {

float AddVisible(OnlineSoftmax& softmax, const float* scores, int64_t first,
                 int64_t end, float scale, DType dtype, std::byte* weights) {
  constexpr int64_t kStep = kLanes;
  // A key keeps its lane whatever the range, so the sums do not depend on how a
  // prompt was cut into chunks.
  const auto for_each_vector = [&](const auto& step) HWY_ATTR {
    for (int64_t at = first / kStep * kStep; at < end; at += kStep) {
      if (at >= first && at + kStep <= end) {
        step(at, hn::SetMask(kFloats, true));
      } else {
        step(at,
             hn::AndNot(hn::FirstN(kFloats, std::max<int64_t>(first - at, 0)),
                        hn::FirstN(kFloats, std::min(end - at, kStep))));
      }
    }
  };
  Floats best = Splat(-INFINITY);
  for_each_vector([&](int64_t at, auto visible) HWY_ATTR {
    best = hn::MaskedMaxOr(best, visible, best, LoadFloats<float>(scores + at));
  });
  const float largest =
      std::max(softmax.largest, scale * hn::ReduceMax(kFloats, best));
  Floats total = hn::Zero(kFloats);
  WithStoredType(dtype, [&]<typename Stored>(Stored) HWY_ATTR {
    for_each_vector([&](int64_t at, auto visible) HWY_ATTR {
      const Floats weight = hn::IfThenElseZero(
          visible, ExpOfNegative(hn::MulSub(LoadFloats<float>(scores + at),
                                            Splat(scale), Splat(largest))));
      total = hn::Add(total, weight);
      StoreFloats<Stored>(weight, weights + at * sizeof(Stored));
    });
  });
  const float factor =
      largest == softmax.largest ? 1 : std::exp(softmax.largest - largest);
  softmax = {largest, softmax.total * factor + hn::ReduceSum(kFloats, total)};
  return factor;
}

void ScaleAndAddRow(std::span<float> sum, float factor, const float* more) {
  ForEachVector(sum.size(), [&](size_t first, size_t lanes) HWY_ATTR {
    StoreFloats<float>(
        hn::MulAdd(LoadFloats<float>(&sum[first], lanes), Splat(factor),
                   LoadFloats<float>(more + first, lanes)),
        &sum[first], lanes);
  });
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {

HWY_EXPORT(AddVisible);
HWY_EXPORT(ScaleAndAddRow);

float OnlineSoftmax::AddBlock(const float* scores, int64_t first, int64_t end,
                              int64_t count, float scale, DType dtype,
                              std::byte* weights) {
  if (first > 0 || end < count)
    std::memset(weights, 0, count * ByteSize(dtype));
  if (first >= end) return 1;
  return HWY_DYNAMIC_DISPATCH(AddVisible)(*this, scores, first, end, scale,
                                          dtype, weights);
}

void ScaleAndAdd(std::span<float> sum, float factor, const float* more) {
  HWY_DYNAMIC_DISPATCH(ScaleAndAddRow)(sum, factor, more);
}

}  // namespace moegate
#endif  // HWY_ONCE

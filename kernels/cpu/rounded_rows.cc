#include "kernels/cpu/rounded_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rounded_rows.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {
namespace {

// `count` is at most a block's size.
template <typename Stored>
HWY_INLINE void RoundBlock(const std::byte* in, size_t count, std::byte* out) {
  constexpr size_t kParts = kQuantizeGroup / kLanes;
  const hn::RebindToSigned<FloatTag> ints;
  const hn::Rebind<int8_t, FloatTag> bytes;
  Floats values[kParts];
  // As integers, magnitudes keep their order, and NaN is above all of them.
  auto largest = hn::Zero(ints);
  HWY_UNROLL(8)
  for (size_t part = 0; part < kParts; ++part) {
    const size_t first = std::min(part * kLanes, count);
    values[part] = LoadFloats<Stored>(in + first * sizeof(Stored),
                                      std::min(kLanes, count - first));
    largest = hn::Max(largest, hn::BitCast(ints, hn::Abs(values[part])));
  }
  // The floor keeps the factor finite.
  const Floats bound = hn::BitCast(
      kFloats,
      hn::Max(hn::MaxOfLanes(ints, largest), hn::BitCast(ints, Splat(1e-35F))));
  const Floats factor = hn::Div(Splat(127), bound);
  auto sum = hn::Zero(ints);
  HWY_UNROLL(8)
  for (size_t part = 0; part < kParts; ++part) {
    const auto rounded = hn::NearestInt(hn::Mul(values[part], factor));
    sum = hn::Sub(sum, rounded);
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes,
               reinterpret_cast<int8_t*>(out) + part * kLanes);
  }
  const float size = hn::GetLane(bound);
  const float scale = std::isfinite(size) ? size * (1.0F / 127) : NAN;
  const int32_t negated_sum = hn::ReduceSum(ints, sum);
  std::memcpy(out + offsetof(RoundedBlock, scale), &scale, 4);
  std::memcpy(out + offsetof(RoundedBlock, negated_sum), &negated_sum, 4);
}

void RoundValues(DType dtype, const std::byte* in, int64_t count,
                 std::byte* out) {
  WithStoredType(dtype, [&]<typename Stored>(Stored) HWY_ATTR {
    for (; count >= kQuantizeGroup; count -= kQuantizeGroup) {
      RoundBlock<Stored>(in, kQuantizeGroup, out);
      in += kQuantizeGroup * sizeof(Stored);
      out += sizeof(RoundedBlock);
    }
    if (count > 0) RoundBlock<Stored>(in, count, out);
  });
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {

HWY_EXPORT(RoundValues);

void RoundRow(DType dtype, const std::byte* in, int64_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(RoundValues)(dtype, in, count, out);
}

}  // namespace moegate
#endif  // HWY_ONCE

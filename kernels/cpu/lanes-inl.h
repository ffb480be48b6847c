// SIMD loads, stores and activation functions on vectors of f32. Highway
// includes this file once for each instruction set, so its include guard
// toggles.
#if defined(MOEGATE_KERNELS_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOEGATE_KERNELS_CPU_LANES_INL_H_
#undef MOEGATE_KERNELS_CPU_LANES_INL_H_
#else
#define MOEGATE_KERNELS_CPU_LANES_INL_H_
#endif

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "kernels/activation.h"
#include "kernels/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
// The floats in a vector. MaxLanes is exact here, because we compile only for
// instruction sets whose vectors have a fixed size.
inline constexpr size_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }

// Calls `body` with a value of the C++ type that stores `dtype`.
template <typename Body>
HWY_INLINE void WithStoredType(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kF32:
      return body(float{});
    case DType::kF16:
      return body(hwy::float16_t{});
    case DType::kBf16:
      return body(hwy::bfloat16_t{});
  }
}

// Calls `step(first, lanes)` on each vector of a row; only the last may be
// partial.
template <typename Step>
HWY_INLINE void ForEachVector(size_t count, const Step& step) {
  size_t first = 0;
  for (; first + kLanes <= count; first += kLanes) step(first, kLanes);
  if (first < count) step(first, count - first);
}

// Loads only the first `lanes` values, and sets the rest to zero.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadLanes(Tag tag, const void* from, size_t lanes) {
  const auto* values = static_cast<const hn::TFromD<Tag>*>(from);
  return lanes == kLanes ? hn::LoadU(tag, values)
                         : hn::LoadN(tag, values, lanes);
}

template <typename Tag>
HWY_INLINE void StoreLanes(hn::Vec<Tag> vector, Tag tag, void* to,
                           size_t lanes) {
  auto* values = static_cast<hn::TFromD<Tag>*>(to);
  lanes == kLanes ? hn::StoreU(vector, tag, values)
                  : hn::StoreN(vector, tag, values, lanes);
}

// Loads `lanes` values of type Stored, and converts them to f32.
template <typename Stored>
HWY_INLINE Floats LoadFloats(const void* from, size_t lanes = kLanes) {
  if constexpr (std::is_same_v<Stored, float>) {
    return LoadLanes(kFloats, from, lanes);
  } else {
    const auto bits = LoadLanes(hn::Rebind<uint16_t, FloatTag>(), from, lanes);
    return hn::PromoteTo(kFloats,
                         hn::BitCast(hn::Rebind<Stored, FloatTag>(), bits));
  }
}

// Converts to Stored, and stores the first `lanes` values.
template <typename Stored>
HWY_INLINE void StoreFloats(Floats values, void* to, size_t lanes = kLanes) {
  if constexpr (std::is_same_v<Stored, float>) {
    StoreLanes(values, kFloats, to, lanes);
  } else {
    const hn::Rebind<uint16_t, FloatTag> bits;
    StoreLanes(
        hn::BitCast(bits, hn::DemoteTo(hn::Rebind<Stored, FloatTag>(), values)),
        bits, to, lanes);
  }
}

// Returns exp(x) for any x <= 0. The clamp keeps x where hn::Exp is valid.
HWY_INLINE Floats ExpOfNegative(Floats x) {
  return hn::Exp(kFloats, hn::Max(x, Splat(-105)));
}

HWY_INLINE Floats SigmoidLanes(Floats x) {
  const Floats power = ExpOfNegative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::IsNegative(x), power, Splat(1)),
                 hn::Add(Splat(1), power));
}

// The standard normal CDF, computed from erfc(z) = t exp(P(t) - z^2) with t = 1
// / (1 + z / 2). The polynomial P has an error of 3e-7 on 0 <= z <= 10.5, so
// the lower tail keeps its relative precision.
HWY_INLINE Floats NormalCdf(Floats x) {
  constexpr std::array kFit = {0.0748425626F, -0.536695662F, 1.43685061F,
                               -1.73819915F,  0.822379349F,  -0.223433369F,
                               0.436055904F,  0.993416803F,  -1.26521723F};
  const Floats z = hn::Mul(hn::Abs(x), Splat(0.70710678F));
  const Floats t = hn::Div(Splat(1), hn::MulAdd(z, Splat(0.5F), Splat(1)));
  Floats fit = hn::Zero(kFloats);
  for (const float coefficient : kFit)
    fit = hn::MulAdd(fit, t, Splat(coefficient));
  const Floats tail =
      hn::Mul(hn::Mul(Splat(0.5F), t), ExpOfNegative(hn::NegMulAdd(z, z, fit)));
  return hn::IfThenElse(hn::IsNegative(x), tail, hn::Sub(Splat(1), tail));
}

// The SIMD form of moegate::Activate. It propagates NaN.
HWY_INLINE Floats ActivateLanes(Activation activation, Floats x) {
  switch (activation) {
    case Activation::kRelu:
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x);
    case Activation::kGelu:
      return hn::Mul(x, NormalCdf(x));
    case Activation::kGeluTanh: {
      const Floats slope = hn::MulAdd(
          hn::Mul(x, x), Splat(1.5957691F * 0.044715F), Splat(1.5957691F));
      return hn::Mul(x, SigmoidLanes(hn::Mul(x, slope)));
    }
    case Activation::kSilu:
      return hn::Mul(x, SigmoidLanes(x));
    case Activation::kClampedSwiglu:
      return hn::Mul(x, SigmoidLanes(hn::Mul(x, Splat(1.702F))));
  }
  return x;
}

// The SIMD form of moegate::ActivateGated. It clamps with comparisons, because
// Min and Max would not propagate NaN.
HWY_INLINE Floats ActivateGatedLanes(Activation activation, float limit,
                                     Floats gate, Floats up) {
  if (activation == Activation::kClampedSwiglu) {
    const Floats bound = Splat(limit);
    gate = hn::IfThenElse(hn::Gt(gate, bound), bound, gate);
    up = hn::Add(hn::IfThenElse(hn::Gt(hn::Abs(up), bound),
                                hn::CopySignToAbs(bound, up), up),
                 Splat(1));
  }
  return hn::Mul(ActivateLanes(activation, gate), up);
}

}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // MOEGATE_KERNELS_CPU_LANES_INL_H_

#ifndef MOEGATE_KERNELS_CUDA_DEVICE_VALUES_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_VALUES_H_

// Conversions between f32, the storage types, and bf16 terms (see layout.h).

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "kernels/dtype.h"
#include "kernels/host_device.h"

namespace moegate {

// Values that are loaded or stored with a single instruction.
template <typename T, int kSize>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Vector {
  MOEGATE_DEVICE T& operator[](int index) { return values[index]; }
  MOEGATE_DEVICE const T& operator[](int index) const { return values[index]; }

  T values[kSize];
};

// The unit of cp.async and of ldmatrix: 16 bytes.
using Chunk = Vector<uint32_t, 4>;

// One thread's part of a tensor-core fragment of 16 x 8 sums. Values 0 and 1
// are columns 2 * (lane % 4) and the next, on line lane / 4. Values 2 and 3 are
// the same columns on the line 8 below it.
using Sums = Vector<float, 4>;

// Reads the low 16 bits as a bf16.
MOEGATE_DEVICE float Bf16Value(uint32_t bits) {
  return std::bit_cast<float>(bits << 16);
}

// Reads the low 16 bits as an f16.
MOEGATE_DEVICE float F16Value(uint32_t bits) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
}

MOEGATE_DEVICE uint16_t RoundToBf16(float value) {
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

// Removes the leading term from `rest`, and returns it. It truncates, because
// rounding up could turn the largest finite values into infinity.
MOEGATE_DEVICE uint32_t TakeTerm(float& rest) {
  const uint32_t term = std::bit_cast<uint32_t>(rest) >> 16;
  rest -= Bf16Value(term);
  return term;
}

// Returns term number `term` of `value`. The last of the terms is rounded.
MOEGATE_DEVICE uint16_t TermOf(float value, int term, int terms) {
  if (terms == 1) return RoundToBf16(value);
  MOEGATE_DO_NOT_UNROLL
  for (int i = 0; i < term; ++i) TakeTerm(value);
  return term + 1 == terms ? RoundToBf16(value) : TakeTerm(value);
}

MOEGATE_DEVICE float LoadValue(DType dtype, const std::byte* values,
                               int64_t index) {
  if (dtype == DType::kF32)
    return reinterpret_cast<const float*>(values)[index];
  const uint16_t bits = reinterpret_cast<const uint16_t*>(values)[index];
  return dtype == DType::kF16 ? F16Value(bits) : Bf16Value(bits);
}

// `dtype` is f16 or bf16.
MOEGATE_DEVICE uint16_t RoundTo(DType dtype, float value) {
  return dtype == DType::kF16 ? __half_as_ushort(__float2half_rn(value))
                              : RoundToBf16(value);
}

MOEGATE_DEVICE void StoreValue(float value, DType dtype, std::byte* values,
                               int64_t index) {
  if (dtype == DType::kF32) {
    reinterpret_cast<float*>(values)[index] = value;
  } else {
    reinterpret_cast<uint16_t*>(values)[index] = RoundTo(dtype, value);
  }
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_VALUES_H_

#ifndef MOEGATE_BASE_ARITHMETIC_H_
#define MOEGATE_BASE_ARITHMETIC_H_

#include <cstdint>
#include <optional>
#include <span>

namespace moegate {

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// SplitMix64: its stream is Mix(state += kMixStep), so any position can be had
// directly.
inline constexpr uint64_t kMixStep = 0x9e3779b97f4a7c15;
constexpr uint64_t Mix(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// `scale` times every factor. Empty if a factor is negative, or if the product
// of those that are not zero overflows: so every partial product is safe too.
inline std::optional<int64_t> CheckedProduct(std::span<const int64_t> factors,
                                             int64_t scale = 1) {
  bool zero = false;
  for (const int64_t factor : factors) {
    if (factor == 0) {
      zero = true;
    } else if (factor < 0 || __builtin_mul_overflow(scale, factor, &scale)) {
      return std::nullopt;
    }
  }
  return zero ? 0 : scale;
}

}  // namespace moegate

#endif  // MOEGATE_BASE_ARITHMETIC_H_

#ifndef MOEGATE_KERNELS_DTYPE_H_
#define MOEGATE_KERNELS_DTYPE_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/host_device.h"

namespace moegate {

// The floating-point types of activations and of unquantised weights.
enum class DType : uint8_t { kF32, kF16, kBf16 };
inline constexpr std::array kDTypes = {DType::kF32, DType::kF16, DType::kBf16};

MOEGATE_HOST_DEVICE constexpr int64_t ByteSize(DType dtype) {
  return dtype == DType::kF32 ? 4 : 2;
}

constexpr std::string_view Name(DType dtype) {
  if (dtype == DType::kF32) return "f32";
  return dtype == DType::kF16 ? "f16" : "bf16";
}

// The largest relative L2 error that a row may have against the f64 reference,
// for a request of `dtype`.
constexpr double Tolerance(DType dtype) {
  if (dtype == DType::kF32) return 1e-4;
  return dtype == DType::kF16 ? 2e-3 : 1e-2;
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DTYPE_H_

#ifndef MOEGATE_KERNELS_DENSE_UNPACKED_LINEAR_H_
#define MOEGATE_KERNELS_DENSE_UNPACKED_LINEAR_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/thread_pool.h"
#include "kernels/dtype.h"

namespace moegate {

// A linear layer whose weights belong to someone else, such as a torch module,
// and stay in row-major order. Every array is of `dtype`.
struct UnpackedLinear {
  // y = W x + bias, where x is [rows, inputs] and y is [rows, outputs].  Sums
  // are in f32.
  void Apply(const std::byte* x, int64_t rows, std::byte* y,
             ThreadPool& pool) const;

  DType dtype = DType::kF32;
  const std::byte* weights = nullptr;  // [outputs, inputs]
  const std::byte* bias = nullptr;     // [outputs], or null
  int64_t outputs = 0;
  int64_t inputs = 0;

 private:
  void ApplyByDots(const std::byte* x, int64_t rows, std::byte* y,
                   ThreadPool& pool) const;
  // Packs each panel just before its product.
  void ApplyByPanels(const std::byte* x, int64_t rows, std::byte* y,
                     ThreadPool& pool) const;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DENSE_UNPACKED_LINEAR_H_

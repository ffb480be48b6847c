#ifndef MOEGATE_KERNELS_CPU_VECTOR_OPS_H_
#define MOEGATE_KERNELS_CPU_VECTOR_OPS_H_

// SIMD operations on rows of values, using the best instruction set of this
// CPU. The result of an elementwise operation never depends on the element's
// position or on the row's length.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace moegate {

// Converts out.size() values of `dtype` to f32.
void Widen(DType dtype, const std::byte* in, std::span<float> out);
// Converts sum.size() values of `dtype` to f32, and adds them to `sum`.
void AddWidened(DType dtype, const std::byte* in, std::span<float> sum);

// Converts f32 values to `dtype`, rounding to nearest. A value that is too
// large becomes infinite.
void Narrow(std::span<const float> in, DType dtype, std::byte* out);

// Whether none of the `count` values is NaN or infinite.
bool AllFinite(DType dtype, const std::byte* values, int64_t count);

// Transposes a [rows, columns] matrix of 32-bit words. Both strides are in
// bytes.
void TransposeWords(const std::byte* from, int64_t from_stride, int64_t rows,
                    int64_t columns, std::byte* to, int64_t to_stride);

// Sets out[i] to the dot product of `x` with row i of `matrix`, which is
// [out.size(), x.size()] of `dtype`. It prefetches the rows that follow.
void MultiplyByVector(DType dtype, const std::byte* matrix,
                      std::span<const float> x, std::span<float> out);

// Iterates over indices in descending order of value, with ties going to the
// lower index. Returns the index that follows `previous`, or the argmax if
// `previous` is -1. Returns -1 when only minus infinity is left. Calling it k
// times gives the top k.
int32_t NextLargest(std::span<const float> values, int32_t previous = -1);

// Both work in place. The values must be finite, except that Softmax allows
// some of them to be minus infinity.
void Softmax(std::span<float> values);
void Sigmoid(std::span<float> values);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_VECTOR_OPS_H_

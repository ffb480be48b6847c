#ifndef MOEGATE_KERNELS_CPU_VECTOR_OPS_H_
#define MOEGATE_KERNELS_CPU_VECTOR_OPS_H_

// Work on rows, on the best instruction set of this CPU. An elementwise result
// never depends on its position or on the row's length.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace moegate {

// out = in, and sum += in.
void Widen(DType dtype, const std::byte* in, std::span<float> out);
void AddWidened(DType dtype, const std::byte* in, std::span<float> sum);

// out = in, rounded to nearest. What is too large becomes infinite.
void Narrow(std::span<const float> in, DType dtype, std::byte* out);

bool AllFinite(DType dtype, const std::byte* values, int64_t count);

// to[column * to_stride + row * 4] = from[row * from_stride + column * 4], for
// words of 32 bits. Strides are in bytes.
void TransposeWords(const std::byte* from, int64_t from_stride, int64_t rows,
                    int64_t columns, std::byte* to, int64_t to_stride);

// The position that follows `previous` when values descend and, among equals,
// positions ascend; after -1 comes the largest. It is -1 if only minus infinity
// is left.
int32_t NextLargest(std::span<const float> values, int32_t previous = -1);

// In place. The values must be finite, but for Softmax some may be minus
// infinity.
void Softmax(std::span<float> values);
void Sigmoid(std::span<float> values);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_VECTOR_OPS_H_

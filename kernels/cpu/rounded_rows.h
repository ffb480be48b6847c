#ifndef MOEGATE_KERNELS_CPU_ROUNDED_ROWS_H_
#define MOEGATE_KERNELS_CPU_ROUNDED_ROWS_H_

// Activations rounded to 8 bits, for the integer dot products of --quantize.

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/dtype.h"
#include "kernels/weight_format.h"

namespace moegate {

// The values that meet one group of weights. Each is scale * values[i]. A row
// is rounded by itself, so a token does not depend on its batch mates.
struct RoundedBlock {
  std::array<int8_t, kQuantizeGroup> values;
  // NaN if any value was not finite.
  float scale;
  // The kernels multiply by unsigned codes, and correct for that with this.
  int32_t negated_sum;
};

// Writes the blocks of a row of `count` values, padded with zeros. If `dtype`
// is f32, `out` may be `in`.
void RoundRow(DType dtype, const std::byte* in, int64_t count, std::byte* out);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_ROUNDED_ROWS_H_

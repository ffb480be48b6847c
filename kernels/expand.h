#ifndef MOEGATE_KERNELS_EXPAND_H_
#define MOEGATE_KERNELS_EXPAND_H_

// Reads a matrix of any format as f32.

#include <cstddef>
#include <span>

#include "kernels/expert.h"

namespace moegate {

// Converts one row of out.size() weights.
void ExpandRow(WeightFormat format, const std::byte* row, std::span<float> out);

// Returns the same linear layer with plain f32 weights, and no input order. Its
// rows are converted as they are read.
MatrixSource ExpandToF32(MatrixSource source);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_EXPAND_H_

#ifndef MOEGATE_KERNELS_SYNTHETIC_H_
#define MOEGATE_KERNELS_SYNTHETIC_H_

// Seeded random weights and activations, for self-checks, demos and benchmarks.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/expert.h"

namespace moegate {

// Returns `count` values from a uniform distribution with a mean of zero and a
// standard deviation of `deviation`.
std::vector<std::byte> RandomValues(DType dtype, int64_t count, float deviation,
                                    uint64_t seed);

// Returns a matrix whose outputs have about the same variance as its inputs.
// Rows are generated as they are read, so the matrix is never held in memory.
MatrixSource RandomMatrix(WeightFormat format, int64_t rows, int64_t columns,
                          bool biased, uint64_t seed);

// Returns an expert made of such matrices. `biased` is ignored for a shape that
// cannot have biases.
ExpertSource RandomExpert(const ExpertShape& shape, bool biased, uint64_t seed);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_SYNTHETIC_H_

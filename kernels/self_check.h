#ifndef MOEGATE_KERNELS_SELF_CHECK_H_
#define MOEGATE_KERNELS_SELF_CHECK_H_

// Compares a backend with the f64 reference on random data. A GPU must pass
// this at start-up before it serves, and the tests use it for every backend.

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "kernels/reference.h"

namespace moegate {

// Describes a batch of random experts and rows. Each row uses a random subset
// of the experts.
struct CheckCase {
  ExpertShape shape;
  bool biased = true;
  // The type of the rows.
  DType request = DType::kF32;
  int experts = 3;
  int rows = 5;
  uint64_t seed = 0;
};

// Loads and runs the case. Fails with INTERNAL unless every row is within
// Tolerance(check.request) of the reference.
absl::Status CheckAgainstReference(Backend& backend, const CheckCase& check);

// Fails with INTERNAL unless `output`, which is row number `row` of a batch on
// experts of `shape`, is within Tolerance(request) of `expected`.
absl::Status CheckRow(const Backend& backend, const ExpertShape& shape,
                      DType request, int64_t row, const std::byte* output,
                      const ReferenceRow& expected);

// Checks a small batch, on experts of `shape` whose width is
// reduced to keep the check quick.
absl::Status SelfCheck(Backend& backend, ExpertShape shape, DType request);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_SELF_CHECK_H_

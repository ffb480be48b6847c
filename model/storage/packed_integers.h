#ifndef MOEGATE_MODEL_STORAGE_PACKED_INTEGERS_H_
#define MOEGATE_MODEL_STORAGE_PACKED_INTEGERS_H_

// Unpacks the matrices of kInt4 and kInt8 codes that compressed-tensors, AWQ
// and GPTQ store. Each is a Linear module of its own, and its tensors have the
// shapes that FindMatrix checks.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/storage/stored_matrix.h"

namespace moegate {

// Returns the unsigned zero point of each group, in each row of scales.
absl::StatusOr<std::vector<uint8_t>> ReadZeroPoints(const StoredMatrix& matrix);

// Returns the columns sorted by group, or nothing if they already are. It fails
// unless the group index gives every group its usual number of columns.
absl::StatusOr<std::vector<int32_t>> ReadColumnOrder(
    const StoredMatrix& matrix);

// Returns all the rows, in the matrix's format. `order` is what ReadColumnOrder
// returned.
absl::StatusOr<std::vector<std::byte>> UnpackIntegers(
    const StoredMatrix& matrix, std::span<const int32_t> order);

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_PACKED_INTEGERS_H_

#ifndef MOEGATE_MODEL_STORAGE_CONTAINERS_H_
#define MOEGATE_MODEL_STORAGE_CONTAINERS_H_

// Finds the tensors of one matrix, as each container names and shapes them.

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/families/quantization.h"
#include "model/storage/stored_matrix.h"
#include "model/storage/tensor_lookup.h"

namespace moegate {

// A tensor of [rows, columns] matrices, as it would be stored unquantised.
struct MatrixRequest {
  // It ends in ".weight" for a Linear module.
  std::string name;
  // The leading dimensions: {experts} if the tensor is fused, or else empty.
  TensorShape stack;
  int64_t rows = 0;
  int64_t columns = 0;
  bool transposed = false;
};

// Whether the Linear module has weights, in any container.
bool HasWeights(const TensorLookup& block, std::string_view module);

// Finds and checks the tensors that stand for the requested one, and returns
// the first matrix, without its bias. For integer codes, it reads the group
// indices and the zero points of a symmetric scheme, which decide the format.
absl::StatusOr<StoredMatrix> FindMatrix(const Quantization& quantization,
                                        const TensorLookup& block,
                                        const MatrixRequest& request);

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_CONTAINERS_H_

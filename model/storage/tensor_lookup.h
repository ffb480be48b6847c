#ifndef MOEGATE_MODEL_STORAGE_TENSOR_LOOKUP_H_
#define MOEGATE_MODEL_STORAGE_TENSOR_LOOKUP_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "model/storage/safetensors.h"

namespace moegate {

using TensorShape = std::vector<int64_t>;

// Each fails, naming the tensor, unless it is as expected.
absl::Status CheckShape(const StoredTensor& tensor, const TensorShape& shape);
absl::Status CheckDtype(const StoredTensor& tensor,
                        std::initializer_list<std::string_view> dtypes);

// Finds tensors by the part of their names that follows a prefix. A required
// tensor that is missing is NOT_FOUND. `tensors` must outlive the results.
class TensorLookup {
 public:
  TensorLookup(const TensorMap& tensors, std::string prefix)
      : tensors_(&tensors), prefix_(std::move(prefix)) {}

  const std::string& prefix() const { return prefix_; }
  // Returns a look-up whose prefix goes on with `more`.
  TensorLookup Under(std::string_view more) const;

  // Returns null if there is no such tensor.
  const StoredTensor* Find(std::string_view name) const;
  absl::StatusOr<const StoredTensor*> Require(std::string_view name) const;
  absl::StatusOr<const StoredTensor*> Require(std::string_view name,
                                              const TensorShape& shape) const;
  absl::StatusOr<const StoredTensor*> Require(
      std::string_view name, const TensorShape& shape,
      std::initializer_list<std::string_view> dtypes) const;

 private:
  const TensorMap* tensors_;
  std::string prefix_;
};

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_TENSOR_LOOKUP_H_

#include "model/storage/tensor_lookup.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace moegate {

absl::Status CheckShape(const StoredTensor& tensor, const TensorShape& shape) {
  if (tensor.shape == shape) return absl::OkStatus();
  return InvalidArgument("tensor ", Quote(tensor.name), " has shape ",
                         FormatShape(tensor.shape), " but config.json implies ",
                         FormatShape(shape));
}

absl::Status CheckDtype(const StoredTensor& tensor,
                        std::initializer_list<std::string_view> dtypes) {
  if (std::ranges::count(dtypes, tensor.dtype) > 0) return absl::OkStatus();
  return InvalidArgument("tensor ", Quote(tensor.name), " is ", tensor.dtype,
                         " where ", absl::StrJoin(dtypes, " or "),
                         " is expected");
}

TensorLookup TensorLookup::Under(std::string_view more) const {
  return {*tensors_, absl::StrCat(prefix_, more)};
}

const StoredTensor* TensorLookup::Find(std::string_view name) const {
  const auto found = tensors_->find(absl::StrCat(prefix_, name));
  return found == tensors_->end() ? nullptr : &found->second;
}

absl::StatusOr<const StoredTensor*> TensorLookup::Require(
    std::string_view name) const {
  if (const StoredTensor* tensor = Find(name)) return tensor;
  return absl::NotFoundError(
      absl::StrCat("tensor \"", prefix_, name, "\" is missing"));
}

absl::StatusOr<const StoredTensor*> TensorLookup::Require(
    std::string_view name, const TensorShape& shape) const {
  ASSIGN_OR_RETURN(const StoredTensor* tensor, Require(name));
  RETURN_IF_ERROR(CheckShape(*tensor, shape));
  return tensor;
}

absl::StatusOr<const StoredTensor*> TensorLookup::Require(
    std::string_view name, const TensorShape& shape,
    std::initializer_list<std::string_view> dtypes) const {
  ASSIGN_OR_RETURN(const StoredTensor* tensor, Require(name, shape));
  RETURN_IF_ERROR(CheckDtype(*tensor, dtypes));
  return tensor;
}

}  // namespace moegate

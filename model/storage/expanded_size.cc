#include "model/storage/expanded_size.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "model/storage/stored_matrix.h"
#include "model/storage/tensor_lookup.h"

namespace moegate {
namespace {

// Whether the packed integers of a module have 8 bits, and not 4.
bool HasWideCodes(const TensorLookup& module, const StoredTensor& codes) {
  // A module has as many zero points as scales, and packs them like its codes.
  const StoredTensor* zero_points = module.Find("qzeros");
  const StoredTensor* scales = module.Find("scales");
  if (zero_points != nullptr && scales != nullptr) {
    return zero_points->bytes >= scales->bytes / ElementBytes(*scales);
  }
  const StoredTensor* recorded = module.Find("weight_shape");
  if (recorded == nullptr || recorded->shape != TensorShape{2} ||
      codes.shape.size() != 2)
    return false;
  const absl::StatusOr<std::vector<int64_t>> shape = ReadIntegers(*recorded);
  return shape.ok() && codes.shape.back() >= shape->back() / 4;
}

}  // namespace

int64_t ExpandedBytes(const TensorMap& tensors, const StoredTensor& tensor) {
  const size_t start = tensor.name.rfind('.') + 1;
  const std::string_view name = std::string_view(tensor.name).substr(start);
  if (std::ranges::count(kCompanionTensors, name) > 0) return 0;
  if (tensor.dtype == "F8_E4M3") return 2 * tensor.bytes;
  if (name != "weight" && name != "weight_packed" && name != "qweight")
    return tensor.bytes;
  if (tensor.dtype == "I8") return 2 * tensor.bytes;
  if (tensor.dtype == "U8") return 4 * tensor.bytes;
  if (tensor.dtype != "I32") return tensor.bytes;
  const TensorLookup module(tensors, tensor.name.substr(0, start));
  return (HasWideCodes(module, tensor) ? 2 : 4) * tensor.bytes;
}

}  // namespace moegate

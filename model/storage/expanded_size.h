#ifndef MOEGATE_MODEL_STORAGE_EXPANDED_SIZE_H_
#define MOEGATE_MODEL_STORAGE_EXPANDED_SIZE_H_

#include <cstdint>

#include "model/storage/safetensors.h"

namespace moegate {

// The memory that a client needs for `tensor`, one of `tensors`. Quantised
// weights are expanded to 16 bits, and their scales and the like are not kept.
int64_t ExpandedBytes(const TensorMap& tensors, const StoredTensor& tensor);

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_EXPANDED_SIZE_H_

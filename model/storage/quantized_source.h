#ifndef MOEGATE_MODEL_STORAGE_QUANTIZED_SOURCE_H_
#define MOEGATE_MODEL_STORAGE_QUANTIZED_SOURCE_H_

// Presents a model as --quantize makes it. Gates stay as they are stored.

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/quantizer.h"
#include "model/model_spec.h"
#include "model/storage/tensor_source.h"

namespace moegate {

// Returns `stored` with every expert in the formats of `mode`. Experts must be
// stored as f32, f16, bf16 or FP8, because quantising twice adds up the errors.
absl::StatusOr<ModelSpec> QuantizeSpec(ModelSpec stored, Quantize mode);

// Returns the source for such a spec, given `stored` and its own source. It
// quantises rows as they are read.
std::shared_ptr<const TensorSource> QuantizeSource(
    ModelSpec stored, std::shared_ptr<const TensorSource> source);

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_QUANTIZED_SOURCE_H_

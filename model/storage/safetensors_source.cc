#include "model/storage/safetensors_source.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/text.h"
#include "model/sha256.h"
#include "model/storage/matrix_reader.h"

namespace moegate {

absl::StatusOr<GateSource> SafetensorsSource::OpenGate(
    const LayerSpec& layer) const {
  const StoredLayer& weights = stored(layer);
  GateSource source;
  ASSIGN_OR_RETURN(source.gate, OpenGateMatrix(weights.gate));
  for (const StoredMatrix& matrix : weights.group_gates) {
    ASSIGN_OR_RETURN(source.group_gates.emplace_back(), OpenGateMatrix(matrix));
  }
  if (weights.shared_gate) {
    ASSIGN_OR_RETURN(source.shared_gate, OpenGateMatrix(*weights.shared_gate));
  }
  if (const StoredTensor* bias = weights.selection_bias) {
    ASSIGN_OR_RETURN(source.selection_bias, ReadFloats({bias, 0, bias->bytes}));
    if (!std::ranges::all_of(source.selection_bias, [](float value) {
          return std::isfinite(value);
        })) {
      return InvalidArgument("tensor ", Quote(bias->name),
                             " holds NaN or infinity");
    }
  }
  return source;
}

absl::StatusOr<ExpertSource> SafetensorsSource::OpenExpert(
    const LayerSpec& layer, int id) const {
  return OpenExpertMatrices(stored(layer).experts.at(id),
                            layer.AllExperts().at(id)->shape);
}

absl::StatusOr<std::string> SafetensorsSource::DigestWeights(
    const LayerSpec& layer) const {
  Sha256 hash;
  std::string bytes;
  for (const TensorRange& range : IdentifyingRanges(stored(layer))) {
    bytes.resize(range.bytes);
    RETURN_IF_ERROR(range.Read(bytes.data()));
    hash.Update(bytes);
  }
  return hash.Finish();
}

}  // namespace moegate

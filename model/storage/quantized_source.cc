#include "model/storage/quantized_source.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace moegate {
namespace {

class QuantizedSource final : public TensorSource {
 public:
  QuantizedSource(ModelSpec stored, std::shared_ptr<const TensorSource> source)
      : stored_(std::move(stored)), source_(std::move(source)) {}

  absl::StatusOr<GateSource> OpenGate(const LayerSpec& layer) const override {
    return source_->OpenGate(Stored(layer));
  }

  absl::StatusOr<ExpertSource> OpenExpert(const LayerSpec& layer,
                                          int id) const override {
    ASSIGN_OR_RETURN(ExpertSource expert,
                     source_->OpenExpert(Stored(layer), id));
    expert.shape = layer.AllExperts().at(id)->shape;
    const auto [up, down] = expert.shape.formats;
    if (expert.shape.gated)
      expert.gate = QuantizeMatrix(std::move(expert.gate), up);
    expert.up = QuantizeMatrix(std::move(expert.up), up);
    expert.down = QuantizeMatrix(std::move(expert.down), down);
    return expert;
  }

  // The codes follow from the stored weights, and the spec has their formats.
  absl::StatusOr<std::string> DigestWeights(
      const LayerSpec& layer) const override {
    return source_->DigestWeights(Stored(layer));
  }

 private:
  const LayerSpec& Stored(const LayerSpec& layer) const {
    return *std::ranges::find(stored_.layers, layer.index, &LayerSpec::index);
  }

  const ModelSpec stored_;
  const std::shared_ptr<const TensorSource> source_;
};

// An early layer's error changes the routing of all the later ones, and the
// last layers write straight into the logits. Three layers in eight are the
// most that keeps int4 clearly under five bits a weight.
bool IsSensitive(size_t position, size_t layers) {
  return position < layers / 4 || position >= layers - layers / 8;
}

absl::Status QuantizeExpert(ExpertSpec& expert, ExpertFormats formats) {
  for (const WeightFormat format :
       {expert.shape.formats.up, expert.shape.formats.down}) {
    if (format.quantized() && format.code != Code::kFp8) {
      return InvalidArgument(
          "--quantize takes experts in f32, f16, bf16 or FP8, but these are ",
          Name(format), " already; leave the flag out");
    }
  }
  expert.shape.formats = formats;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelSpec> QuantizeSpec(ModelSpec stored, Quantize mode) {
  for (size_t i = 0; i < stored.layers.size(); ++i) {
    LayerSpec& layer = stored.layers[i];
    const ExpertFormats formats =
        QuantizedFormats(mode, IsSensitive(i, stored.layers.size()));
    for (ExpertSpec& expert : layer.experts)
      RETURN_IF_ERROR(QuantizeExpert(expert, formats));
    if (layer.shared) RETURN_IF_ERROR(QuantizeExpert(*layer.shared, formats));
  }
  return stored;
}

std::shared_ptr<const TensorSource> QuantizeSource(
    ModelSpec stored, std::shared_ptr<const TensorSource> source) {
  return std::make_shared<QuantizedSource>(std::move(stored),
                                           std::move(source));
}

}  // namespace moegate

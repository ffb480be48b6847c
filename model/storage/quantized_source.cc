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

absl::Status QuantizeExpert(ExpertSpec& expert, Quantize mode) {
  for (const WeightFormat format :
       {expert.shape.formats.up, expert.shape.formats.down}) {
    if (format.quantized() && format.code != Code::kFp8) {
      return InvalidArgument(
          "--quantize takes experts in f32, f16, bf16 or FP8, but these are ",
          Name(format), " already; leave the flag out");
    }
  }
  expert.shape.formats = QuantizedFormats(mode);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelSpec> QuantizeSpec(ModelSpec stored, Quantize mode) {
  for (LayerSpec& layer : stored.layers) {
    for (ExpertSpec& expert : layer.experts)
      RETURN_IF_ERROR(QuantizeExpert(expert, mode));
    if (layer.shared) RETURN_IF_ERROR(QuantizeExpert(*layer.shared, mode));
  }
  return stored;
}

std::shared_ptr<const TensorSource> QuantizeSource(
    ModelSpec stored, std::shared_ptr<const TensorSource> source) {
  return std::make_shared<QuantizedSource>(std::move(stored),
                                           std::move(source));
}

}  // namespace moegate

#include "model/storage/synthetic_model.h"

#include <vector>

#include "base/file.h"
#include "base/status.h"
#include "kernels/synthetic.h"
#include "model/sha256.h"
#include "model/storage/safetensors.h"
#include "nlohmann/json.hpp"

namespace moegate {
namespace {

constexpr WeightFormat kType = WeightFormat::Plain(DType::kBf16);

// `position` numbers a layer's matrices: 0 is the gate, and each expert's up
// and down projections follow.
MatrixSource Generate(const LayerSpec& layer, int position, int64_t rows,
                      int64_t columns) {
  const uint64_t matrices_per_layer = 1 + 2 * layer.experts.size();
  return RandomMatrix(kType, rows, columns, /*biased=*/true,
                      2 * (layer.index * matrices_per_layer + position));
}

// Adds the weight and the bias of a torch.nn.Linear module called `name`.
absl::Status AddLinear(const std::string& name, const MatrixSource& matrix,
                       std::vector<TensorToWrite>& tensors) {
  std::string weights(matrix.rows * matrix.row_bytes(), '\0');
  RETURN_IF_ERROR(matrix.read(0, matrix.rows,
                              reinterpret_cast<std::byte*>(weights.data())));
  tensors.push_back({name + ".weight",
                     "BF16",
                     {matrix.rows, matrix.columns},
                     std::move(weights)});
  tensors.push_back(
      {name + ".bias",
       "F32",
       {matrix.rows},
       std::string(reinterpret_cast<const char*>(matrix.bias.data()),
                   matrix.bias.size() * sizeof(float))});
  return absl::OkStatus();
}

}  // namespace

ModelSpec SyntheticSpec(const SyntheticModel& model) {
  const ExpertSpec expert = {.shape = {.formats = kType,
                                       .hidden = model.hidden,
                                       .width = model.width,
                                       .activation = Activation::kGelu}};
  ModelSpec spec = {.model_type = "moegate"};
  for (int index = 0; index < model.layers; ++index) {
    spec.layers.push_back({.index = index,
                           .name = absl::StrCat(index),
                           .rule = {.top_k = 2, .renormalize = true},
                           .gate = {kType, model.experts, model.hidden},
                           .experts = std::vector(model.experts, expert)});
  }
  return spec;
}

absl::StatusOr<GateSource> SyntheticSource::OpenGate(
    const LayerSpec& layer) const {
  return GateSource{
      .gate = Generate(layer, 0, layer.gate.rows, layer.gate.columns)};
}

absl::StatusOr<ExpertSource> SyntheticSource::OpenExpert(const LayerSpec& layer,
                                                         int id) const {
  const ExpertShape& shape = layer.experts.at(id).shape;
  return ExpertSource{
      .shape = shape,
      .up = Generate(layer, 2 * id + 1, shape.width, shape.hidden),
      .down = Generate(layer, 2 * id + 2, shape.hidden, shape.width)};
}

absl::StatusOr<std::string> SyntheticSource::DigestWeights(
    const LayerSpec& layer) const {
  // The spec alone determines the weights, so there is nothing to sample.
  return Sha256().Update("synthetic ").Update(layer.name).Finish();
}

absl::Status WriteSyntheticCheckpoint(const SyntheticModel& model,
                                      const std::filesystem::path& folder) {
  const ModelSpec spec = SyntheticSpec(model);
  const SyntheticSource source;
  std::vector<TensorToWrite> tensors;
  for (const LayerSpec& layer : spec.layers) {
    const std::string block = absl::StrCat("layers.", layer.index, ".");
    ASSIGN_OR_RETURN(const GateSource gate, source.OpenGate(layer));
    RETURN_IF_ERROR(AddLinear(block + "gate", gate.gate, tensors));
    for (int id = 0; id < model.experts; ++id) {
      const std::string prefix = absl::StrCat(block, "experts.", id);
      ASSIGN_OR_RETURN(const ExpertSource expert, source.OpenExpert(layer, id));
      RETURN_IF_ERROR(AddLinear(prefix + ".w1", expert.up, tensors));
      RETURN_IF_ERROR(AddLinear(prefix + ".w2", expert.down, tensors));
    }
  }
  RETURN_IF_ERROR(WriteSafetensors(folder / "model.safetensors", tensors));

  const nlohmann::json config = {{"model_type", "moegate"},
                                 {"format_version", 1},
                                 {"num_hidden_layers", model.layers},
                                 {"hidden_size", model.hidden},
                                 {"intermediate_size", model.width},
                                 {"num_experts", model.experts},
                                 {"num_experts_per_tok", 2},
                                 {"hidden_act", "gelu"},
                                 {"norm_topk_prob", true}};
  return ReplaceFile(folder / "config.json", {{config.dump(2)}});
}

}  // namespace moegate

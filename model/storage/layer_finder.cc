#include "model/storage/layer_finder.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/substitute.h"
#include "base/status.h"
#include "base/text.h"
#include "model/storage/containers.h"
#include "model/storage/matrix_reader.h"
#include "model/storage/tensor_lookup.h"

namespace moegate {
namespace {

using Fusion = TensorNames::Fusion;

// Looks for a layer's tensors under one of the family's naming schemes. Tensor
// names in this class are relative to the block's prefix.
class LayerFinder {
 public:
  LayerFinder(const StackConfig& config, const TensorMap& tensors,
              const TensorNames& names, std::string block)
      : config_(&config), names_(&names), block_(tensors, std::move(block)) {}

  // Scores how likely it is that the checkpoint uses this naming scheme. The
  // experts count for more than the gate, whose name several schemes share.
  int MatchScore() const {
    const std::string down = absl::Substitute(names_->down, 0);
    const bool has_experts = names_->fusion == Fusion::kNone
                                 ? HasWeights(block_, down)
                                 : block_.Find(down) != nullptr;
    return (HasWeights(block_, names_->router) ? 1 : 0) + (has_experts ? 2 : 0);
  }

  absl::StatusOr<StoredLayer> Locate(LayerSpec& layer) const {
    const StackConfig& config = *config_;
    StoredLayer stored = {.block = block_.prefix()};
    ASSIGN_OR_RETURN(stored.gate,
                     GateModule(names_->router, config.gate_bias, layer.gate));
    for (size_t group = 0; group < layer.group_gates.size(); ++group) {
      ASSIGN_OR_RETURN(stored.group_gates.emplace_back(),
                       GateModule(absl::Substitute(config.group_gate, group),
                                  config.gate_bias, layer.group_gates[group]));
    }
    if (layer.has_selection_bias) {
      ASSIGN_OR_RETURN(stored.selection_bias,
                       RequireFloats(config.selection_bias, {config.experts}));
    }

    if (config.gating == Presence::kOptional && AnyExpertIsGated()) {
      for (ExpertSpec& expert : layer.experts) expert.shape.gated = true;
    }
    for (int id = 0; id < config.experts; ++id) {
      const auto name = [id](std::string_view pattern) {
        return absl::Substitute(pattern, id);
      };
      ExpertSpec& expert = layer.experts[id];
      ASSIGN_OR_RETURN(
          stored.experts.emplace_back(),
          names_->fusion == Fusion::kNone
              ? ModuleExpert(expert.shape, name(names_->gate), name(names_->up),
                             name(names_->down), config.biases)
              : FusedExpert(expert.shape, id));
      RETURN_IF_ERROR(RecordEncoding(stored.experts.back(), expert));
    }

    if (layer.shared) {
      const std::string shared(config.shared_expert);
      ASSIGN_OR_RETURN(stored.experts.emplace_back(),
                       ModuleExpert(layer.shared->shape, shared + ".gate_proj",
                                    shared + ".up_proj", shared + ".down_proj",
                                    config.shared_biases));
      RETURN_IF_ERROR(RecordEncoding(stored.experts.back(), *layer.shared));
    }
    if (layer.shared_gate) {
      ASSIGN_OR_RETURN(stored.shared_gate,
                       GateModule(config.shared_gate, Presence::kAbsent,
                                  *layer.shared_gate));
    }
    return stored;
  }

 private:
  bool AnyExpertIsGated() const {
    for (int id = 0; id < config_->experts; ++id) {
      if (HasWeights(block_, absl::Substitute(names_->up, id))) return true;
    }
    return false;
  }

  absl::StatusOr<const StoredTensor*> RequireFloats(
      std::string_view name, const TensorShape& shape) const {
    ASSIGN_OR_RETURN(const StoredTensor* tensor, block_.Require(name, shape));
    RETURN_IF_ERROR(FloatType(*tensor).status());
    return tensor;
  }

  absl::StatusOr<const StoredTensor*> Bias(const std::string& name,
                                           const TensorShape& shape,
                                           Presence presence) const {
    if (presence == Presence::kAbsent ||
        (presence == Presence::kOptional && block_.Find(name) == nullptr))
      return nullptr;
    return RequireFloats(name, shape);
  }

  // Finds a Linear module.
  absl::StatusOr<StoredMatrix> Module(std::string_view name, int64_t rows,
                                      int64_t columns, Presence bias) const {
    ASSIGN_OR_RETURN(StoredMatrix matrix,
                     FindMatrix(config_->quantization, block_,
                                {.name = absl::StrCat(name, ".weight"),
                                 .rows = rows,
                                 .columns = columns}));
    ASSIGN_OR_RETURN(matrix.bias,
                     Bias(absl::StrCat(name, ".bias"), {rows}, bias));
    return matrix;
  }

  // Finds a gate's Linear module, and records its encoding in `spec`.
  absl::StatusOr<StoredMatrix> GateModule(std::string_view name, Presence bias,
                                          MatrixSpec& spec) const {
    ASSIGN_OR_RETURN(StoredMatrix matrix,
                     Module(name, spec.rows, spec.columns, bias));
    spec.format = GateFormat(matrix);
    return matrix;
  }

  // Finds expert `id`'s matrix in a tensor that holds one for every expert.
  absl::StatusOr<StoredMatrix> Fused(std::string_view name, int id,
                                     int64_t rows, int64_t columns) const {
    ASSIGN_OR_RETURN(
        StoredMatrix matrix,
        FindMatrix(config_->quantization, block_,
                   {.name = std::string(name),
                    .stack = {config_->experts},
                    .rows = rows,
                    .columns = columns,
                    .transposed = names_->fusion != Fusion::kRows}));
    ASSIGN_OR_RETURN(matrix.bias,
                     Bias(absl::StrCat(name, "_bias"), {config_->experts, rows},
                          config_->biases));
    matrix.index = id;
    return matrix;
  }

  // An ungated expert has no `up` module. Its first projection is stored under
  // the name `gate` (w1, in our own format).
  absl::StatusOr<StoredExpert> ModuleExpert(const ExpertShape& shape,
                                            std::string_view gate,
                                            std::string_view up,
                                            std::string_view down,
                                            Presence biases) const {
    StoredExpert expert;
    if (shape.gated) {
      ASSIGN_OR_RETURN(expert.gate,
                       Module(gate, shape.width, shape.hidden, biases));
    }
    ASSIGN_OR_RETURN(expert.up, Module(shape.gated ? up : gate, shape.width,
                                       shape.hidden, biases));
    ASSIGN_OR_RETURN(expert.down,
                     Module(down, shape.hidden, shape.width, biases));
    return expert;
  }

  absl::StatusOr<StoredExpert> FusedExpert(const ExpertShape& shape,
                                           int id) const {
    const bool alternating = names_->fusion == Fusion::kAlternatingColumns;
    StoredExpert expert;
    ASSIGN_OR_RETURN(expert.gate,
                     Fused(names_->gate, id, 2 * shape.width, shape.hidden));
    expert.gate.rows = shape.width;
    expert.gate.row_step = alternating ? 2 : 1;
    expert.up = expert.gate;
    expert.up.first_row = alternating ? 1 : shape.width;
    ASSIGN_OR_RETURN(expert.down,
                     Fused(names_->down, id, shape.hidden, shape.width));
    return expert;
  }

  static absl::Status RecordEncoding(const StoredExpert& expert,
                                     ExpertSpec& spec) {
    spec.rows_per_scale = expert.up.rows_per_scale;
    return SetEncoding(expert, spec.shape);
  }

  const StackConfig* config_;
  const TensorNames* names_;
  TensorLookup block_;
};

// torch.compile wraps a module, and so renames its tensors. transformers does
// not undo that: it would fill the model with random weights.
absl::Status CheckNotCompiled(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!absl::StrContains(name, "_orig_mod.")) continue;
    return InvalidArgument(
        "tensor ", Quote(name),
        " has the prefix \"_orig_mod.\" of a model that was saved after "
        "torch.compile, which transformers cannot load either. Save it with "
        "model._orig_mod.save_pretrained(), or remove the prefix from the "
        "tensors' names");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredLayer> FindLayer(const StackConfig& config,
                                      const TensorMap& tensors,
                                      LayerSpec& layer) {
  const int index = layer.index - config.first_index;
  std::vector<LayerFinder> candidates;
  for (const std::string_view root : kModelRoots) {
    const auto first = tensors.lower_bound(root);
    if (!root.empty() &&
        (first == tensors.end() || !first->first.starts_with(root)))
      continue;
    for (const TensorNames& names : config.namings) {
      candidates.emplace_back(
          config, tensors, names,
          absl::StrCat(root, absl::Substitute(names.block, index)));
    }
  }
  absl::StatusOr<StoredLayer> stored =
      std::ranges::max_element(candidates, {}, &LayerFinder::MatchScore)
          ->Locate(layer);
  if (absl::IsNotFound(stored.status()))
    RETURN_IF_ERROR(CheckNotCompiled(tensors));
  return stored;
}

}  // namespace moegate

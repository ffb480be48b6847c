#include <iostream>

#include "base/status.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags/value_flags.h"
#include "cli/output/table.h"
#include "model/fingerprint.h"
#include "model/storage/checkpoint.h"

namespace moegate {
namespace {

std::string DescribeGate(const GateRule& rule) {
  std::string text = rule.score == GateRule::Score::kSoftmax   ? "softmax"
                     : rule.score == GateRule::Score::kSigmoid ? "sigmoid"
                                                               : "sparse mixer";
  if (rule.top_groups < rule.groups)
    absl::StrAppend(
        &text, ", ", rule.top_groups, " of ", rule.groups,
        rule.hierarchical ? " groups, by a gate of their own" : " groups");
  if (!rule.modalities.empty())
    absl::StrAppend(&text, ", ", rule.modalities.size(), " modalities");
  if (rule.capacity.size != CapacityRule::Size::kUnlimited)
    absl::StrAppend(&text, ", with a capacity");
  if (rule.renormalize || rule.renormalize_survivors)
    absl::StrAppend(&text, ", renormalised");
  if (rule.scale != 1) absl::StrAppend(&text, ", x", rule.scale);
  return text;
}

absl::Status RunInspect(const std::string& model) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(model));
  Table layers = {{"LAYER", "EXPERTS", "TOP-K", "SCORES", "HIDDEN", "WIDTH",
                   "SHARED WIDTH", "ACTIVATION", "DTYPE", "WEIGHTS"}};
  std::vector<Fingerprint> fingerprints;
  int64_t gate_bytes = 0;
  for (const LayerSpec& layer : checkpoint.spec().layers) {
    ASSIGN_OR_RETURN(const std::string digest,
                     checkpoint.source()->DigestWeights(layer));
    fingerprints.push_back(LayerFingerprint(layer, digest));
    gate_bytes += layer.gate.bytes();
    for (const MatrixSpec& gate : layer.group_gates) gate_bytes += gate.bytes();
    const ExpertShape& shape = layer.experts.front().shape;
    const auto& shared = layer.shared;
    layers.push_back(
        {layer.name, absl::StrCat(layer.experts.size()),
         absl::StrCat(layer.rule.top_k), DescribeGate(layer.rule),
         absl::StrCat(shape.hidden), absl::StrCat(shape.width),
         shared ? absl::StrCat(shared->shape.width) : "-",
         absl::StrCat(shape.gated ? "gated " : "", Name(shape.activation)),
         std::string(Name(shape.formats.up)),
         FormatBytes(shape.bytes() * std::ssize(layer.experts))});
  }
  std::cout << "A " << checkpoint.spec().model_type << " model in "
            << checkpoint.folder().string() << "\nCheckpoint "
            << CheckpointId(checkpoint.spec(), fingerprints) << "\n\n";
  PrintTable(layers);
  std::cout << "\n";
  PrintTable(
      {{"MEMORY FOR", "WEIGHTS"},
       {"all experts, between the services",
        FormatBytes(checkpoint.spec().BytesPerExpertId() *
                    checkpoint.spec().experts_per_layer())},
       {"one expert of every layer",
        FormatBytes(checkpoint.spec().BytesPerExpertId())},
       {"shared experts, in each service",
        FormatBytes(checkpoint.spec().SharedBytes())},
       {"the gates, in each router", FormatBytes(gate_bytes)},
       {"the rest, in the caller", FormatBytes(checkpoint.ClientBytes())}});
  return absl::OkStatus();
}

}  // namespace

Action DefineInspect(CLI::App& command) {
  const auto model = std::make_shared<std::string>();
  AddModelFlag(command, "model", *model);
  return [model] { return RunInspect(*model); };
}

}  // namespace moegate

#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags/value_flags.h"
#include "cli/output/table.h"
#include "model/fingerprint.h"
#include "model/storage/checkpoint.h"
#include "model/storage/quantized_source.h"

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

// Names the formats of a layer's routed experts, each once.
std::string DescribeFormats(const LayerSpec& layer) {
  std::vector<std::string_view> names;
  for (const ExpertSpec& expert : layer.experts) {
    for (const WeightFormat format :
         {expert.shape.formats.up, expert.shape.formats.down}) {
      if (std::ranges::count(names, Name(format)) == 0)
        names.push_back(Name(format));
    }
  }
  return absl::StrJoin(names, "+");
}

// Has a further column for each mode of --quantize that can be applied.
void PrintMemory(const Checkpoint& checkpoint, int64_t gate_bytes) {
  Table table = {{"MEMORY FOR"},
                 {"all experts, between the services"},
                 {"one expert of every layer"},
                 {"shared experts, in each service"},
                 {"the gates, in each router"},
                 {"the rest, in the caller"}};
  const auto add_column = [&](std::string_view title, const ModelSpec& model) {
    table.front().emplace_back(title);
    size_t row = 1;
    for (const int64_t bytes :
         {model.BytesPerExpertId() * model.experts_per_layer(),
          model.BytesPerExpertId(), model.SharedBytes(), gate_bytes,
          checkpoint.ClientBytes()})
      table[row++].push_back(FormatBytes(bytes));
  };
  add_column("WEIGHTS", checkpoint.spec());
  for (const Quantize mode : {Quantize::kInt8, Quantize::kInt4}) {
    if (const auto model = QuantizeSpec(checkpoint.spec(), mode); model.ok())
      add_column(absl::StrCat("--quantize ", Name(mode)), *model);
  }
  PrintTable(table);
}

absl::Status RunInspect(const std::string& model, Quantize quantize) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   Checkpoint::Open(model, quantize));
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
    int64_t expert_bytes = 0;
    for (const ExpertSpec& expert : layer.experts)
      expert_bytes += expert.shape.bytes();
    const ExpertShape& shape = layer.experts.front().shape;
    const auto& shared = layer.shared;
    layers.push_back(
        {layer.name, absl::StrCat(layer.experts.size()),
         absl::StrCat(layer.rule.top_k), DescribeGate(layer.rule),
         absl::StrCat(shape.hidden), absl::StrCat(shape.width),
         shared ? absl::StrCat(shared->shape.width) : "-",
         absl::StrCat(shape.gated ? "gated " : "", Name(shape.activation)),
         DescribeFormats(layer), FormatBytes(expert_bytes)});
  }
  std::cout << "A " << checkpoint.spec().model_type << " model in "
            << checkpoint.folder().string() << "\nCheckpoint "
            << CheckpointId(checkpoint.spec(), fingerprints) << "\n\n";
  PrintTable(layers);
  std::cout << "\n";
  PrintMemory(checkpoint, gate_bytes);
  return absl::OkStatus();
}

}  // namespace

Action DefineInspect(CLI::App& command) {
  const auto model = std::make_shared<std::string>();
  AddModelFlag(command, "model", *model);
  const auto quantize = std::make_shared<Quantize>();
  AddQuantizeFlag(command, *quantize);
  return [model, quantize] { return RunInspect(*model, *quantize); };
}

}  // namespace moegate

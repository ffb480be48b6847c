#include "model/storage/unread_tensors.h"

#include <set>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "base/file.h"
#include "base/status.h"
#include "base/text.h"
#include "model/storage/layer_finder.h"

namespace moegate {
namespace {

using Names = std::set<std::string>;

void AddNames(const StoredMatrix& matrix, Names& names) {
  for (const StoredTensor* tensor :
       {matrix.weights, matrix.scales, matrix.bias, matrix.zero_points,
        matrix.group_index, matrix.global_scale}) {
    if (tensor != nullptr) names.insert(tensor->name);
  }
  for (const StoredTensor* tensor : matrix.unused) names.insert(tensor->name);
}

// The tensors that the layer reads, and those that are known to have no effect.
Names AccountedFor(const StackConfig& config, const StoredLayer& layer) {
  Names names;
  AddNames(layer.gate, names);
  for (const StoredMatrix& gate : layer.group_gates) AddNames(gate, names);
  if (layer.selection_bias != nullptr) names.insert(layer.selection_bias->name);
  for (const StoredExpert& expert : layer.experts) {
    for (const StoredMatrix* matrix : {&expert.gate, &expert.up, &expert.down})
      AddNames(*matrix, names);
  }
  if (layer.shared_gate) {
    AddNames(*layer.shared_gate, names);
  } else if (!config.shared_gate.empty()) {
    // This gate belongs to a shared expert of width 0, so it has no effect.
    const std::string module =
        absl::StrCat(layer.block, config.shared_gate, ".");
    for (const char* codes : {"weight", "weight_packed", "qweight"})
      names.insert(module + codes);
    for (const std::string_view companion : kCompanionTensors)
      names.insert(absl::StrCat(module, companion));
  }
  return names;
}

// Every name prefix that marks a tensor as part of the layer's MoE block.
Names BlockPrefixes(const StackConfig& config, const LayerSpec& layer,
                    const std::string& block) {
  if (config.own_format) {
    return {block + "gate.", block + "group_gates.", block + "experts."};
  }
  Names prefixes;
  for (const std::string_view root : kModelRoots) {
    for (const TensorNames& naming : config.namings) {
      prefixes.insert(absl::StrCat(
          root,
          absl::Substitute(naming.block, layer.index - config.first_index)));
    }
  }
  return prefixes;
}

}  // namespace

absl::Status CheckNoUnreadTensors(const StackConfig& config,
                                  const TensorMap& tensors,
                                  const LayerSpec& layer,
                                  const StoredLayer& stored) {
  const Names accounted_for = AccountedFor(config, stored);
  Names unread;
  for (const std::string& prefix : BlockPrefixes(config, layer, stored.block)) {
    for (auto next = tensors.lower_bound(prefix);
         next != tensors.end() && next->first.starts_with(prefix); ++next) {
      // transformers saves a shared expert of width 0 as empty tensors.
      if (next->second.bytes > 0 && !accounted_for.contains(next->first))
        unread.insert(next->first);
    }
  }
  if (unread.empty()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(
      "tensor ", Quote(*unread.begin()),
      unread.size() > 1 ? absl::StrCat(" (and ", unread.size() - 1, " more)")
                        : "",
      " is in the MoE block of layer ", layer.name, ", but the ",
      config.model_type,
      " block that config.json describes does not use it. Ignoring it could "
      "give wrong answers. If the model does not need it, remove it from the "
      "checkpoint"));
}

absl::Status CheckNoBlockAdapter(const StackConfig& config,
                                 const std::filesystem::path& folder) {
  constexpr std::string_view kAdvice =
      "Merge the adapter into the local model and serve the result, with "
      "peft.PeftModel.from_pretrained(local_model, ADAPTER).merge_and_unload()"
      ".save_pretrained(FOLDER), or move it out of the folder";
  ASSIGN_OR_RETURN(const bool has_adapter,
                   Exists(folder / "adapter_config.json"));
  if (!has_adapter || config.own_format) return absl::OkStatus();
  const absl::StatusOr<TensorMap> adapter =
      OpenSafetensors(folder / "adapter_model.safetensors");
  if (!adapter.ok()) {
    return absl::UnimplementedError(
        absl::StrCat("its adapter may change the experts, and cannot be read (",
                     adapter.status().message(), "). ", kAdvice));
  }
  Names blocks;
  for (const int index : config.moe_layers) {
    for (const TensorNames& naming : config.namings)
      blocks.insert("." + absl::Substitute(naming.block, index));
  }
  for (const auto& [name, tensor] : *adapter) {
    for (const std::string& block : blocks) {
      if (!absl::StrContains(name, block)) continue;
      return absl::UnimplementedError(
          absl::StrCat("its adapter changes an MoE block with the tensor ",
                       Quote(name), ", which is not supported. ", kAdvice));
    }
  }
  return absl::OkStatus();
}

}  // namespace moegate

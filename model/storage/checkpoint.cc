#include "model/storage/checkpoint.h"

#include <cstdlib>

#include "base/file.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "model/families/families.h"
#include "model/families/quantization.h"
#include "model/storage/expanded_size.h"
#include "model/storage/file_access.h"
#include "model/storage/folder.h"
#include "model/storage/hub_cache.h"
#include "model/storage/layer_finder.h"
#include "model/storage/quantized_source.h"
#include "model/storage/unread_tensors.h"

namespace moegate {
namespace {

// The size of the tensors whose names start with `prefix`, as a client would
// hold them.
int64_t BytesUnder(const TensorMap& tensors, const std::string& prefix) {
  int64_t bytes = 0;
  for (auto next = tensors.lower_bound(prefix);
       next != tensors.end() && next->first.starts_with(prefix); ++next) {
    bytes += ExpandedBytes(tensors, next->second);
  }
  return bytes;
}

// The size of the layers that are stored beyond the stack's depth, such as
// DeepSeek's multi-token prediction layer. No process loads them. `last_block`
// is the tensor prefix of the stack's last MoE layer.
int64_t UnusedLayerBytes(const TensorMap& tensors, const StackConfig& config,
                         std::string_view last_block) {
  const std::string_view stem = last_block.substr(
      0, last_block.find(absl::StrCat(".", config.moe_layers.back(), ".")));
  int64_t total = 0;
  for (int index = config.depth;; ++index) {
    const int64_t bytes =
        BytesUnder(tensors, absl::StrCat(stem, ".", index, "."));
    if (bytes == 0) return total;
    total += bytes;
  }
}

// If config.json has the key transformers_weights, transformers reads the file
// that it names. That must be the file that we read.
absl::Status CheckWeightsKey(const JsonObject& json,
                             const std::filesystem::path& weights_file) {
  const std::string found = weights_file.filename();
  ASSIGN_OR_RETURN(const std::string named,
                   json.Text("transformers_weights", found));
  if (std::filesystem::path(named).lexically_normal() == found)
    return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("transformers_weights is ", Quote(named),
                   ", but the weights would be read from ", Quote(found),
                   ". Give the right file its usual name, and remove the key"));
}

// ModelOpt may describe its weights in a file of its own, and not in
// config.json.
absl::Status ReadModelOptFile(const std::filesystem::path& folder,
                              std::vector<StackConfig>& stacks) {
  if (stacks.front().quantization.container != Container::kNone)
    return absl::OkStatus();
  const std::filesystem::path path = folder / "hf_quant_config.json";
  ASSIGN_OR_RETURN(const bool exists, Exists(path));
  if (!exists) return absl::OkStatus();
  RETURN_IF_ERROR(CheckModelFileAccess(path));
  ASSIGN_OR_RETURN(const JsonObject json, JsonObject::ReadFile(path));
  ASSIGN_OR_RETURN(const Quantization quantization,
                   WithContext(ParseModelOptQuantization(json), path.string()));
  for (StackConfig& config : stacks) config.quantization = quantization;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(std::string_view model) {
  auto contents = std::make_shared<Contents>();
  ASSIGN_OR_RETURN(contents->folder,
                   FindModelFolder(model, HubCacheFolder(std::getenv)));
  // The weights are looked for first, so that a GGUF folder, which has no
  // config.json, is named as such.
  ASSIGN_OR_RETURN(const std::filesystem::path weights_file,
                   FindWeightsFile(contents->folder));
  const std::filesystem::path config_path = contents->folder / "config.json";
  RETURN_IF_ERROR(CheckModelFileAccess(config_path));
  ASSIGN_OR_RETURN(const JsonObject json, JsonObject::ReadFile(config_path));
  ASSIGN_OR_RETURN(std::vector<StackConfig> stacks,
                   WithContext(ParseModelConfig(json, contents->settings),
                               config_path.string()));
  const bool own_format = stacks.front().own_format;
  if (!own_format) {
    RETURN_IF_ERROR(
        WithContext(CheckWeightsKey(json, weights_file), config_path.string()));
    RETURN_IF_ERROR(ReadModelOptFile(contents->folder, stacks));
  }
  const auto tensors = std::make_shared<TensorMap>();
  ASSIGN_OR_RETURN(*tensors, OpenWeights(weights_file,
                                         own_format ? IndexRule::kListedTensors
                                                    : IndexRule::kWholeShards));

  const std::string folder = contents->folder.string();
  contents->spec.model_type = stacks.front().model_type;
  contents->client_bytes = BytesUnder(*tensors, "");
  std::map<int, StoredLayer> stored_layers;
  for (const StackConfig& config : stacks) {
    RETURN_IF_ERROR(WithContext(CheckNoBlockAdapter(config, folder), folder));
    for (const int index : config.moe_layers) {
      LayerSpec& layer =
          contents->spec.layers.emplace_back(MakeLayerSpec(config, index));
      StoredLayer& stored = stored_layers[layer.index];
      ASSIGN_OR_RETURN(stored,
                       WithContext(FindLayer(config, *tensors, layer), folder));
      RETURN_IF_ERROR(WithContext(
          CheckNoUnreadTensors(config, *tensors, layer, stored), folder));
      contents->client_bytes -= BytesUnder(*tensors, stored.block);
    }
    contents->client_bytes -= UnusedLayerBytes(
        *tensors, config, stored_layers.rbegin()->second.block);
  }
  contents->source =
      std::make_shared<SafetensorsSource>(tensors, std::move(stored_layers));
  contents->weights = contents->source;
  return Checkpoint(std::move(contents));
}

absl::StatusOr<Checkpoint> Checkpoint::Open(std::string_view model,
                                            Quantize mode) {
  ASSIGN_OR_RETURN(Checkpoint stored, Open(model));
  if (mode == Quantize::kNone) return stored;
  auto contents = std::make_shared<Contents>(*stored.contents_);
  ASSIGN_OR_RETURN(contents->spec, QuantizeSpec(stored.spec(), mode));
  contents->weights = QuantizeSource(stored.spec(), stored.source());
  contents->quantize = mode;
  return Checkpoint(std::move(contents));
}

}  // namespace moegate

#ifndef MOEGATE_MODEL_STORAGE_CHECKPOINT_H_
#define MOEGATE_MODEL_STORAGE_CHECKPOINT_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/quantizer.h"
#include "model/model_spec.h"
#include "model/storage/safetensors_source.h"

namespace moegate {

// A model's folder, opened as a ModelSpec and the TensorSource for it.
//
// Opening reads and checks config.json and the safetensors headers. It reads no
// weights, unless two shards hold the same tensor, but it does read the group
// indices and zero points that decide an integer format. The files stay open,
// and reading from one that has since been overwritten is DATA_LOSS (see File).
//
// A Checkpoint is immutable. Copies are cheap and share their contents, so a
// reference into one stays valid while any copy lives.
class Checkpoint {
 public:
  // `model` is a folder, or a Hugging Face model id in the local cache.
  static absl::StatusOr<Checkpoint> Open(std::string_view model);
  // The same, with the experts as `mode` makes them. See QuantizeSpec.
  static absl::StatusOr<Checkpoint> Open(std::string_view model, Quantize mode);

  const ModelSpec& spec() const { return contents_->spec; }
  const std::shared_ptr<const TensorSource>& source() const {
    return contents_->weights;
  }
  const StoredLayer& stored(const LayerSpec& layer) const {
    return contents_->source->stored(layer);
  }
  Quantize quantize() const { return contents_->quantize; }

  const std::filesystem::path& folder() const { return contents_->folder; }

  // The keys of config.json that determine what the layers compute, with their
  // values as JSON. A client compares them with its own config.json.
  const std::map<std::string, std::string>& settings() const {
    return contents_->settings;
  }

  // The size of the weights that a client loads: the tensors outside the MoE
  // blocks, with quantised weights expanded to 16 bits.
  int64_t ClientBytes() const { return contents_->client_bytes; }

 private:
  struct Contents {
    ModelSpec spec;
    std::shared_ptr<const SafetensorsSource> source;
    std::filesystem::path folder;
    std::map<std::string, std::string> settings;
    int64_t client_bytes = 0;
    Quantize quantize = Quantize::kNone;
    // `source`, or its quantised form.
    std::shared_ptr<const TensorSource> weights;
  };

  explicit Checkpoint(std::shared_ptr<const Contents> contents)
      : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace moegate

#endif  // MOEGATE_MODEL_STORAGE_CHECKPOINT_H_

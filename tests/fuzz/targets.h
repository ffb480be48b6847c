#ifndef MOEGATE_TESTS_FUZZ_TARGETS_H_
#define MOEGATE_TESTS_FUZZ_TARGETS_H_

#include <deque>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "model/model_spec.h"
#include "model/storage/safetensors.h"
#include "router/gating/gate.h"

namespace moegate {

// The fuzz targets. Each feeds arbitrary bytes to one parser, and passes what
// it accepts on to the code that trusts the parser's result. Bad input must
// give an error, never a crash.
class FuzzTargets {
 public:
  // `folder` must exist. Scratch files are written there.
  explicit FuzzTargets(const std::filesystem::path& folder);

  // Runs the target "files", "config", "quantized", "request" or "reply", and
  // returns whether the input was accepted.
  absl::Status Run(std::string_view target, std::string_view input);

 private:
  // The input is a safetensors file. If it starts with '{', it is instead an
  // index file, a NUL byte, and the contents of a shard named "a".
  absl::Status Files(std::string_view input);
  // The input is a config.json. It is loaded with a fixed checkpoint, which has
  // small layers under several families' tensor names.
  absl::Status Config(std::string_view input);
  // The input is a quantization_config, a NUL byte, and a safetensors file. It
  // holds an expert of 16 by 16 matrices, as the modules "gate", "up" and
  // "down".
  absl::Status Quantized(std::string_view input);
  // The input is a serialised ForwardRequest. The first character of its
  // `layer` selects one of several kinds of gate.
  absl::Status Request(std::string_view input);
  // The input is a series of ComputeResponses, each preceded by a byte with its
  // length. They answer a request of two rows of two f32 values.
  absl::Status Reply(std::string_view input);

  const std::filesystem::path folder_;
  std::shared_ptr<const TensorMap> tensors_;
  Arena arena_ = PageArena();
  ThreadPool pool_{1};
  std::deque<LayerSpec> layers_;  // the gates point to these
  std::vector<Gate> gates_;
};

}  // namespace moegate

#endif  // MOEGATE_TESTS_FUZZ_TARGETS_H_

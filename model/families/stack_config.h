#ifndef MOEGATE_MODEL_FAMILIES_STACK_CONFIG_H_
#define MOEGATE_MODEL_FAMILIES_STACK_CONFIG_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/expert.h"
#include "model/families/quantization.h"
#include "model/model_spec.h"

namespace moegate {

// One of the ways in which a family names and lays out a layer's tensors.
//
// `block` is the prefix of all the layer's tensors, with $0 for the layer's
// index. The other names come after that prefix, with $0 for the expert's id.
// The name of a Linear module is completed by ".weight" or ".bias".
struct TensorNames {
  enum class Fusion : uint8_t {
    // `gate`, `up` and `down` are each expert's own Linear modules.
    kNone,
    // `gate` is one tensor, [experts, 2 * width, hidden], with the gate
    // projection's rows before the up projection's. `down` is
    // [experts, hidden, width], and `up` is unused.
    kRows,
    // Like kRows, with each matrix transposed.
    kColumns,
    // Like kColumns, with gate and up columns alternating.
    kAlternatingColumns,
  };

  std::string_view block;
  std::string_view router;
  std::string_view gate;
  std::string_view up;
  std::string_view down;
  Fusion fusion = Fusion::kNone;
};

// Whether a family's checkpoints have a certain tensor.
enum class Presence : uint8_t { kAbsent, kOptional, kRequired };

// What config.json says about one stack of layers: what its MoE layers compute,
// and which tensors to expect. Most models are a single stack. An
// encoder-decoder model has two.
struct StackConfig {
  std::string model_type;
  // Whether this is moegate's own format, and not a transformers family.
  bool own_format = false;
  // "encoder" or "decoder", or empty if the model is a single stack.
  std::string_view stack;
  // The number of layers in the stack before this one.
  int first_index = 0;
  // The number of layers in this stack, dense ones included.
  int depth = 0;
  // The indices of the MoE layers within the stack, in ascending order.
  std::vector<int> moe_layers;
  int experts = 0;
  GateRule rule;
  // The shape of a routed expert, except for `type` and `gated`.
  ExpertShape shape;
  // Zero if there is no shared expert.
  int64_t shared_width = 0;

  // A checkpoint may use any one of these.
  std::vector<TensorNames> namings;
  Presence gate_bias = Presence::kAbsent;
  // The biases of the routed experts, and of the shared expert.
  Presence biases = Presence::kAbsent;
  Presence shared_biases = Presence::kAbsent;
  // The third projection, which makes an expert gated.
  Presence gating = Presence::kRequired;
  // Names that come after the block's prefix. Each is empty if the family has
  // no such tensor or module.
  std::string_view group_gate;  // $0 is the group's index
  std::string_view selection_bias;
  std::string_view shared_expert;
  std::string_view shared_gate;

  Quantization quantization;
};

// Describes the layer at `index`, one of config.moe_layers, from config.json
// alone. That file does not say how each matrix is encoded, so every
// WeightFormat is left at its default for the caller to set.
LayerSpec MakeLayerSpec(const StackConfig& config, int index);

}  // namespace moegate

#endif  // MOEGATE_MODEL_FAMILIES_STACK_CONFIG_H_

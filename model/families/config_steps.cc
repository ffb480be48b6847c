#include "model/families/config_steps.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "model/families/quantization.h"

namespace moegate::config_steps {
namespace {

absl::StatusOr<std::set<int64_t>> ReadIndexSet(const JsonObject& json,
                                               std::string_view key,
                                               int64_t max) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> listed,
                   json.Integers(key, 0, max));
  return std::set(listed.begin(), listed.end());
}

absl::Status KeepListedLayers(const JsonObject& json, int64_t max,
                              StackConfig& config) {
  ASSIGN_OR_RETURN(const std::set<int64_t> listed,
                   ReadIndexSet(json, "moe_layers", max));
  std::erase_if(config.moe_layers,
                [&](int index) { return !listed.contains(index); });
  return absl::OkStatus();
}

absl::Status KeepEveryNthLayer(const JsonObject& json, std::string_view key,
                               StackConfig& config) {
  ASSIGN_OR_RETURN(const int64_t step, json.Integer(key, 1, kMaxCount, 1));
  std::erase_if(config.moe_layers,
                [&](int index) { return (index + 1) % step != 0; });
  return absl::OkStatus();
}

absl::Status ReadGroups(const JsonObject& json, std::optional<int> groups,
                        std::optional<int> top_groups, StackConfig& config) {
  GateRule& rule = config.rule;
  ASSIGN_OR_RETURN(rule.groups, json.Integer("n_group", 1, kMaxCount, groups));
  ASSIGN_OR_RETURN(rule.top_groups,
                   json.Integer("topk_group", 1, kMaxCount, top_groups));
  if (config.experts % rule.groups != 0 ||
      config.experts / rule.groups < rule.group_leaders ||
      rule.top_groups > rule.groups ||
      rule.Eligible(config.experts) < rule.top_k) {
    return InvalidArgument("n_group ", rule.groups, " and topk_group ",
                           rule.top_groups, " do not suit choosing ",
                           rule.top_k, " of ", config.experts, " experts");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RequireValue(const JsonObject& json, std::string_view key,
                          const std::string& only) {
  ASSIGN_OR_RETURN(const std::string value, json.Text(key, only));
  return value == only ? absl::OkStatus()
                       : Unsupported(key, " is ", Quote(value), ", but only ",
                                     Quote(only), " is supported");
}

absl::Status ReadActivationAt(const JsonObject& json, std::string_view key,
                              const std::string& fallback,
                              StackConfig& config) {
  const std::map<std::string, Activation> known = {
      {"gelu", Activation::kGelu},
      {"gelu_new", Activation::kGeluTanh},
      {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"relu", Activation::kRelu},
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu}};
  ASSIGN_OR_RETURN(const std::string name, json.Text(key, fallback));
  if (!known.contains(name)) {
    return Unsupported(
        "unknown activation ", Quote(name), " in ", key,
        "; the supported ones are ",
        absl::StrJoin(known, ", ", [](std::string* out, const auto& entry) {
          *out += entry.first;
        }));
  }
  config.shape.activation = known.at(name);
  return absl::OkStatus();
}

absl::Status ReadActivation(const JsonObject& json, StackConfig& config) {
  return ReadActivationAt(json, "hidden_act", "silu", config);
}

absl::Status ReadQuantization(const JsonObject& json, StackConfig& config) {
  if (!json.Has("quantization_config")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const JsonObject quantization,
                   json.Object("quantization_config"));
  ASSIGN_OR_RETURN(
      config.quantization,
      WithContext(ParseQuantization(quantization), "quantization_config"));
  return absl::OkStatus();
}

absl::Status AlwaysRenormalize(const JsonObject& /*json*/,
                               StackConfig& config) {
  config.rule.renormalize = true;
  return absl::OkStatus();
}

Step RenormalizeIfAsked(bool by_default) {
  return [by_default](const JsonObject& json, StackConfig& config) {
    // transformers takes an explicit null as false.
    ASSIGN_OR_RETURN(
        config.rule.renormalize,
        json.Boolean("norm_topk_prob",
                     by_default && !json.IsNull("norm_topk_prob")));
    return absl::OkStatus();
  };
}

absl::Status SparseStep(const JsonObject& json, StackConfig& config) {
  if (json.Has("mlp_only_layers")) {
    ASSIGN_OR_RETURN(const std::set<int64_t> dense,
                     ReadIndexSet(json, "mlp_only_layers", kMaxCount));
    std::erase_if(config.moe_layers,
                  [&](int index) { return dense.contains(index); });
  }
  return KeepEveryNthLayer(json, "decoder_sparse_step", config);
}

// Our format has no defaults for these keys, because a wrong guess would
// silently change the output.
absl::Status OwnFormat(const JsonObject& json, StackConfig& config) {
  ASSIGN_OR_RETURN(config.rule.renormalize, json.Boolean("norm_topk_prob"));
  RETURN_IF_ERROR(json.Text("hidden_act").status());
  config.gate_bias = config.biases = config.gating = Presence::kOptional;
  return json.Has("moe_layers")
             ? KeepListedLayers(json, config.moe_layers.back(), config)
             : absl::OkStatus();
}

absl::Status Hierarchy(const JsonObject& json, StackConfig& config) {
  if (!json.Has("num_groups") && !json.Has("num_groups_per_tok"))
    return absl::OkStatus();
  GateRule& rule = config.rule;
  rule.hierarchical = true;
  config.group_gate = "group_gates.$0";
  ASSIGN_OR_RETURN(rule.groups, json.Integer("num_groups", 1, config.experts));
  ASSIGN_OR_RETURN(rule.top_groups,
                   json.Integer("num_groups_per_tok", 1, rule.groups));
  if (config.experts % rule.groups != 0 || rule.top_k % rule.top_groups != 0 ||
      rule.top_k > rule.Eligible(config.experts)) {
    return InvalidArgument("num_groups ", rule.groups,
                           " must divide num_experts ", config.experts,
                           ", and num_groups_per_tok ", rule.top_groups,
                           " must divide num_experts_per_tok ", rule.top_k,
                           " into no more than a group holds");
  }
  return absl::OkStatus();
}

absl::Status Modalities(const JsonObject& json, StackConfig& config) {
  constexpr size_t kMaxModalities = 256;
  if (!json.Has("modality_experts") && !json.Has("common_experts"))
    return absl::OkStatus();
  if (config.rule.hierarchical)
    return Unsupported("modality_experts cannot be combined with num_groups");
  const int last = config.experts - 1;
  ASSIGN_OR_RETURN(const auto lists,
                   json.IntegerLists("modality_experts", 0, last));
  if (lists.empty() || lists.size() > kMaxModalities)
    return InvalidArgument("modality_experts has ", lists.size(),
                           " lists, but must have from 1 to ", kMaxModalities);
  std::set<int64_t> common;
  if (json.Has("common_experts")) {
    ASSIGN_OR_RETURN(common, ReadIndexSet(json, "common_experts", last));
  }
  for (const std::vector<int64_t>& own : lists) {
    std::set<int64_t> allowed = common;
    allowed.insert(own.begin(), own.end());
    if (std::ssize(allowed) < config.rule.top_k) {
      return InvalidArgument(
          "modality_experts leaves modality ", config.rule.modalities.size(),
          " only ", allowed.size(), " experts, but num_experts_per_tok is ",
          config.rule.top_k);
    }
    config.rule.modalities.emplace_back(allowed.begin(), allowed.end());
  }
  return absl::OkStatus();
}

absl::Status Qwen2SharedExpert(const JsonObject& json, StackConfig& config) {
  config.shared_expert = "shared_expert";
  config.shared_gate = "shared_expert_gate";
  ASSIGN_OR_RETURN(
      config.shared_width,
      json.Integer("shared_expert_intermediate_size", 0, kMaxSize));
  return absl::OkStatus();
}

absl::Status GptOss(const JsonObject& json, StackConfig& config) {
  constexpr double kDefaultLimit = 7;
  // The activation is fixed. The published models call it silu.
  ASSIGN_OR_RETURN(const std::string activation,
                   json.Text("hidden_act", "silu"));
  if (activation != "swiglu")
    RETURN_IF_ERROR(RequireValue(json, "hidden_act", "silu"));
  ASSIGN_OR_RETURN(const double alpha,
                   json.Number("swiglu_alpha", -1e30, 1e30, 1.702));
  if (alpha != 1.702)
    return Unsupported("swiglu_alpha is ", alpha,
                       ", but only 1.702 is supported");
  config.gate_bias = config.biases = Presence::kRequired;
  config.shape.activation = Activation::kClampedSwiglu;
  ASSIGN_OR_RETURN(config.shape.limit,
                   json.Number("swiglu_limit", 0, 1e30, kDefaultLimit));
  if (config.shape.limit != kDefaultLimit &&
      config.quantization.container != Container::kMxfp4) {
    return Unsupported(
        "swiglu_limit is ", config.shape.limit,
        ", which is ambiguous: some versions of transformers use 7 unless the "
        "weights are MXFP4");
  }
  return absl::OkStatus();
}

absl::Status SparseMixer(const JsonObject& json, StackConfig& config) {
  if (config.rule.top_k != 2)
    return Unsupported("num_experts_per_tok is ", config.rule.top_k,
                       ", but this family's gate always takes 2");
  config.rule.score = GateRule::Score::kSparseMixer;
  ASSIGN_OR_RETURN(config.rule.jitter,
                   json.Number("router_jitter_noise", 0, 1e30, 0.01));
  return absl::OkStatus();
}

absl::Status Llama4(const JsonObject& json, StackConfig& config) {
  config.rule.score = GateRule::Score::kSigmoid;
  config.shape.weighs_input = true;
  config.shared_expert = "shared_expert";
  config.shared_width = config.shape.width;
  return json.Has("moe_layers")
             ? KeepListedLayers(json, kMaxCount, config)
             : KeepEveryNthLayer(json, "interleave_moe_layer_step", config);
}

Step DeepSeekLayers(int dense_layers, int shared_experts, double scale) {
  return [=](const JsonObject& json, StackConfig& config) {
    ASSIGN_OR_RETURN(const int64_t frequency,
                     json.Integer("moe_layer_freq", 0, kMaxCount, 1));
    if (frequency != 1)
      return Unsupported("moe_layer_freq is ", frequency,
                         ", but only 1 is supported");
    ASSIGN_OR_RETURN(
        const int64_t dense,
        json.Integer("first_k_dense_replace", 0, kMaxCount, dense_layers));
    std::erase_if(config.moe_layers, [&](int index) { return index < dense; });
    ASSIGN_OR_RETURN(
        const int64_t shared,
        json.Integer("n_shared_experts", 0, kMaxSize / config.shape.width,
                     shared_experts));
    config.shared_expert = "shared_experts";
    config.shared_width = shared * config.shape.width;
    ASSIGN_OR_RETURN(config.rule.scale,
                     json.Number("routed_scaling_factor", 0, 1e30, scale));
    return absl::OkStatus();
  };
}

absl::Status DeepSeekV2Gate(const JsonObject& json, StackConfig& config) {
  RETURN_IF_ERROR(RequireValue(json, "scoring_func", "softmax"));
  ASSIGN_OR_RETURN(const bool renormalize,
                   json.Boolean("norm_topk_prob", false));
  if (renormalize)
    return Unsupported(
        "norm_topk_prob is true, which is ambiguous: transformers ignores it, "
        "and DeepSeek's own code does not");
  ASSIGN_OR_RETURN(const bool biased, json.Boolean("mlp_bias", false));
  config.shared_biases = biased ? Presence::kRequired : Presence::kAbsent;
  ASSIGN_OR_RETURN(const std::string method,
                   json.Text("topk_method", "greedy"));
  if (method == "greedy") return absl::OkStatus();
  if (method == "group_limited_greedy")
    return ReadGroups(json, std::nullopt, std::nullopt, config);
  return Unsupported(
      "topk_method is ", Quote(method),
      ", but only greedy and group_limited_greedy are supported");
}

Step DeepSeekV3Gate(int groups, int top_groups) {
  return [=](const JsonObject& json, StackConfig& config) {
    RETURN_IF_ERROR(RequireValue(json, "scoring_func", "sigmoid"));
    RETURN_IF_ERROR(RequireValue(json, "topk_method", "noaux_tc"));
    config.rule.score = GateRule::Score::kSigmoid;
    config.rule.group_leaders = 2;
    config.selection_bias = "gate.e_score_correction_bias";
    return ReadGroups(json, groups, top_groups, config);
  };
}

}  // namespace moegate::config_steps

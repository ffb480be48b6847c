#include "model/families/quantization.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace moegate {
namespace {

// Every matrix is compared with every scheme, so their number is limited.
constexpr size_t kMaxSchemes = 64;

template <typename... Pieces>
absl::Status Unsupported(const Pieces&... pieces) {
  return absl::UnimplementedError(absl::StrCat(pieces...));
}

// Reads a text that must be one of `known`, in any case. The first is the
// default.
absl::StatusOr<std::string> ReadChoice(
    const JsonObject& json, std::string_view key,
    std::initializer_list<std::string_view> known) {
  ASSIGN_OR_RETURN(const std::string value,
                   json.Text(key, std::string(*known.begin())));
  for (const std::string_view choice : known) {
    if (absl::EqualsIgnoreCase(value, choice)) return std::string(choice);
  }
  return Unsupported(key, " is ", Quote(value), ", but must be ",
                     known.size() > 1 ? "one of " : "",
                     absl::StrJoin(known, ", "));
}

// Refuses each of `keys` unless it is absent, false or an empty object.
absl::Status RequireUnset(const JsonObject& json,
                          std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (!json.Boolean(key, false).value_or(true)) continue;
    const absl::StatusOr<JsonObject> object = json.Object(key);
    if (!object.ok() || !object->Keys().empty())
      return Unsupported(key, " is set, which is not supported");
  }
  return absl::OkStatus();
}

// Calls `read` with each member of the object at `key`, if there is one.
template <typename Read>
absl::Status ForEachMember(const JsonObject& json, std::string_view key,
                           const Read& read) {
  if (!json.Has(key)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const JsonObject members, json.Object(key));
  for (const std::string& name : members.Keys()) {
    // A client could not follow a setting's dotted path through such a name.
    std::map<std::string, std::string> discarded;
    const JsonObject parent =
        absl::StrContains(name, '.') ? members.Logged(discarded) : members;
    ASSIGN_OR_RETURN(const JsonObject member, parent.Object(name));
    RETURN_IF_ERROR(
        WithContext(read(member), absl::StrCat(key, " ", Quote(name))));
  }
  return absl::OkStatus();
}

absl::Status AddScheme(const WeightScheme& scheme, Quantization& quantization) {
  std::vector<WeightScheme>& schemes = quantization.schemes;
  if (std::ranges::count(schemes, scheme) == 0) schemes.push_back(scheme);
  if (schemes.size() <= kMaxSchemes) return absl::OkStatus();
  return Unsupported("there are more than ", kMaxSchemes, " different schemes");
}

// Reads the width of a code, which is `fallback` if the key is absent.
absl::StatusOr<int64_t> ReadBits(const JsonObject& json, std::string_view key,
                                 int64_t fallback) {
  ASSIGN_OR_RETURN(const int64_t bits, json.Integer(key, 1, 64, fallback));
  if (bits == 4 || bits == 8) return bits;
  return Unsupported(key, " is ", bits, ", but must be 4 or 8");
}

// Reads group_size, in which -1 means a whole row.
absl::StatusOr<int32_t> ReadGroup(const JsonObject& json, int64_t bits,
                                  int32_t fallback) {
  ASSIGN_OR_RETURN(const double size,
                   json.Number("group_size", -1, kWholeRow, fallback));
  if (size == -1) return kWholeRow;
  const int multiple = bits == 4 ? 8 : 4;
  if (size > 0 && std::fmod(size, multiple) == 0)
    return static_cast<int32_t>(size);
  return Unsupported("group_size is ", size,
                     ", but must be -1 or a multiple of ", multiple);
}

absl::Status ReadBlock(const JsonObject& json, std::string_view key,
                       WeightScheme& scheme) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> block,
                   json.Integers(key, 1, kWholeRow));
  const int multiple = WeightFormat{scheme.code}.code_bits() == 4 ? 8 : 4;
  if (block.size() != 2 || block[1] % multiple != 0) {
    return Unsupported(key, " is ", FormatShape(block),
                       ", but must be rows and a multiple of ", multiple,
                       " columns");
  }
  scheme.rows_per_scale = block[0];
  scheme.group = static_cast<int32_t>(block[1]);
  return absl::OkStatus();
}

absl::StatusOr<Quantization> ParseFp8(const JsonObject& json,
                                      Container container) {
  RETURN_IF_ERROR(ReadChoice(json, "fmt", {"e4m3"}).status());
  RETURN_IF_ERROR(ReadChoice(json, "expert_dtype", {"fp8"}).status());
  RETURN_IF_ERROR(
      ReadChoice(json, "activation_scheme", {"dynamic", "static"}).status());
  WeightScheme scheme = {.group = WeightFormat::Mxfp8().group};
  if (container == Container::kBlockFp8 || json.Has("weight_block_size"))
    RETURN_IF_ERROR(ReadBlock(json, "weight_block_size", scheme));
  return Quantization{container, {scheme}};
}

absl::Status CheckCompressionFormat(const JsonObject& json) {
  return ReadChoice(
             json, "format",
             {"dense", "float-quantized", "int-quantized", "mixed-precision",
              "mxfp4-pack-quantized", "mxfp8-quantized", "naive-quantized",
              "nvfp4-pack-quantized", "pack-quantized"})
      .status();
}

// Reads which weights of a compressed-tensors scheme share a scale.
absl::Status ReadStrategy(const JsonObject& json, int64_t bits,
                          WeightScheme& scheme) {
  ASSIGN_OR_RETURN(
      const std::string strategy,
      ReadChoice(json, "strategy",
                 {"tensor", "channel", "group", "tensor_group", "block"}));
  if (strategy == "block") return ReadBlock(json, "block_structure", scheme);
  if (strategy == "tensor_group" && scheme.code != Code::kFp4)
    return Unsupported("strategy is \"tensor_group\", which only NVFP4 has");
  if (absl::EndsWith(strategy, "group") ||
      (!json.Has("strategy") && json.Has("group_size"))) {
    ASSIGN_OR_RETURN(scheme.group, ReadGroup(json, bits, 0));
  } else if (strategy == "tensor") {
    scheme.rows_per_scale = kWholeRow;
  }
  return absl::OkStatus();
}

// Reads the `weights` of one of compressed-tensors' config_groups.
absl::StatusOr<WeightScheme> ReadCompressedWeights(const JsonObject& json) {
  RETURN_IF_ERROR(RequireUnset(
      json, {"dynamic", "sub_block_structure", "scale_block_structure"}));
  ASSIGN_OR_RETURN(const std::string type,
                   ReadChoice(json, "type", {"int", "float"}));
  ASSIGN_OR_RETURN(const int64_t bits, ReadBits(json, "num_bits", 8));
  WeightScheme scheme = {.code = bits == 4 ? Code::kInt4 : Code::kInt8};
  if (type == "float") scheme.code = bits == 4 ? Code::kFp4 : Code::kFp8;
  RETURN_IF_ERROR(ReadStrategy(json, bits, scheme));
  if (scheme.code == Code::kFp4 && (scheme.rows_per_scale != 1 ||
                                    (scheme.group != 16 && scheme.group != 32)))
    return Unsupported("FP4 needs a group_size of 16 (NVFP4) or 32 (MXFP4)");

  ASSIGN_OR_RETURN(scheme.symmetric, json.Boolean("symmetric", true));
  if (const absl::StatusOr<bool> flag = json.Boolean("actorder", false);
      flag.ok()) {
    scheme.activation_order = *flag;
  } else {
    // With the first two, the columns are back in their own order when saved.
    ASSIGN_OR_RETURN(
        const std::string order,
        ReadChoice(json, "actorder", {"weight", "static", "group", "dynamic"}));
    scheme.activation_order = order == "group" || order == "dynamic";
  }
  if (type == "float" && (!scheme.symmetric || scheme.activation_order)) {
    return Unsupported(
        scheme.symmetric ? "actorder is by group" : "symmetric is false",
        ", which is supported only for integers");
  }
  return scheme;
}

absl::StatusOr<Quantization> ParseCompressedTensors(const JsonObject& json) {
  RETURN_IF_ERROR(
      RequireUnset(json, {"transform_config", "moe_sparsity_config"}));
  if (json.Has("sparsity_config")) {
    // Sparse weights that are stored densely are ordinary weights.
    ASSIGN_OR_RETURN(const JsonObject sparsity, json.Object("sparsity_config"));
    RETURN_IF_ERROR(WithContext(
        ReadChoice(sparsity, "format", {"dense"}).status(), "sparsity_config"));
  }
  RETURN_IF_ERROR(CheckCompressionFormat(json));
  Quantization quantization = {Container::kCompressedTensors};
  const auto read_group = [&](const JsonObject& group) -> absl::Status {
    RETURN_IF_ERROR(CheckCompressionFormat(group));
    if (!group.Has("weights")) return absl::OkStatus();
    ASSIGN_OR_RETURN(const JsonObject weights, group.Object("weights"));
    ASSIGN_OR_RETURN(const WeightScheme scheme, ReadCompressedWeights(weights));
    return AddScheme(scheme, quantization);
  };
  RETURN_IF_ERROR(ForEachMember(json, "config_groups", read_group));
  return quantization;
}

absl::Status AddModelOptScheme(const JsonObject& json,
                               Quantization& quantization) {
  RETURN_IF_ERROR(RequireUnset(json, {"pre_quant_scale", "has_zero_point"}));
  ASSIGN_OR_RETURN(
      const std::string algorithm,
      ReadChoice(json, "quant_algo", {"FP8", "NVFP4", "W4A16_NVFP4"}));
  if (algorithm == "FP8")
    return AddScheme({.rows_per_scale = kWholeRow}, quantization);
  const int32_t group = WeightFormat::Nvfp4().group;
  ASSIGN_OR_RETURN(const int32_t stated, ReadGroup(json, 4, group));
  if (stated != group) return Unsupported("NVFP4 needs a group_size of 16");
  return AddScheme({.code = Code::kFp4, .group = group}, quantization);
}

// Reads the settings of AWQ or GPTQ. Absent ones are as in `scheme`.
absl::StatusOr<WeightScheme> ReadIntegerScheme(const JsonObject& json,
                                               WeightScheme scheme) {
  RETURN_IF_ERROR(
      RequireUnset(json, {"adapter", "rotation", "is_marlin_format"}));
  RETURN_IF_ERROR(ReadChoice(json, "pack_dtype", {"int32"}).status());
  ASSIGN_OR_RETURN(
      const int64_t bits,
      ReadBits(json, "bits", WeightFormat{scheme.code}.code_bits()));
  scheme.code = bits == 4 ? Code::kInt4 : Code::kInt8;
  ASSIGN_OR_RETURN(scheme.group, ReadGroup(json, bits, scheme.group));
  ASSIGN_OR_RETURN(scheme.symmetric, json.Boolean("sym", scheme.symmetric));
  ASSIGN_OR_RETURN(scheme.activation_order,
                   json.Boolean("desc_act", scheme.activation_order));
  return scheme;
}

// Reads the model's scheme, and those that GPTQModel sets for some modules.
absl::StatusOr<Quantization> ParseIntegerSchemes(const JsonObject& json,
                                                 Container container,
                                                 bool symmetric) {
  ASSIGN_OR_RETURN(
      const WeightScheme usual,
      ReadIntegerScheme(
          json, {.code = Code::kInt4, .group = 128, .symmetric = symmetric}));
  Quantization quantization = {container, {usual}};
  const auto read_override = [&](const JsonObject& member) -> absl::Status {
    ASSIGN_OR_RETURN(const WeightScheme scheme,
                     ReadIntegerScheme(member, usual));
    return AddScheme(scheme, quantization);
  };
  RETURN_IF_ERROR(ForEachMember(json, "dynamic", read_override));
  if (const absl::StatusOr<JsonObject> meta = json.Object("meta"); meta.ok())
    RETURN_IF_ERROR(RequireUnset(*meta, {"adapter", "rotation"}));
  return quantization;
}

absl::StatusOr<Quantization> ParseAwq(const JsonObject& json) {
  for (const std::string_view key : {"version", "format", "checkpoint_format"})
    RETURN_IF_ERROR(ReadChoice(json, key, {"gemm"}).status());
  ASSIGN_OR_RETURN(const std::string backend, json.Text("backend", ""));
  if (backend == "llm-awq")
    return Unsupported("backend is \"llm-awq\", whose packing is not read");
  ASSIGN_OR_RETURN(const bool zero_point, json.Boolean("zero_point", true));
  ASSIGN_OR_RETURN(Quantization quantization,
                   ParseIntegerSchemes(json, Container::kAwq, !zero_point));
  for (const WeightScheme& scheme : quantization.schemes) {
    if (scheme.code != Code::kInt4)
      return Unsupported("bits is 8, but must be 4 for AWQ");
  }
  return quantization;
}

absl::StatusOr<Quantization> ParseGptq(const JsonObject& json) {
  ASSIGN_OR_RETURN(const std::string format,
                   ReadChoice(json, "format", {"gptq", "gptq_v2"}));
  ASSIGN_OR_RETURN(const std::string alias,
                   ReadChoice(json, "checkpoint_format", {"gptq", "gptq_v2"}));
  if (json.Has("format") && json.Has("checkpoint_format") && format != alias) {
    return InvalidArgument("format is ", Quote(format),
                           ", but checkpoint_format is ", Quote(alias));
  }
  const bool second = format == "gptq_v2" || alias == "gptq_v2";
  return ParseIntegerSchemes(
      json, second ? Container::kGptqV2 : Container::kGptqV1, true);
}

}  // namespace

absl::StatusOr<Quantization> ParseModelOptQuantization(const JsonObject& json) {
  ASSIGN_OR_RETURN(const JsonObject settings, json.Has("quantization")
                                                  ? json.Object("quantization")
                                                  : json);
  Quantization quantization = {Container::kModelOpt};
  const auto add = [&](const JsonObject& layer) {
    return AddModelOptScheme(layer, quantization);
  };
  // There is no algorithm if only the KV cache is quantised.
  ASSIGN_OR_RETURN(const std::string algorithm,
                   settings.Text("quant_algo", ""));
  if (algorithm.empty()) return quantization;
  RETURN_IF_ERROR(absl::AsciiStrToUpper(algorithm) == "MIXED_PRECISION"
                      ? ForEachMember(settings, "quantized_layers", add)
                      : add(settings));
  return quantization;
}

absl::StatusOr<Quantization> ParseQuantization(const JsonObject& json) {
  ASSIGN_OR_RETURN(const std::string method,
                   json.Text("quant_method", "unnamed"));
  if (method == "fp8") return ParseFp8(json, Container::kBlockFp8);
  if (method == "mxfp8") return ParseFp8(json, Container::kMxfp8);
  if (method == "mxfp4") return Quantization{Container::kMxfp4};
  if (method == "compressed-tensors") return ParseCompressedTensors(json);
  if (method == "awq") return ParseAwq(json);
  if (method == "gptq") return ParseGptq(json);
  // Early releases of ModelOpt name only the algorithm.
  if (method == "modelopt" || (method == "unnamed" && json.Has("quant_algo")))
    return ParseModelOptQuantization(json);
  return Unsupported(
      "the method ", Quote(method),
      " is not supported; the supported ones are awq, "
      "compressed-tensors, fp8, gptq, modelopt, mxfp4 and mxfp8");
}

}  // namespace moegate

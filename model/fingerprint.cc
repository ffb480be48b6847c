// A spec is hashed as text, in two parts:
//
// - BaseDescription writes the original fields, whatever their values. Users
//   have pinned ids that were computed from it, so it must never change.
// - The ExtraFields overloads write every other field, but only when it is not
//   at its default. A model that does not use the field thus keeps its id.
//
// Each overload unpacks its struct with a structured binding, which stops
// compiling when the struct gains a field. If that brought you here, add the
// field to the binding, and append UnlessDefault(...) for it to the result. If
// the field is itself a struct, give it an overload and append Nested(...).

#include "model/fingerprint.h"

#include <string_view>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "model/sha256.h"

namespace moegate {
namespace {

std::string BaseDescription(const LayerSpec& layer) {
  const GateRule& rule = layer.rule;
  std::string text = absl::StrFormat(
      "%s %s %d %d %d %a %d %d %d %a", layer.name, Name(layer.gate.format),
      rule.top_k, rule.renormalize, static_cast<int>(rule.score), rule.scale,
      rule.groups, rule.top_groups, rule.group_leaders, rule.jitter);
  const CapacityRule& capacity = rule.capacity;
  absl::StrAppendFormat(&text, "\n%d %d %d %a %d %d %a %d %d",
                        rule.hierarchical, static_cast<int>(rule.second),
                        rule.renormalize_survivors, rule.min_weight_sum,
                        static_cast<int>(capacity.size), capacity.count,
                        capacity.factor, capacity.per_sequence,
                        static_cast<int>(capacity.priority));
  for (const std::vector<int32_t>& allowed : rule.modalities)
    absl::StrAppend(&text, "\n", absl::StrJoin(allowed, ","));
  for (const ExpertSpec* expert : layer.AllExperts()) {
    const ExpertShape& shape = expert->shape;
    absl::StrAppendFormat(&text, "\n%s %d %d %d %d %d %s %a %d",
                          Name(shape.formats.up), shape.formats.up.group,
                          expert->rows_per_scale, shape.hidden, shape.width,
                          shape.gated, Name(shape.activation), shape.limit,
                          shape.weighs_input);
  }
  return text;
}

// Describes a number, a flag or an enum exactly. `label` is hashed, so it must
// stay as it is even if the field is renamed.
template <typename T>
std::string UnlessDefault(std::string_view label, T value, T default_value) {
  if (value == default_value) return "";
  if constexpr (std::is_floating_point_v<T>) {
    return absl::StrFormat(" %s=%a", label, value);
  } else {
    return absl::StrFormat(" %s=%d", label, static_cast<int64_t>(value));
  }
}

// Labels the extra fields of a member, if it has any.
std::string Nested(std::string_view label, std::string_view fields) {
  return fields.empty() ? "" : absl::StrCat(" ", label, "{", fields, "}");
}

// The original formats are told apart by their name and group.
std::string ExtraFields(const WeightFormat& format) {
  const auto& [code, scale, group, zero_points, row_scale] = format;
  const Scale original = code == Code::kFp8   ? Scale::kF32
                         : code == Code::kFp4 ? Scale::kPowerOfTwo
                                              : Scale::kNone;
  return absl::StrCat(UnlessDefault("scale", scale, original),
                      UnlessDefault("zero_points", zero_points, false),
                      UnlessDefault("row_scale", row_scale, false));
}

std::string ExtraFields(const ExpertShape& shape) {
  const auto& [formats, hidden, width, gated, activation, limit, weighs_input,
               reorders_input] = shape;
  const auto& [up, down] = formats;
  return absl::StrCat(
      Nested("type", ExtraFields(up)),
      Nested("down", down == up ? ""
                                : absl::StrCat(Name(down), " ", down.group,
                                               ExtraFields(down))),
      UnlessDefault("reorders_input", reorders_input, false));
}

std::string ExtraFields(const ExpertSpec& expert) {
  const auto& [shape, rows_per_scale] = expert;
  return Nested("shape", ExtraFields(shape));
}

// A gate's size follows from the experts and the rule. Its encoding shows in
// its bytes, which the digest of the weights covers.
std::string ExtraFields(const MatrixSpec& matrix) {
  const auto& [format, rows, columns] = matrix;
  return Nested("type", ExtraFields(format));
}

std::string ExtraFields(const CapacityRule& capacity) {
  const auto& [size, count, factor, minimum, per_sequence, priority] = capacity;
  return UnlessDefault("minimum", minimum, CapacityRule().minimum);
}

std::string ExtraFields(const GateRule& rule) {
  const auto& [top_k, renormalize, score, scale, groups, top_groups,
               group_leaders, jitter, hierarchical, modalities, second,
               capacity, renormalize_survivors, min_weight_sum] = rule;
  return Nested("capacity", ExtraFields(capacity));
}

template <typename T>
std::string ExtraFields(const std::vector<T>& list) {
  std::string text;
  for (size_t i = 0; i < list.size(); ++i)
    text += Nested(absl::StrCat(i), ExtraFields(list[i]));
  return text;
}

template <typename T>
std::string ExtraFields(const std::optional<T>& member) {
  return member ? ExtraFields(*member) : "";
}

// `name` stands for `index`. A selection bias or a shared gate adds its bytes
// to the digest of the weights, so its presence needs no text.
std::string ExtraFields(const LayerSpec& layer) {
  const auto& [index, name, rule, gate, group_gates, has_selection_bias,
               experts, shared, shared_gate] = layer;
  return absl::StrCat(Nested("rule", ExtraFields(rule)),
                      Nested("gate", ExtraFields(gate)),
                      Nested("group_gates", ExtraFields(group_gates)),
                      Nested("experts", ExtraFields(experts)),
                      Nested("shared", ExtraFields(shared)),
                      Nested("shared_gate", ExtraFields(shared_gate)));
}

// `model_type` changes no result, and the layers have their own fingerprints.
// Routers and services compare only those, so a field that changes what an
// expert computes belongs in LayerSpec.
std::string ExtraFields(const ModelSpec& model) {
  [[maybe_unused]] const auto& [model_type, layers] = model;
  return "";
}

}  // namespace

Fingerprint LayerFingerprint(const LayerSpec& layer,
                             const std::string& weights_digest) {
  return {.samples = weights_digest,
          .layer = Sha256()
                       .Update(weights_digest)
                       .Update(BaseDescription(layer))
                       .Update(ExtraFields(layer))
                       .Finish()};
}

std::string CheckpointId(const ModelSpec& model,
                         std::span<const Fingerprint> fingerprints) {
  Sha256 hash;
  for (const Fingerprint& fingerprint : fingerprints)
    hash.Update(fingerprint.layer);
  return hash.Update(ExtraFields(model)).Finish();
}

}  // namespace moegate

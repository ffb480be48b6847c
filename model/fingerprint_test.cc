#include "model/fingerprint.h"

#include <set>

#include "gtest/gtest.h"

namespace moegate {
namespace {

TEST(FingerprintTest, EveryFieldThatChangesTheResultChangesTheFingerprint) {
  LayerSpec layer = {.name = "0", .experts = {{}, {}}};
  GateRule& rule = layer.rule;
  CapacityRule& capacity = rule.capacity;
  ExpertSpec& expert = layer.experts.back();
  std::set<std::string> seen = {LayerFingerprint(layer, "a").layer};
  // Sets a field, and returns whether that gave a fingerprint not seen before.
  const auto counts = [&]<typename T>(T& field,
                                      const std::type_identity_t<T>& value) {
    field = value;
    return seen.insert(LayerFingerprint(layer, "a").layer).second;
  };

  EXPECT_TRUE(seen.insert(LayerFingerprint(layer, "b").layer).second);
  EXPECT_TRUE(counts(layer.name, "1"));
  EXPECT_TRUE(counts(layer.gate.format.code, Code::kF16));
  EXPECT_TRUE(counts(layer.shared, ExpertSpec()));

  EXPECT_TRUE(counts(rule.top_k, 2));
  EXPECT_TRUE(counts(rule.renormalize, true));
  EXPECT_TRUE(counts(rule.score, GateRule::Score::kSigmoid));
  EXPECT_TRUE(counts(rule.scale, 1.0000001F));
  EXPECT_TRUE(counts(rule.groups, 2));
  EXPECT_TRUE(counts(rule.top_groups, 2));
  EXPECT_TRUE(counts(rule.group_leaders, 2));
  EXPECT_TRUE(counts(rule.jitter, 0.1F));
  EXPECT_TRUE(counts(rule.hierarchical, true));
  EXPECT_TRUE(counts(rule.modalities, {{0}, {1}}));
  EXPECT_TRUE(counts(rule.second, GateRule::Second::kSampled));
  EXPECT_TRUE(counts(rule.renormalize_survivors, true));
  EXPECT_TRUE(counts(rule.min_weight_sum, 1e-6F));

  EXPECT_TRUE(counts(capacity.size, CapacityRule::Size::kCount));
  EXPECT_TRUE(counts(capacity.count, 3));
  EXPECT_TRUE(counts(capacity.factor, 1.25));
  EXPECT_TRUE(counts(capacity.minimum, 3));
  EXPECT_TRUE(counts(capacity.minimum, 4));
  EXPECT_TRUE(counts(capacity.per_sequence, true));
  EXPECT_TRUE(counts(capacity.priority, CapacityRule::Priority::kRank));

  EXPECT_TRUE(counts(expert.rows_per_scale, 128));
  for (WeightFormat* format :
       {&expert.shape.formats.up, &expert.shape.formats.down}) {
    EXPECT_TRUE(counts(format->code, Code::kBf16));
    EXPECT_TRUE(counts(format->code, Code::kFp8));
    EXPECT_TRUE(counts(format->scale, Scale::kF32));
    EXPECT_TRUE(counts(format->scale, Scale::kF16));
    EXPECT_TRUE(counts(format->group, 64));
    EXPECT_TRUE(counts(format->zero_points, true));
    EXPECT_TRUE(counts(format->row_scale, true));
  }
  EXPECT_TRUE(counts(expert.shape.reorders_input, true));
  EXPECT_TRUE(counts(expert.shape.hidden, 8));
  EXPECT_TRUE(counts(expert.shape.width, 8));
  EXPECT_TRUE(counts(expert.shape.gated, true));
  EXPECT_TRUE(counts(expert.shape.activation, Activation::kSilu));
  EXPECT_TRUE(counts(expert.shape.limit, 7));
  EXPECT_TRUE(counts(expert.shape.weighs_input, true));
}

}  // namespace
}  // namespace moegate

#include "model/storage/checkpoint.h"

#include <functional>

#include "base/testing.h"
#include "model/fingerprint.h"
#include "model/storage/matrix_reader.h"
#include "model/storage/synthetic_model.h"
#include "nlohmann/json.hpp"

namespace moegate {
namespace {

using Json = nlohmann::json;

absl::StatusOr<Fingerprint> FirstFingerprint(const Checkpoint& checkpoint) {
  const LayerSpec& layer = checkpoint.spec().layers.front();
  ASSIGN_OR_RETURN(const std::string digest,
                   checkpoint.source()->DigestWeights(layer));
  return LayerFingerprint(layer, digest);
}

class CheckpointTest : public testing::Test {
 protected:
  CheckpointTest() {
    CHECK_OK(WriteSyntheticCheckpoint(
        {.layers = 2, .experts = 3, .hidden = 200, .width = 300}, folder_));
    config_ = Json::parse(std::ifstream(folder_ / "config.json"));
    for (const auto& [name, tensor] :
         Unwrap(OpenSafetensors(folder_ / "model.safetensors"))) {
      tensors_[name] = {
          name, tensor.dtype, tensor.shape,
          Unwrap(tensor.file->ReadText(tensor.offset, tensor.bytes))};
    }
  }

  absl::StatusOr<Checkpoint> Open(const Json& config_changes = Json::object()) {
    Json config = config_;
    config.update(config_changes);
    WriteFile(folder_ / "config.json", config.dump());
    std::vector<TensorToWrite> tensors;
    tensors.reserve(tensors_.size());
    for (const auto& [name, tensor] : tensors_) tensors.push_back(tensor);
    CHECK_OK(WriteSafetensors(folder_ / "model.safetensors", tensors));
    return Checkpoint::Open(folder_.string());
  }

  std::string Identity(const Json& config_changes = Json::object()) {
    return Unwrap(FirstFingerprint(Unwrap(Open(config_changes)))).layer;
  }

  const std::filesystem::path folder_ = TestFolder();
  Json config_;
  std::map<std::string, TensorToWrite> tensors_;
};

TEST_F(CheckpointTest, DescribesItsLayers) {
  const Checkpoint checkpoint = Unwrap(Open(
      {{"moe_layers", {1}}, {"unknown", 1}, {"quantization_config", nullptr}}));
  ASSERT_EQ(checkpoint.spec().layers.size(), 1);
  const LayerSpec& layer = checkpoint.spec().layers.front();
  EXPECT_EQ(layer.name, "1");
  EXPECT_EQ(layer.rule.top_k, 2);
  EXPECT_TRUE(layer.rule.renormalize);
  EXPECT_FALSE(layer.experts[2].shape.gated);
  EXPECT_EQ(checkpoint.stored(layer).experts[2].up.weights->name,
            "layers.1.experts.2.w1.weight");
  EXPECT_EQ(checkpoint.spec().BytesPerExpertId(), 2 * 200 * 300 * 2);
}

TEST_F(CheckpointTest, AClientHoldsNoLayerPastTheModelsDepth) {
  for (const std::string name :
       {"layers.0.norm", "layers.1.norm", "layers.2.norm", "head"})
    tensors_[name] = {name, "F32", {1}, "1234"};
  EXPECT_EQ(Unwrap(Open({{"num_hidden_layers", 1}})).ClientBytes(), 4);
  for (auto& [name, tensor] : tensors_) tensor.name = "model." + name;
  EXPECT_EQ(Unwrap(Open({{"num_hidden_layers", 1}})).ClientBytes(), 4);
}

TEST_F(CheckpointTest, NamesEachFaultOfTheConfig) {
  EXPECT_THAT(
      Open({{"model_type", "llama"}}),
      FailsWith("unknown model_type \"llama\"; the supported ones are "));
  EXPECT_THAT(Open({{"format_version", 2}}), FailsWith("format_version is 2"));
  EXPECT_THAT(Open({{"hidden_act", "mish"}}),
              FailsWith("unknown activation \"mish\""));
  EXPECT_THAT(Open({{"hidden_act", nullptr}}),
              FailsWith("\"hidden_act\" is missing"));
  EXPECT_THAT(Open({{"quantization_config", {{"quant_method", "hqq"}}}}),
              FailsWith("\"hqq\""));
  EXPECT_THAT(
      Open({{"quantization_config",
             {{"quant_method", "fp8"}, {"weight_block_size", {128, 6}}}}}),
      FailsWith("a multiple of 4 columns"));
  EXPECT_THAT(Open({{"num_experts_per_tok", 4}}),
              FailsWith("from 1 to 3, not 4"));
  EXPECT_THAT(Open({{"norm_topk_prob", "yes"}}),
              FailsWith("must be true or false, not \"yes\""));
  EXPECT_THAT(Open({{"num_hidden_layers", 1e18}}),
              FailsWith("num_hidden_layers"));
  EXPECT_THAT(Open({{"num_hidden_layers", 3}}),
              FailsWith("\"layers.2.gate.weight\" is missing"));
  EXPECT_THAT(Open({{"moe_layers", {2}}}), FailsWith("from 0 to 1, not 2"));
  EXPECT_THAT(Open({{"moe_layers", Json::array()}}),
              FailsWith("none of the 2 layers"));
  EXPECT_THAT(
      Open({{"intermediate_size", 7}}),
      FailsWith("has shape [300, 200] but config.json implies [7, 200]"));
}

TEST_F(CheckpointTest, NamesEachFaultOfTheTensors) {
  TensorToWrite& down = tensors_["layers.1.experts.2.w2.weight"];
  down.dtype = "F16";
  EXPECT_EQ(Unwrap(Open()).spec().layers[1].experts[2].shape.formats,
            ExpertFormats(WeightFormat::Plain(DType::kBf16),
                          WeightFormat::Plain(DType::kF16)));
  down.dtype = "I16";
  EXPECT_THAT(Open(), FailsWith("\"layers.1.experts.2.w2.weight\" is I16"));
  // One gated expert makes the layer gated, so the others are incomplete.
  tensors_["extra"] = tensors_["layers.0.experts.1.w1.weight"];
  tensors_["extra"].name = "layers.0.experts.1.w3.weight";
  EXPECT_THAT(Open(), FailsWith("\"layers.0.experts.0.w3.weight\" is missing"));
}

TEST_F(CheckpointTest, RefusesUnreadTensorsUnderTheGatesAndExperts) {
  for (const std::string name :
       {"layers.1.gate.noise.weight", "layers.0.group_gates.0.weight",
        "layers.1.experts.3.w1.weight", "layers.0.experts.0.norm.weight"}) {
    tensors_["extra"] = {name, "F32", {1}, "1234"};
    EXPECT_THAT(Open(),
                FailsWith("tensor \"" + name + "\" is in the MoE block"));
  }
}

TEST_F(CheckpointTest, OurFormatMayHoldOtherWeightsAndKeys) {
  const std::string identity = Identity();
  for (const std::string name :
       {"layers.0.attention.weight", "layers.0.gate_norm.weight",
        "layers.0.experts_norm.weight", "_orig_mod.head.weight"})
    tensors_[name] = {name, "F32", {1}, "1234"};
  EXPECT_EQ(Identity({{"scoring_func", "mine"}, {"transformers_weights", "x"}}),
            identity);
}

TEST_F(CheckpointTest, AnOverwriteThatMissesTheSamplesIsAnError) {
  const std::string identity = Identity();
  const std::filesystem::path file = folder_ / "model.safetensors";
  // So that the write has another time even on a coarse clock.
  std::filesystem::last_write_time(
      file, std::filesystem::last_write_time(file) - std::chrono::hours(1));
  const Checkpoint checkpoint = Unwrap(Checkpoint::Open(folder_.string()));
  const StoredMatrix& up =
      checkpoint.stored(checkpoint.spec().layers.front()).experts[1].up;
  const MatrixSource source = Unwrap(OpenMatrix(up));
  std::vector<std::byte> rows(up.bytes());
  ASSERT_THAT(source.read(0, up.rows, rows.data()), IsOk());

  std::fstream(file, std::ios::in | std::ios::out)
      .seekp(up.weights->offset + 5000)
      .write("edit", 4);
  const Checkpoint edited = Unwrap(Checkpoint::Open(folder_.string()));
  ASSERT_EQ(Unwrap(FirstFingerprint(edited)).layer, identity);
  EXPECT_THAT(source.read(0, up.rows, rows.data()), FailsWith("has changed"));
  EXPECT_THAT(FirstFingerprint(checkpoint), FailsWith("has changed"));
}

TEST_F(CheckpointTest, AFileCutShortAfterOpeningIsAnError) {
  const Checkpoint checkpoint = Unwrap(Open());
  std::filesystem::resize_file(folder_ / "model.safetensors", 100);
  EXPECT_THAT(FirstFingerprint(checkpoint),
              FailsWith("model.safetensors has changed since"));
}

TEST_F(CheckpointTest, TheFingerprintFollowsWhatTheLayerComputes) {
  std::set<std::string> seen = {Identity()};
  tensors_["a"] = {"a", "U8", {3}, "odd"};  // moves every other tensor
  tensors_["layers.1.gate.bias"].data[0] ^= 1;
  EXPECT_TRUE(seen.contains(Identity()));

  EXPECT_TRUE(seen.insert(Identity({{"hidden_act", "relu"}})).second);
  EXPECT_TRUE(seen.insert(Identity({{"norm_topk_prob", false}})).second);
  for (const char* name : {"gate.weight", "gate.bias", "experts.2.w1.weight",
                           "experts.0.w2.weight", "experts.1.w2.bias"}) {
    tensors_[absl::StrCat("layers.0.", name)].data.back() ^= 1;
    EXPECT_TRUE(seen.insert(Identity()).second) << name;
  }
}

}  // namespace
}  // namespace moegate

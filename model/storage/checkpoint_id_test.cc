// Users pin `checkpoint_id`, so the ids here must never be updated: a failure
// means that a change would break those users. A released moegate computed
// them, with `moegate inspect` on the folders that these tests write.

#include "absl/strings/substitute.h"
#include "base/testing.h"
#include "model/fingerprint.h"
#include "model/storage/checkpoint.h"
#include "nlohmann/json.hpp"

namespace moegate {
namespace {

using Json = nlohmann::json;
using Shape = std::vector<int64_t>;

constexpr int64_t kExperts = 4;
// An f32 matrix of this size is sampled, and a 16-bit one is hashed whole.
constexpr int64_t kHidden = 192;
constexpr int64_t kWidth = 96;

std::string IdOf(const Checkpoint& checkpoint) {
  std::vector<Fingerprint> fingerprints;
  for (const LayerSpec& layer : checkpoint.spec().layers) {
    fingerprints.push_back(LayerFingerprint(
        layer, Unwrap(checkpoint.source()->DigestWeights(layer))));
  }
  return CheckpointId(checkpoint.spec(), fingerprints);
}

class CheckpointIdTest : public testing::Test {
 protected:
  // Adds a tensor under `block_`. Its bytes come from a generator that is
  // written out here, so that they do not depend on any library.
  void Add(const std::string& name, const Shape& shape,
           const std::string& dtype) {
    int64_t bytes = dtype == "F32" ? 4 : dtype.ends_with("16") ? 2 : 1;
    for (const int64_t size : shape) bytes *= size;
    std::string data(bytes, '\0');
    for (char& byte : data) {
      state_ = state_ * 1664525 + 1013904223;
      byte = static_cast<char>(state_ >> 26);
    }
    tensors_.push_back({block_ + name, dtype, shape, std::move(data)});
  }

  void AddGate(const std::string& name, int64_t rows = kExperts) {
    Add(name + ".weight", {rows, kHidden}, "BF16");
    if (biased_) Add(name + ".bias", {rows}, "F32");
  }

  // The last of `modules` is the down projection.
  void AddExpert(const std::string& prefix,
                 const std::vector<std::string>& modules) {
    for (const std::string& module : modules) {
      const Shape shape = module == modules.back() ? Shape{kHidden, kWidth}
                                                   : Shape{kWidth, kHidden};
      Add(prefix + module + ".weight", shape, dtype_);
      if (biased_) Add(prefix + module + ".bias", {shape[0]}, "F32");
      if (dtype_ == "F8_E4M3")
        Add(prefix + module + ".weight_scale_inv",
            {(shape[0] + 63) / 64, shape[1] / 32}, "F32");
    }
  }

  void AddExperts(const std::vector<std::string>& modules,
                  std::string_view prefix = "experts.$0.") {
    for (int id = 0; id < kExperts; ++id)
      AddExpert(absl::Substitute(prefix, id), modules);
  }

  void AddProjections(const std::string& shared_expert = "") {
    const std::vector<std::string> modules = {"gate_proj", "up_proj",
                                              "down_proj"};
    AddGate("gate");
    AddExperts(modules);
    if (!shared_expert.empty()) AddExpert(shared_expert + ".", modules);
  }

  void AddTransposedExperts() {
    Add("experts.gate_up_proj", {kExperts, kHidden, 2 * kWidth}, dtype_);
    Add("experts.down_proj", {kExperts, kWidth, kHidden}, dtype_);
  }

  void AddGptOssGateAndBiases() {
    biased_ = true;
    AddGate("router");
    Add("experts.gate_up_proj_bias", {kExperts, 2 * kWidth}, "BF16");
    Add("experts.down_proj_bias", {kExperts, kHidden}, "BF16");
  }

  void AddLlama4() {
    AddGate("router");
    AddTransposedExperts();
    AddExpert("shared_expert.", {"gate_proj", "up_proj", "down_proj"});
  }

  // The config of a one-layer decoder, with `keys` added.
  static Json Decoder(const std::string& model_type,
                      const Json& keys = Json::object()) {
    Json config = {
        {"model_type", model_type},        {"num_hidden_layers", 1},
        {"hidden_size", kHidden},          {"intermediate_size", kWidth},
        {"moe_intermediate_size", kWidth}, {"num_experts", kExperts},
        {"num_local_experts", kExperts},   {"n_routed_experts", kExperts},
        {"num_experts_per_tok", 2}};
    config.update(keys);
    return config;
  }

  static Json OwnFormat(Json keys) {
    keys.update({{"format_version", 1},
                 {"hidden_act", "gelu"},
                 {"norm_topk_prob", true}});
    return Decoder("moegate", keys);
  }

  std::string Id(const Json& config) {
    const std::filesystem::path folder = TestFolder();
    WriteFile(folder / "config.json", config.dump());
    CHECK_OK(WriteSafetensors(folder / "model.safetensors", tensors_));
    return IdOf(Unwrap(Checkpoint::Open(folder.string())));
  }

  // These apply to the tensors that are added next.
  std::string block_ = "model.layers.0.mlp.";
  std::string dtype_ = "F32";
  bool biased_ = false;

 private:
  std::vector<TensorToWrite> tensors_;
  uint32_t state_ = 1;
};

TEST_F(CheckpointIdTest, DeepSeekV2) {
  AddProjections("shared_experts");
  const Json config =
      Decoder("deepseek_v2", {{"n_shared_experts", 1},
                              {"topk_method", "group_limited_greedy"},
                              {"n_group", 2},
                              {"topk_group", 1},
                              {"routed_scaling_factor", 1.7}});
  EXPECT_EQ(Id(config),
            "578ddd72060eea89a2aba322966ebb7b325b964da52b1373b5be90c0b851483f");
}

TEST_F(CheckpointIdTest, DeepSeekV3InFp8) {
  dtype_ = "F8_E4M3";
  AddProjections("shared_experts");
  Add("gate.e_score_correction_bias", {kExperts}, "F32");
  const Json config =
      Decoder("deepseek_v3",
              {{"first_k_dense_replace", 0},
               {"n_group", 2},
               {"topk_group", 1},
               {"quantization_config",
                {{"quant_method", "fp8"}, {"weight_block_size", {64, 32}}}}});
  EXPECT_EQ(Id(config),
            "e6c3e3b2dd5559a4736e834571612fd0515f983854e37d2d062765d77c10dbd4");
}

TEST_F(CheckpointIdTest, Glm4) {
  block_ = "model.layers.1.mlp.";
  dtype_ = "BF16";
  AddProjections("shared_experts");
  Add("gate.e_score_correction_bias", {kExperts}, "F32");
  EXPECT_EQ(Id(Decoder("glm4_moe", {{"num_hidden_layers", 2}})),
            "5f55ef8aac14d60085a1499045f016e88f30005cb3604e6eb7e0dd3f0caffcfc");
}

TEST_F(CheckpointIdTest, GptOss) {
  AddGptOssGateAndBiases();
  AddTransposedExperts();
  EXPECT_EQ(Id(Decoder("gpt_oss")),
            "1c862f38e37a1ac2f579637a07a529dce794a927b01953f116ca0017f53e069e");
}

TEST_F(CheckpointIdTest, GptOssInMxfp4) {
  AddGptOssGateAndBiases();
  Add("experts.gate_up_proj_blocks", {kExperts, 2 * kWidth, kHidden / 32, 16},
      "U8");
  Add("experts.gate_up_proj_scales", {kExperts, 2 * kWidth, kHidden / 32},
      "U8");
  Add("experts.down_proj_blocks", {kExperts, kHidden, kWidth / 32, 16}, "U8");
  Add("experts.down_proj_scales", {kExperts, kHidden, kWidth / 32}, "U8");
  const Json config = Decoder(
      "gpt_oss", {{"swiglu_limit", 6.5},
                  {"quantization_config", {{"quant_method", "mxfp4"}}}});
  EXPECT_EQ(Id(config),
            "78efa4132a9f52308d8c73343abbee7698646205fac6feecdb39b2aecbcdd704");
}

TEST_F(CheckpointIdTest, Granite) {
  block_ = "model.layers.0.block_sparse_moe.";
  AddGate("router.layer");
  Add("input_linear.weight", {kExperts, 2 * kWidth, kHidden}, "F32");
  Add("output_linear.weight", {kExperts, kHidden, kWidth}, "F32");
  EXPECT_EQ(Id(Decoder("granitemoe")),
            "d8f4a954927e0df7a4e12468fdd32be98a62d90fe9b11d5817b487ba70246b20");
}

TEST_F(CheckpointIdTest, Llama4) {
  block_ = "language_model.model.layers.0.feed_forward.";
  dtype_ = "BF16";
  AddLlama4();
  const Json config = {{"model_type", "llama4"},
                       {"text_config", Decoder("llama4_text")}};
  EXPECT_EQ(Id(config),
            "56e0f05fc2f83b3742a8d24d7668e5f660444c3262f7618ed0f1efc538ba3f09");
}

TEST_F(CheckpointIdTest, Llama4Text) {
  block_ = "model.layers.0.feed_forward.";
  AddLlama4();
  EXPECT_EQ(Id(Decoder("llama4_text")),
            "3443c2029ea9cad92255721e2f2e026b97b1abd8d5f56f73db603ef0e52c6ad7");
}

TEST_F(CheckpointIdTest, Mixtral) {
  block_ = "model.layers.0.block_sparse_moe.";
  dtype_ = "F16";
  AddGate("gate");
  AddExperts({"w1", "w3", "w2"});
  EXPECT_EQ(Id(Decoder("mixtral", {{"hidden_act", "gelu_new"}})),
            "d4398d2c3cf0dbed9ca9109c87bbe1ac0fdbfc8aeb1f0073f071ded5482d2ba4");
}

TEST_F(CheckpointIdTest, Nllb) {
  biased_ = true;
  for (const char* stack : {"encoder", "decoder"}) {
    block_ = absl::StrCat("model.", stack, ".layers.3.ffn.");
    AddGate("router.classifier");
    AddExperts({"fc1", "fc2"}, "experts.expert_$0.");
  }
  const Json config = {{"model_type", "nllb-moe"},
                       {"encoder_layers", 4},
                       {"decoder_layers", 4},
                       {"d_model", kHidden},
                       {"encoder_ffn_dim", kWidth},
                       {"decoder_ffn_dim", kWidth},
                       {"num_experts", kExperts},
                       {"router_bias", true},
                       {"second_expert_policy", "sampling"},
                       {"batch_prioritized_routing", true},
                       {"moe_eval_capacity_token_fraction", 0.3}};
  EXPECT_EQ(Id(config),
            "6819670aaa03cec4bc7bb9fb1c98b513c4e912f19f6970b8874e1897bc84726b");
}

TEST_F(CheckpointIdTest, Olmoe) {
  AddProjections();
  EXPECT_EQ(Id(Decoder("olmoe")),
            "feb0c7fc08602466d3c157f3875b2c0c0e9ed23208c71a909dcf1ac16cb6648e");
}

TEST_F(CheckpointIdTest, Phimoe) {
  block_ = "model.layers.0.block_sparse_moe.";
  AddGate("gate");
  AddExperts({"w1", "w3", "w2"});
  EXPECT_EQ(Id(Decoder("phimoe")),
            "97b528b87bba2475e9212bd8ce7c078e1de2b6a369088e0db55d0daccba8e966");
}

TEST_F(CheckpointIdTest, Qwen2) {
  AddProjections("shared_expert");
  AddGate("shared_expert_gate", 1);
  EXPECT_EQ(
      Id(Decoder("qwen2_moe", {{"shared_expert_intermediate_size", kWidth}})),
      "4cb613f1354830031f16276a42a8e5e12ec5a23b90740301276231a05cdc1d9d");
}

TEST_F(CheckpointIdTest, Qwen2WithAnUnusedSharedGateInFp8) {
  dtype_ = "F8_E4M3";
  AddProjections();
  Add("shared_expert_gate.weight", {1, kHidden}, dtype_);
  Add("shared_expert_gate.weight_scale_inv", {1, kHidden / 32}, "F32");
  const Json config =
      Decoder("qwen2_moe",
              {{"shared_expert_intermediate_size", 0},
               {"quantization_config",
                {{"quant_method", "fp8"}, {"weight_block_size", {64, 32}}}}});
  EXPECT_EQ(Id(config),
            "bf03909dcd3890050058735d764f5de39801c128a98fc4513b1ee3b39e91e30c");
}

TEST_F(CheckpointIdTest, Qwen3Fused) {
  AddGate("gate");
  Add("experts.gate_up_proj", {kExperts, 2 * kWidth, kHidden}, "BF16");
  Add("experts.down_proj", {kExperts, kHidden, kWidth}, "BF16");
  EXPECT_EQ(Id(Decoder("qwen3_moe", {{"norm_topk_prob", true}})),
            "51ef14896204a70d54fe87fe4dc52138de536771bec046dbbdf5ef67b7ea9f52");
}

TEST_F(CheckpointIdTest, Switch) {
  for (const char* block :
       {"encoder.block.1.layer.1.mlp.", "decoder.block.1.layer.2.mlp."}) {
    block_ = block;
    AddGate("router.classifier");
    AddExperts({"wi", "wo"}, "experts.expert_$0.");
  }
  const Json config = {{"model_type", "switch_transformers"},
                       {"num_layers", 2},
                       {"num_decoder_layers", 2},
                       {"encoder_sparse_step", 2},
                       {"decoder_sparse_step", 2},
                       {"d_model", kHidden},
                       {"d_ff", kWidth},
                       {"num_experts", kExperts}};
  EXPECT_EQ(Id(config),
            "cdc35b3ce25fd11aceb8280744ba7d40297054ee1212b21d6596cf45a73e9cfd");
}

TEST_F(CheckpointIdTest, OwnFormatWithGroups) {
  block_ = "layers.0.";
  biased_ = true;
  for (const char* gate : {"gate", "group_gates.0", "group_gates.1"})
    AddGate(gate, 2);
  AddExperts({"w1", "w3", "w2"});
  EXPECT_EQ(Id(OwnFormat({{"num_groups", 2}, {"num_groups_per_tok", 1}})),
            "95c248405b2b802e5a7c8d920b267d2629c96aaf4aef11861d2fc3a10c048575");
}

TEST_F(CheckpointIdTest, OwnFormatWithModalities) {
  block_ = "layers.0.";
  AddGate("gate");
  AddExperts({"w1", "w2"});
  const Json config = OwnFormat(Json::parse(
      R"({"modality_experts": [[0], [1, 2]], "common_experts": [3]})"));
  EXPECT_EQ(Id(config),
            "8fd824650804ad5742f2c65553e4dca0abbe7463e4cc9824ced9022840ccd192");
}

std::vector<float> Weights(const MatrixSource& matrix) {
  CHECK(matrix.format == WeightFormat::Plain(DType::kF32));
  std::vector<float> weights(matrix.rows * matrix.columns);
  CHECK_OK(matrix.read(0, matrix.rows,
                       reinterpret_cast<std::byte*>(weights.data())));
  return weights;
}

// A released moegate.export wrote this folder, so it must not be regenerated.
// Its parameters count up from 0: the gate's weight and bias, and then each
// expert's w1 and w2.
TEST(StoredCheckpointTest, FormatVersion1StillOpens) {
  using testing::ElementsAre;
  const Checkpoint checkpoint =
      Unwrap(Checkpoint::Open("model/storage/testdata/format_1"));
  EXPECT_EQ(IdOf(checkpoint),
            "51a1aaee0ed1ddb272dafe17d69bef1ce21137f707203d1aa12c3c53c1c1c531");

  ASSERT_EQ(checkpoint.spec().layers.size(), 1);
  const LayerSpec& layer = checkpoint.spec().layers.front();
  EXPECT_EQ(layer.experts.size(), 2);
  EXPECT_EQ(layer.rule.top_k, 1);
  const GateSource gate = Unwrap(checkpoint.source()->OpenGate(layer));
  EXPECT_THAT(Weights(gate.gate), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(gate.gate.bias, ElementsAre(4, 5));
  const ExpertSource expert = Unwrap(checkpoint.source()->OpenExpert(layer, 1));
  EXPECT_EQ(expert.shape.activation, Activation::kRelu);
  EXPECT_THAT(Weights(expert.up), ElementsAre(23, 24, 25, 26, 27, 28));
  EXPECT_THAT(expert.up.bias, ElementsAre(29, 30, 31));
  EXPECT_THAT(Weights(expert.down), ElementsAre(32, 33, 34, 35, 36, 37));
  EXPECT_THAT(expert.down.bias, ElementsAre(38, 39));
}

}  // namespace
}  // namespace moegate

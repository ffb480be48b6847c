#include "model/families/quantization.h"

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/testing.h"

namespace moegate {
namespace {

absl::StatusOr<Quantization> Parse(std::string_view method,
                                   std::string_view keys) {
  return ParseQuantization(Unwrap(JsonObject::Parse(
      absl::StrCat(R"({"quant_method": ")", method, "\", ", keys, "}"))));
}

absl::StatusOr<Quantization> ParseWeights(std::string_view keys) {
  return Parse(
      "compressed-tensors",
      absl::StrCat(R"("config_groups": {"g": {"weights": {)", keys, "}}}"));
}

TEST(QuantizationTest, NamesWhatItRefuses) {
  const struct {
    const char* method;
    const char* keys;
    const char* message;
  } cases[] = {
      {"bitsandbytes", R"("bits": 4)", "the method \"bitsandbytes\""},
      {"awq", R"("version": "gemv")", "version is \"gemv\""},
      {"awq", R"("backend": "llm-awq")", "llm-awq"},
      {"awq", R"("bits": 8)", "bits is 8"},
      {"gptq", R"("bits": 3)", "bits is 3"},
      {"gptq", R"("group_size": 12)", "group_size is 12"},
      {"gptq", R"("group_size": 0)", "group_size is 0"},
      {"gptq", R"("checkpoint_format": "marlin")", "\"marlin\""},
      {"gptq", R"("format": "gptq", "checkpoint_format": "gptq_v2")",
       "but checkpoint_format"},
      {"gptq", R"("pack_dtype": "int16")", "pack_dtype is \"int16\""},
      {"gptq", R"("rotation": "hadamard")", "rotation is set"},
      {"gptq", R"("adapter": {"rank": 8})", "adapter is set"},
      {"gptq", R"("dynamic": {"a.b": {"bits": 2}})", "\"a.b\": bits is 2"},
      {"modelopt", R"("quant_algo": "W4A8_AWQ")", "\"W4A8_AWQ\""},
      {"modelopt", R"("quant_algo": "NVFP4", "group_size": 32)",
       "group_size of 16"},
      {"modelopt",
       R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "NVFP4_SVD"}})",
       "\"NVFP4_SVD\""},
      {"compressed-tensors", R"("format": "marlin-24")", "\"marlin-24\""},
      {"compressed-tensors", R"("config_groups": {"g": {"format": "lut-b"}})",
       "\"lut-b\""},
      {"compressed-tensors", R"("transform_config": {"config_groups": {}})",
       "transform_config is set"},
      {"compressed-tensors",
       R"("sparsity_config": {"format": "sparse-24-bitmask"})",
       "sparsity_config: format is \"sparse-24-bitmask\""},
  };
  for (const auto& [method, keys, message] : cases)
    EXPECT_THAT(Parse(method, keys), FailsWith(message)) << keys;
}

TEST(QuantizationTest, NamesWhatItRefusesOfACompressedScheme) {
  EXPECT_THAT(ParseWeights(R"("num_bits": 6)"), FailsWith("num_bits is 6"));
  EXPECT_THAT(ParseWeights(R"("strategy": "token")"), FailsWith("\"token\""));
  EXPECT_THAT(ParseWeights(R"("dynamic": true)"), FailsWith("dynamic is set"));
  EXPECT_THAT(ParseWeights(R"("type": "float", "symmetric": false)"),
              FailsWith("symmetric is false"));
  EXPECT_THAT(
      ParseWeights(R"("type": "float", "num_bits": 4, "group_size": 64)"),
      FailsWith("FP4 needs a group_size"));
}

TEST(QuantizationTest, AcceptsSettingsThatLeaveTheWeightsAlone) {
  EXPECT_THAT(
      Parse(
          "compressed-tensors",
          R"("transform_config": {}, "sparsity_config": {}, "kv_cache_scheme": {"num_bits": 8})"),
      IsOk());
  EXPECT_THAT(Parse("awq", R"("version": "GEMM", "backend": "autoawq")"),
              IsOk());
  EXPECT_THAT(
      Parse("fp8",
            R"("activation_scheme": "static", "weight_block_size": [8, 8])"),
      IsOk());
  EXPECT_FALSE(Unwrap(ParseWeights(R"("group_size": 32, "actorder": "weight")"))
                   .schemes.at(0)
                   .activation_order);
}

}  // namespace
}  // namespace moegate

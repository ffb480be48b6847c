#include "model/storage/containers.h"

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "base/file.h"
#include "base/testing.h"
#include "kernels/expand.h"
#include "model/sha256.h"
#include "model/storage/matrix_reader.h"

namespace moegate {
namespace {

// The files hold the modules a, b and c of [32, 64], and d and e of [64, 32].
// Of the first three, only a and b share an activation order.
class ContainersTest : public testing::Test {
 protected:
  void Open(const std::string& name, std::string_view config) {
    tensors_ = Unwrap(
        OpenSafetensors("tests/data/quantized/" + name + ".safetensors"));
    quantization_ =
        Unwrap(ParseQuantization(Unwrap(JsonObject::Parse(config))));
  }

  StoredMatrix Find(const std::string& module) const {
    const int64_t rows = module < "d" ? 32 : 64;
    return Unwrap(FindMatrix(
        quantization_, {tensors_, ""},
        {.name = module + ".weight", .rows = rows, .columns = 96 - rows}));
  }

  TensorMap tensors_;
  Quantization quantization_;
};

constexpr std::string_view kGptq =
    R"({"quant_method": "gptq", "group_size": 16})";

std::vector<float> Row(const MatrixSource& source, int64_t row) {
  std::vector<float> values(source.columns);
  CHECK_OK(ExpandToF32(source).read(
      row, 1, std::as_writable_bytes(std::span(values)).data()));
  return values;
}

// What regenerate.py recorded in a file's metadata.
JsonObject About(const std::filesystem::path& path) {
  const std::string file = Unwrap(ReadSmallFile(path, 1 << 20));
  const uint32_t length = BitsAt(std::as_bytes(std::span(file)).data(), 4);
  const JsonObject header = Unwrap(JsonObject::Parse(file.substr(8, length)));
  return Unwrap(JsonObject::Parse(
      Unwrap(Unwrap(header.Object("__metadata__")).Text("about"))));
}

TEST_F(ContainersTest, ExpandsToTheSameBitsAsEachLibrary) {
  int matrices = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator("tests/data/quantized")) {
    // NVFP4's three factors are multiplied in another order, which changes the
    // last bit. tests/quantized_checkpoints_test.py covers it.
    if (entry.path().extension() != ".safetensors" ||
        entry.path().stem().string().ends_with("nvfp4"))
      continue;
    const JsonObject about = About(entry.path());
    const JsonObject digests = Unwrap(about.Object("digests"));
    tensors_ = Unwrap(OpenSafetensors(entry.path()));
    quantization_ = Unwrap(ParseQuantization(Unwrap(about.Object("config"))));
    for (const std::string& module : digests.Keys()) {
      const MatrixSource source = Unwrap(OpenMatrix(Find(module)));
      Sha256 hash;
      for (int64_t row = 0; row < source.rows; ++row) {
        std::vector<float> values = Row(source, row);
        for (float& value : values) value += 0.0F;  // as in the digest
        hash.Update({reinterpret_cast<const char*>(values.data()),
                     values.size() * sizeof(float)});
      }
      EXPECT_EQ(hash.Finish(), Unwrap(digests.Text(module)))
          << entry.path() << " " << module;
      ++matrices;
    }
  }
  EXPECT_GT(matrices, 100);
}

TEST_F(ContainersTest, KeepsZeroPointsOnlyIfOneIsNotTheMiddleCode) {
  Open("gptq_int4", kGptq);
  EXPECT_EQ(Find("a").format, (WeightFormat{Code::kInt4, Scale::kF16, 16}));
  EXPECT_FALSE(Find("a").reordered);
  Open("gptq_int4_ordered", kGptq);
  EXPECT_EQ(Find("a").format,
            (WeightFormat{Code::kInt4, Scale::kF16, 16, true}));
}

TEST_F(ContainersTest, WidensOnlyTheScalesOfWideFp8Groups) {
  constexpr std::string_view kConfig =
      R"({"quant_method": "compressed-tensors", "config_groups": {
      "0": {"weights": {"type": "float", "strategy": "channel"}},
      "1": {"weights": {"type": "float", "strategy": "block", "block_structure": [16, 8]}}}})";
  Open("ct_fp8_channel", kConfig);
  EXPECT_EQ(Find("a").format, WeightFormat::Fp8(kWholeRow));
  Open("ct_fp8_block", kConfig);
  EXPECT_EQ(Find("a").format, (WeightFormat{Code::kFp8, Scale::kBf16, 8}));
  Open("mxfp8", R"({"quant_method": "mxfp8"})");
  EXPECT_EQ(Find("a").format, WeightFormat::Mxfp8());
}

TEST_F(ContainersTest, ExpandsGateAndUpOnlyIfTheirOrdersDiffer) {
  Open("gptq_int4_ordered", kGptq);
  ExpertShape shape = {.gated = true};
  ASSERT_THAT(SetEncoding({Find("a"), Find("b"), Find("d")}, shape), IsOk());
  EXPECT_EQ(shape.formats, ExpertFormats(Find("a").format));
  EXPECT_TRUE(shape.reorders_input);
  ASSERT_THAT(SetEncoding({Find("a"), Find("c"), Find("d")}, shape), IsOk());
  EXPECT_EQ(shape.formats,
            ExpertFormats(WeightFormat::Plain(DType::kF32), Find("d").format));
  EXPECT_FALSE(shape.reorders_input);
}

TEST_F(ContainersTest, TheOrderOfDownMovesTheRowsAndBiasOfUp) {
  Open("gptq_int4_ordered", kGptq);
  StoredExpert expert = {.up = Find("a"), .down = Find("d")};
  // The first 32 values of any tensor of floats will do as a bias.
  expert.up.bias = &tensors_.at("b.scales");
  ExpertShape shape;
  ASSERT_THAT(SetEncoding(expert, shape), IsOk());
  const ExpertSource source = Unwrap(OpenExpertMatrices(expert, shape));
  const MatrixSource up = Unwrap(OpenMatrix(expert.up));
  const std::vector<int32_t> order =
      Unwrap(OpenMatrix(expert.down)).input_order;
  ASSERT_EQ(order.size(), 32);
  EXPECT_TRUE(source.down.input_order.empty());
  for (int row = 0; row < 32; ++row) {
    EXPECT_EQ(source.up.bias[row], up.bias[order[row]]);
    EXPECT_EQ(Row(source.up, row), Row(up, order[row]));
  }
}

}  // namespace
}  // namespace moegate

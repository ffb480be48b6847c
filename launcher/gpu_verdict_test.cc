#include "launcher/gpu_verdict.h"

#include "base/testing.h"

namespace moegate {
namespace {

// A cached verdict in format 1.
constexpr std::string_view kStored =
    R"({"failures":{"mma 32x8":"it hung"},"format":1,"seconds":{"cuBLAS":)"
    R"({"bf16":[1.0,2.0,3.0,4.0,5.0,6.0,7.0,8.0,9.0,10.0,0.5]},)"
    R"("wgmma 128x128":{}}})";

TEST(GpuVerdictTest, ReadsAndWritesFormatOne) {
  const GpuVerdict verdict = Unwrap(GpuVerdict::Parse(kStored));
  EXPECT_EQ(verdict.failures.at("mma 32x8"), "it hung");
  EXPECT_EQ(verdict.times.at("cuBLAS").at(DType::kBf16).back(), 0.5);
  EXPECT_TRUE(verdict.times.at("wgmma 128x128").empty());
  EXPECT_TRUE(verdict.Covers(kCublas));
  EXPECT_EQ(verdict.ToJson(), kStored);
}

TEST(GpuVerdictTest, RefusesAnythingElse) {
  EXPECT_THAT(GpuVerdict::Parse(R"({"format":2})"),
              FailsWith("unknown format"));
  for (const std::string_view text :
       {std::string_view("[]"), kStored.substr(0, 60),
        std::string_view(
            R"({"format":1,"failures":{},"seconds":{"cuBLAS":{"f32":[1]}}})")})
    EXPECT_THAT(GpuVerdict::Parse(text), FailsWith("malformed")) << text;
}

TEST(GpuVerdictTest, AProfileReachesTheChildUnchanged) {
  const ModelProfile model = {
      {{WeightFormat::Mxfp4(), 2880, 96, true, Activation::kClampedSwiglu,
        7.1F},
       {WeightFormat::Fp8(128), 2880, 5, false, Activation::kGelu, 0, true}},
      32,
      4};
  const ModelProfile read = Unwrap(ParseModelProfile(ToJson(model)));
  EXPECT_EQ(read.shapes, model.shapes);
  EXPECT_EQ(read.experts, 32);
  EXPECT_EQ(read.top_k, 4);
}

}  // namespace
}  // namespace moegate

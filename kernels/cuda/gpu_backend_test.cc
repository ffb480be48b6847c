// Tests what is particular to the GPU backend, on the emulator: its launches,
// its lanes and its choice of method. backend_test.cc tests its answers.

#include "kernels/cuda/gpu_backend.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <variant>
#include <vector>

#include "base/testing.h"
#include "kernels/synthetic.h"
#include "kernels/testing/emulated_gpu.h"

namespace moegate {
namespace {

using ::testing::ElementsAre;

constexpr ExpertShape kShape = {WeightFormat::Plain(DType::kBf16), 64, 64, true,
                                Activation::kSilu};

class GpuBackendTest : public testing::Test {
 protected:
  void Start(const MethodTimes& times, int experts,
             EmulatorOptions options = {}, int64_t lane_bytes = 1 << 24) {
    options.before_command = [this](const Command& command) {
      commands_.push_back(command);
      return failure_;
    };
    experts_.clear();
    backend_ = Unwrap(GpuBackend::Create(CreateEmulatedGpu(options),
                                         {kShape.hidden, kShape.width, experts},
                                         times, lane_bytes));
    for (int id = 0; id < experts; ++id)
      experts_.push_back(
          Unwrap(backend_->Load(RandomExpert(kShape, true, id))));
  }

  // Sends every row to every expert.
  absl::Status Run(
      int rows, DType dtype = DType::kBf16,
      absl::FunctionRef<bool()> yield = [] { return false; }) {
    std::vector<std::byte> values =
        RandomValues(dtype, rows * kShape.hidden, 1, 0);
    std::vector<int32_t> ids(experts_.size());
    std::iota(ids.begin(), ids.end(), 0);
    const std::vector<float> weights(ids.size(), 1);
    std::vector<BatchRow> batch(rows);
    for (int row = 0; row < rows; ++row) {
      std::byte* const start = &values[row * kShape.hidden * ByteSize(dtype)];
      batch[row] = {start, start, ids, weights};
    }
    commands_.clear();
    return backend_->Run({dtype, experts_, batch}, yield);
  }

  // Names the commands of the last batch.
  std::vector<std::string> Ran() const {
    std::vector<std::string> names;
    for (const Command& command : commands_) {
      if (const auto* product = std::get_if<GroupedProduct>(&command)) {
        names.push_back(MethodName(product->shape));
      } else if (std::holds_alternative<Gemm>(command)) {
        names.push_back(MethodName(kCublas));
      } else {
        names.emplace_back(std::holds_alternative<Step>(command) ? "step"
                                                                 : "copy");
      }
    }
    return names;
  }

  std::vector<Command> commands_;
  absl::Status failure_;
  std::unique_ptr<GpuBackend> backend_;
  std::vector<std::shared_ptr<const ResidentExpert>> experts_;
};

TEST_F(GpuBackendTest, ALayerTakesThreeLaunchesHoweverManyExpertsItUses) {
  for (int method = 0; method < kCublas; ++method) {
    const std::string name = MethodName(method);
    for (const int experts : {1, 40}) {
      Start(MethodTimes::Preferring(method), experts);
      ASSERT_THAT(Run(3), IsOk());
      EXPECT_THAT(Ran(), ElementsAre("copy", name, name, "step", "copy"));
    }
  }
}

TEST_F(GpuBackendTest, WiderRowsTakeOneMoreLaunch) {
  Start(MethodTimes::Preferring(0), 5);
  const std::string name = MethodName(0);
  for (const DType dtype : {DType::kF16, DType::kF32}) {
    ASSERT_THAT(Run(3, dtype), IsOk());
    EXPECT_THAT(Ran(), ElementsAre("copy", "step", name, name, "step", "copy"));
  }
}

TEST_F(GpuBackendTest, EachBatchGetsTheFastestMethodForItsSize) {
  MethodTimes times;
  times.Set(DType::kBf16, 0, {1, 1, 1, 1, 2, 4, 8, 16, 32, 64, 128});
  times.Set(DType::kBf16, kCublas, {3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3});
  Start(times, 2);
  ASSERT_THAT(Run(16), IsOk());
  EXPECT_THAT(Ran(), testing::Contains(MethodName(0)));
  ASSERT_THAT(Run(17), IsOk());
  EXPECT_THAT(Ran(), testing::Contains("cuBLAS"));
  EXPECT_EQ(backend_->kernels(), "bf16: " + MethodName(0) +
                                     " up to 16 rows, then cuBLAS; f16: none; "
                                     "f32: none");
  EXPECT_THAT(Run(1, DType::kF32), FailsWith("no checked kernel"));
}

TEST_F(GpuBackendTest, OnlyHopperGetsWgmma) {
  const int wgmma = kCublas - 1;
  ASSERT_TRUE(kTileShapes[wgmma].wgmma);
  for (const int capability : {80, 89, 90, 100, 120}) {
    Start(MethodTimes::Preferring(wgmma), 1, {.features = {capability}});
    ASSERT_THAT(Run(1), IsOk());
    EXPECT_EQ(Ran()[1] == MethodName(wgmma), capability == 90) << capability;
  }
}

TEST_F(GpuBackendTest, ALongBatchAlternatesBetweenTwoLanes) {
  Start(MethodTimes::Preferring(0), 1, {}, /*lane_bytes=*/1 << 18);
  ASSERT_THAT(Run(600), IsOk());
  std::vector<const std::byte*> buffers;
  for (const Command& command : commands_) {
    if (const auto* upload = std::get_if<Upload>(&command))
      buffers.push_back(upload->host);
  }
  ASSERT_GE(buffers.size(), 3);
  EXPECT_EQ(std::set(buffers.begin(), buffers.end()).size(), 2);
  EXPECT_EQ(std::ranges::adjacent_find(buffers), buffers.end());
}

TEST_F(GpuBackendTest, TheSmallestLaneHoldsARowWithEveryExpert) {
  Start(MethodTimes::Preferring(0), 100, {}, /*lane_bytes=*/1);
  EXPECT_THAT(Run(2, DType::kF32), IsOk());
}

TEST_F(GpuBackendTest, AFaultIsReportedEvenIfTheBatchIsAbandoned) {
  Start(MethodTimes::Preferring(0), 1);
  failure_ = absl::InternalError("an illegal address");
  EXPECT_THAT(Run(100), FailsWith("an illegal address"));
  int yields = 0;
  EXPECT_THAT(Run(100, DType::kBf16, [&] { return ++yields == 2; }),
              FailsWith("an illegal address"));
}

TEST_F(GpuBackendTest, QuantisedWeightsStayCompressed) {
  Start({}, 0);
  for (const WeightFormat format :
       {WeightFormat::Fp8(128), WeightFormat::Mxfp4()}) {
    const ExpertShape shape = {format, 2880, 2880, true, Activation::kSilu};
    EXPECT_LT(backend_->BytesFor(shape), shape.bytes() * 101 / 100);
  }
  for (const WeightFormat format :
       {WeightFormat::Nvfp4(), WeightFormat::Quantized(Code::kQ4),
        WeightFormat{Code::kInt4, Scale::kF16, 32, true}}) {
    const ExpertShape shape = {format, 2880, 2880, true, Activation::kSilu};
    EXPECT_LT(8.0 * backend_->BytesFor(shape) / (3 * 2880 * 2880), 5.02);
  }
}

}  // namespace
}  // namespace moegate

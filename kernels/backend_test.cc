// Runs one suite on every backend: the CPU backend on each instruction set that
// this CPU supports, and the GPU backend with each of its methods, on the
// emulator and on a real GPU if there is one.

#include "kernels/backend.h"

#include <bit>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/testing.h"
#include "hwy/targets.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/vector_ops.h"
#include "kernels/cuda/cuda_gpu.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/quantizer.h"
#include "kernels/reference.h"
#include "kernels/self_check.h"
#include "kernels/synthetic.h"
#include "kernels/testing/emulated_gpu.h"

namespace moegate {
namespace {

constexpr std::array kActivations = {Activation::kRelu, Activation::kGelu,
                                     Activation::kGeluTanh, Activation::kSilu};

constexpr WeightFormat kF32Weights = WeightFormat::Plain(DType::kF32);
constexpr WeightFormat kBf16Weights = WeightFormat::Plain(DType::kBf16);
constexpr std::array kWeightFormats = {
    kF32Weights,           WeightFormat::Plain(DType::kF16),
    kBf16Weights,          WeightFormat::Fp8(128),
    WeightFormat::Fp8(12), WeightFormat::Mxfp4()};
// These differ from each other only in how a weight is decoded.
constexpr auto kFurtherFormats = std::to_array<ExpertFormats>(
    {WeightFormat::Fp8(kWholeRow),
     WeightFormat::Mxfp8(),
     WeightFormat::Nvfp4(),
     WeightFormat{Code::kFp8, Scale::kBf16, 32},
     WeightFormat{Code::kInt4, Scale::kBf16, 32},
     WeightFormat{Code::kInt4, Scale::kF16, 32, /*zero_points=*/true},
     WeightFormat{Code::kInt4, Scale::kF16, 128, /*zero_points=*/true},
     WeightFormat{Code::kInt4, Scale::kF32, 24, /*zero_points=*/true},
     WeightFormat{Code::kInt8, Scale::kBf16, 16},
     WeightFormat{Code::kInt8, Scale::kF32, kWholeRow, /*zero_points=*/true},
     {WeightFormat::Nvfp4(), WeightFormat::Plain(DType::kF16)},
     {kBf16Weights, WeightFormat::Fp8(128)},
     QuantizedFormats(Quantize::kInt4),
     QuantizedFormats(Quantize::kInt8)});

struct Subject {
  enum class Kind : uint8_t { kCpu, kEmulator, kCuda };

  Kind kind;
  // A Highway target on the CPU. On a GPU, it is the method to prefer. A case
  // that the method does not support is run by the first one that does.
  int64_t variant;
};

bool NeverCancel() { return false; }

class BackendTest : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    const auto [kind, variant] = GetParam();
    if (kind == Subject::Kind::kCpu) hwy::SetSupportedTargetsForTest(variant);
    if (kind != Subject::Kind::kCuda) return;
    if (!UsableGpus().ok()) GTEST_SKIP() << UsableGpus().status().message();
    if (!SupportedMethods(OpenTestGpu()->features(),
                          {kBf16Weights, 1, 1, true, Activation::kSilu},
                          DType::kBf16)
             .test(variant))
      GTEST_SKIP() << "this host cannot run that method";
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static std::unique_ptr<Gpu> OpenTestGpu() {
    if (GetParam().kind == Subject::Kind::kEmulator) return CreateEmulatedGpu();
    return Unwrap(OpenGpu(Unwrap(UsableGpus()).front(),
                          /*with_cublas=*/GetParam().variant == kCublas));
  }

  static std::unique_ptr<Backend> Create(const ExpertShape& shape,
                                         int threads = 2, int experts = 4) {
    const BackendLimits limits = {shape.hidden, shape.width, experts};
    if (GetParam().kind == Subject::Kind::kCpu)
      return Unwrap(
          CreateCpuBackend(limits, std::make_shared<ThreadPool>(threads)));
    // The lanes are small, so that batches and matrices take several turns.
    return Unwrap(GpuBackend::Create(
        OpenTestGpu(), limits,
        MethodTimes::Preferring(static_cast<int>(GetParam().variant)),
        /*lane_bytes=*/1 << 20));
  }

  static absl::Status Check(const CheckCase& check) {
    return CheckAgainstReference(*Create(check.shape, 2, check.experts), check);
  }
};

// Loads experts on a backend, and sends every row to all of them with weight 1.
class DenseLayer {
 public:
  DenseLayer(std::shared_ptr<Backend> backend,
             const std::vector<ExpertSource>& sources)
      : backend_(std::move(backend)),
        hidden_(sources.front().shape.hidden),
        ids_(sources.size()),
        weights_(sources.size(), 1) {
    std::iota(ids_.begin(), ids_.end(), 0);
    for (const ExpertSource& source : sources)
      experts_.push_back(Unwrap(backend_->Load(source)));
  }

  // Outputs overwrite inputs, as they do in a service.
  absl::StatusOr<std::vector<std::byte>> Run(
      DType dtype, std::vector<std::byte> values,
      absl::FunctionRef<bool()> yield = NeverCancel) {
    std::vector<BatchRow> rows;
    for (size_t offset = 0; offset < values.size();
         offset += hidden_ * ByteSize(dtype)) {
      rows.push_back({&values[offset], &values[offset], ids_, weights_});
    }
    RETURN_IF_ERROR(backend_->Run({dtype, experts_, rows}, yield));
    return values;
  }

 private:
  std::shared_ptr<Backend> backend_;
  int64_t hidden_;
  std::vector<int32_t> ids_;
  std::vector<float> weights_;
  std::vector<std::shared_ptr<const ResidentExpert>> experts_;
};

TEST_P(BackendTest, MatchesTheReferenceForEveryFormat) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (const WeightFormat weights : kWeightFormats) {
    for (const DType request : kDTypes) {
      for (const Activation activation : kActivations) {
        const ExpertShape shape = {weights, between(16, 150), between(1, 150),
                                   between(0, 1) == 1, activation};
        EXPECT_THAT(Check({shape, between(0, 1) == 1, request, between(1, 4),
                           between(1, 30), random()}),
                    IsOk());
      }
    }
  }
}

TEST_P(BackendTest, MatchesTheReferenceForFurtherFormatsAndInputOrders) {
  std::mt19937 random(2);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (const ExpertFormats formats : kFurtherFormats) {
    for (const DType request : kDTypes) {
      ExpertShape shape = {formats, between(60, 290), between(20, 150),
                           between(0, 3) > 0, Activation::kSilu};
      shape.reorders_input =
          !formats.up.rounds_activations() && between(0, 1) == 1;
      const int rows =
          request == DType::kBf16 ? between(60, 90) : between(1, 20);
      EXPECT_THAT(
          Check({shape, between(0, 1) == 1, request, 2, rows, random()}),
          IsOk());
    }
  }
}

TEST_P(BackendTest, OnlySomeExpertsOfABatchMayReorderTheirInput) {
  ExpertShape shape = {WeightFormat::Nvfp4(), 70, 40, true, Activation::kSilu};
  std::vector sources = {RandomExpert(shape, true, 1)};
  shape.formats.down = kBf16Weights;
  shape.reorders_input = true;
  sources.push_back(RandomExpert(shape, true, 2));
  const std::vector<std::byte> input = RandomValues(DType::kF32, 70, 1, 4);
  ReferenceRow expected(70);
  for (const ExpertSource& source : sources)
    CHECK_OK(AddReferenceExpert(
        source, 1, DecodeRow(DType::kF32, input.data(), 70), expected));
  const auto output =
      Unwrap(DenseLayer(Create(shape), sources).Run(DType::kF32, input));
  EXPECT_LT(RelativeError(DecodeRow(DType::kF32, output.data(), 70), expected),
            Tolerance(DType::kF32));
}

TEST_P(BackendTest, HandlesSizesAroundEveryBoundary) {
  for (const int hidden : {1, 2, 7, 63, 64, 65}) {
    const auto backend = Create({.hidden = hidden, .width = 129});
    for (const int width : {1, 3, 32, 33, 129}) {
      for (const WeightFormat weights : kWeightFormats) {
        const ExpertShape shape = {weights, hidden, width, width != 3,
                                   Activation::kSilu};
        EXPECT_THAT(CheckAgainstReference(*backend, {.shape = shape}), IsOk());
        // In a row of very few values, cancellation can magnify bf16's rounding
        // past any tolerance.
        if (hidden < 63) continue;
        EXPECT_THAT(CheckAgainstReference(
                        *backend, {.shape = shape, .request = DType::kBf16}),
                    IsOk());
      }
    }
  }
}

TEST_P(BackendTest, ClampsAndWeighsInputsWhereAsked) {
  for (const WeightFormat weights : kWeightFormats) {
    for (const DType request : kDTypes) {
      EXPECT_THAT(Check({.shape = {weights, 70, 40, true,
                                   Activation::kClampedSwiglu, 0.75F},
                         .request = request}),
                  IsOk());
      EXPECT_THAT(Check({.shape = {weights, 70, 40, true, Activation::kSilu, 0,
                                   /*weighs_input=*/true},
                         .request = request}),
                  IsOk());
    }
  }
}

TEST_P(BackendTest, EveryFp8CodeIsExact) {
  // The input and the first weight are 1, so the output is the second weight.
  const WeightFormat format = WeightFormat::Fp8(128);
  const ExpertShape shape = {format, 1, 1, false, Activation::kRelu};
  const std::shared_ptr<Backend> backend = Create(shape);
  for (int code = 0; code < 256; ++code) {
    const auto matrix = [&](uint8_t weight) {
      return MatrixSource{format, 1, 1,
                          [weight](int64_t, int64_t, std::byte* out) {
                            const std::array<uint32_t, 2> row = {
                                weight, std::bit_cast<uint32_t>(1.0F)};
                            std::memcpy(out, row.data(), sizeof(row));
                            return absl::OkStatus();
                          }};
    };
    DenseLayer layer(backend, {{shape, {}, matrix(0x38), matrix(code)}});
    const int exponent = code / 8 % 16;
    const double size =
        code % 128 == 127 ? NAN
                          : std::ldexp(code % 8 / 8.0 + (exponent > 0 ? 1 : 0),
                                       std::max(exponent, 1) - 7);
    const auto output =
        Unwrap(layer.Run(DType::kBf16, {std::byte{0x80}, std::byte{0x3f}}));
    EXPECT_THAT(DecodeRow(DType::kBf16, output.data(), 1)[0],
                testing::NanSensitiveDoubleEq(code < 128 ? size : -size))
        << code;
  }
}

TEST_P(BackendTest, EveryMxfp4CodeIsExactAtExtremeScales) {
  const WeightFormat format = WeightFormat::Mxfp4();
  const ExpertShape shape = {format, 1, 1, false, Activation::kRelu};
  const std::shared_ptr<Backend> backend = Create(shape);
  const auto matrix = [&](uint32_t code, uint32_t scale) {
    return MatrixSource{format, 1, 1, [=](int64_t, int64_t, std::byte* out) {
                          std::memcpy(out, std::array{code, scale}.data(), 8);
                          return absl::OkStatus();
                        }};
  };
  constexpr std::array kSizes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  for (const int scale : {2, 120, 127, 136, 252}) {
    for (int code = 0; code < 16; ++code) {
      // The input and the first weight are 1.
      DenseLayer layer(backend,
                       {{shape, {}, matrix(2, 127), matrix(code, scale)}});
      const auto output =
          Unwrap(layer.Run(DType::kBf16, {std::byte{0x80}, std::byte{0x3f}}));
      EXPECT_EQ(DecodeRow(DType::kBf16, output.data(), 1)[0],
                std::ldexp(kSizes[code % 8], scale - 127) * (code < 8 ? 1 : -1))
          << code << " at scale " << scale;
    }
  }
}

// The rows are long enough to go round a GPU kernel's ring of stages, and there
// are enough of them to fill one tile and start another.
TEST_P(BackendTest, HandlesLongRowsAndFullTiles) {
  for (const WeightFormat weights : kWeightFormats) {
    EXPECT_THAT(Check({.shape = {weights, 2300, 10, true, Activation::kSilu},
                       .request = DType::kBf16,
                       .experts = 2,
                       .rows = 3}),
                IsOk());
    EXPECT_THAT(Check({.shape = {weights, 130, 140, true, Activation::kSilu},
                       .request = DType::kBf16,
                       .experts = 1,
                       .rows = 210}),
                IsOk());
  }
}

// There are more tiles than a GPU has SMs, so a persistent block gets several.
TEST_P(BackendTest, HandlesManyExperts) {
  EXPECT_THAT(Check({.shape = {kBf16Weights, 130, 8, true, Activation::kSilu},
                     .request = DType::kBf16,
                     .experts = 250,
                     .rows = 1}),
              IsOk());
}

TEST_P(BackendTest, AnF16RequestMayHaveIntermediatesBeyondF16) {
  const auto matrix = [](float weight) {
    return MatrixSource{WeightFormat::Plain(DType::kF16), 1, 1,
                        [weight](int64_t, int64_t, std::byte* out) {
                          Narrow(std::array{weight}, DType::kF16, out);
                          return absl::OkStatus();
                        }};
  };
  const ExpertShape shape = {WeightFormat::Plain(DType::kF16), 1, 1, false,
                             Activation::kRelu};
  std::vector<std::byte> input(2);
  Narrow(std::array{1001.0F}, DType::kF16, input.data());
  DenseLayer layer(Create(shape),
                   {{shape, {}, matrix(4096), matrix(0x1p-12F)}});
  EXPECT_EQ(Unwrap(layer.Run(DType::kF16, input)), input);
}

TEST_P(BackendTest, HandlesEveryRowCount) {
  const ExpertShape shape = {kBf16Weights, 35, 21, true, Activation::kSilu};
  const std::unique_ptr<Backend> backend = Create(shape);
  for (const int rows :
       {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 19, 770, 1600, 9000, 2}) {
    for (const DType request : {DType::kF32, DType::kBf16}) {
      EXPECT_THAT(
          CheckAgainstReference(
              *backend, {.shape = shape, .request = request, .rows = rows}),
          IsOk());
    }
  }
}

TEST_P(BackendTest, HandlesARealModelsShape) {
  const ExpertShape shape = {kBf16Weights, 2048, 768, true, Activation::kSilu};
  EXPECT_THAT(Check({.shape = shape,
                     .biased = false,
                     .request = DType::kBf16,
                     .experts = 2,
                     .rows = 3}),
              IsOk());
}

TEST_P(BackendTest, HandlesTheLargestBatch) {
  // Every method can run this case, and the emulator is quickest at it.
  CheckCase check = {.shape = {kBf16Weights, 64, 4, true, Activation::kSilu},
                     .request = DType::kBf16,
                     .experts = 2};
  if (GetParam().kind == Subject::Kind::kCpu) {
    check.shape = {kF32Weights, 8, 4, false, Activation::kGelu};
    check.request = DType::kF32;
  }
  check.rows = static_cast<int>(MaxBatchRows(check.shape.hidden));
  EXPECT_THAT(Check(check), IsOk());
}

TEST_P(BackendTest, ExpertsMayDifferInWidthAndType) {
  const ExpertShape wide = {kF32Weights, 20, 100, true, Activation::kSilu};
  const ExpertShape narrow = {WeightFormat::Mxfp4(), 20, 3, false,
                              Activation::kRelu};
  const std::vector sources = {RandomExpert(narrow, true, 1),
                               RandomExpert(wide, true, 2),
                               RandomExpert(narrow, false, 3)};
  const std::vector<std::byte> input = RandomValues(DType::kF32, 20, 1, 4);
  ReferenceRow expected(20);
  for (const ExpertSource& source : sources) {
    ASSERT_THAT(
        AddReferenceExpert(source, 1, DecodeRow(DType::kF32, input.data(), 20),
                           expected),
        IsOk());
  }
  const auto output =
      Unwrap(DenseLayer(Create(wide), sources).Run(DType::kF32, input));
  EXPECT_LT(RelativeError(DecodeRow(DType::kF32, output.data(), 20), expected),
            1e-5);
}

TEST_P(BackendTest, ActivationsHoldTheirPrecisionFarFromZero) {
  MatrixSource identity = {kF32Weights, 1, 1,
                           [](int64_t, int64_t, std::byte* out) {
                             Narrow(std::array{1.0F}, DType::kF32, out);
                             return absl::OkStatus();
                           }};
  std::vector<float> inputs = {-1e30F, -1e4F, -200, 0, 1e-20F, 200, 1e30F};
  for (int step = -90; step < 90; ++step)
    inputs.push_back(static_cast<float>(step) / 10);
  std::vector<std::byte> bytes(inputs.size() * 4);
  Narrow(inputs, DType::kF32, bytes.data());
  for (const Activation activation : kActivations) {
    const ExpertShape shape = {kF32Weights, 1, 1, false, activation};
    const auto output =
        Unwrap(DenseLayer(Create(shape), {{shape, {}, identity, identity}})
                   .Run(DType::kF32, bytes));
    const ReferenceRow actual =
        DecodeRow(DType::kF32, output.data(), std::ssize(inputs));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double expected = Activate<double>(activation, inputs[i]);
      EXPECT_NEAR(actual[i], expected, 2e-5 * std::abs(expected) + 1e-37)
          << inputs[i];
    }
  }
}

TEST_P(BackendTest, ACancelledBatchStopsAndTheNextIsRight) {
  const ExpertShape shape = {kF32Weights, 8, 8, false, Activation::kRelu};
  DenseLayer layer(Create(shape), {RandomExpert(shape, true, 1),
                                   RandomExpert(shape, true, 2)});
  const std::vector<std::byte> input =
      RandomValues(DType::kF32, 600 * shape.hidden, 1, 3);
  const auto expected = Unwrap(layer.Run(DType::kF32, input));
  int asked = 0;
  EXPECT_THAT(layer.Run(DType::kF32, input, [&] { return ++asked == 2; }),
              FailsWith("CANCELLED"));
  EXPECT_EQ(Unwrap(layer.Run(DType::kF32, input)), expected);
}

TEST_P(BackendTest, ANestedBatchAndItsOuterBatchAreBothUnchanged) {
  const ExpertShape shape = {kBf16Weights, 40, 24, true, Activation::kSilu};
  DenseLayer layer(Create(shape), {RandomExpert(shape, true, 1),
                                   RandomExpert(shape, true, 2)});
  const std::vector<std::byte> outer =
      RandomValues(DType::kBf16, 1500 * shape.hidden, 1, 3);
  const std::vector<std::byte> inner =
      RandomValues(DType::kF32, 7 * shape.hidden, 1, 4);
  const auto outer_alone = Unwrap(layer.Run(DType::kBf16, outer));
  const auto inner_alone = Unwrap(layer.Run(DType::kF32, inner));
  int yields = 0;
  EXPECT_EQ(Unwrap(layer.Run(DType::kBf16, outer,
                             [&] {
                               EXPECT_EQ(Unwrap(layer.Run(DType::kF32, inner)),
                                         inner_alone);
                               ++yields;
                               return false;
                             })),
            outer_alone);
  EXPECT_GE(yields, 4);
}

TEST_P(BackendTest, AFailedReadFailsTheLoad) {
  ExpertSource source =
      RandomExpert({kBf16Weights, 8, 8, true, Activation::kSilu}, false, 1);
  source.down.read = [](int64_t, int64_t, std::byte*) {
    return absl::DataLossError("the disk");
  };
  EXPECT_THAT(Create(source.shape)->Load(source), FailsWith("the disk"));
}

TEST_P(BackendTest, PassesItsSelfCheck) {
  const ExpertShape shape = {kBf16Weights, 1024, 512, true, Activation::kSilu};
  for (const DType request : kDTypes)
    EXPECT_THAT(SelfCheck(*Create(shape), shape, request), IsOk());
}

using CpuBackendTest = BackendTest;

TEST_P(CpuBackendTest, ARowsBitsDependOnNeitherBatchNorThreads) {
  std::vector all(kFurtherFormats.begin(), kFurtherFormats.end());
  all.insert(all.end(), kWeightFormats.begin(), kWeightFormats.end());
  for (const ExpertFormats weights : all) {
    const DType dtype = weights.up.dtype();
    const ExpertShape shape = {weights, 203, 150, true, Activation::kSilu};
    const std::vector sources = {RandomExpert(shape, true, 1),
                                 RandomExpert(shape, true, 2),
                                 RandomExpert(shape, true, 3)};
    DenseLayer serial(Create(shape, 1), sources);
    const std::vector<std::byte> input =
        RandomValues(dtype, 600 * shape.hidden, 1, 4);
    const auto together =
        Unwrap(DenseLayer(Create(shape, 5), sources).Run(dtype, input));
    const int64_t row_bytes = shape.hidden * ByteSize(dtype);
    for (int64_t count = 1, first = 0; count < 15; first += count++) {
      const auto part = [&](const std::vector<std::byte>& all) {
        return std::vector(all.begin() + first * row_bytes,
                           all.begin() + (first + count) * row_bytes);
      };
      EXPECT_EQ(Unwrap(serial.Run(dtype, part(input))), part(together))
          << count << " rows of " << Name(weights.up);
    }
  }
}

TEST(SelfCheckTest, RefusesABackendThatComputesSomethingElse) {
  // Loads every expert with its gate and up matrices exchanged.
  struct Faulty final : Backend {
    std::string description() const override { return "faulty"; }
    absl::StatusOr<int64_t> FreeBytes() override { return 0; }
    std::optional<double> Utilization() override { return std::nullopt; }
    int64_t BytesFor(const ExpertShape& /*shape*/) const override { return 0; }
    absl::StatusOr<std::unique_ptr<ResidentExpert>> Load(
        const ExpertSource& source) override {
      return real->Load({source.shape, source.up, source.gate, source.down});
    }
    absl::Status Run(const Batch& batch,
                     absl::FunctionRef<bool()> yield) override {
      return real->Run(batch, yield);
    }

    std::unique_ptr<Backend> real =
        Unwrap(CreateCpuBackend({32, 32}, std::make_shared<ThreadPool>(1)));
  } faulty;
  EXPECT_THAT(SelfCheck(faulty, {kBf16Weights, 32, 32, true, Activation::kSilu},
                        DType::kF32),
              FailsWith("faulty differs from the reference"));
}

std::vector<Subject> CpuSubjects() {
  std::vector<Subject> subjects;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets())
    subjects.push_back({Subject::Kind::kCpu, target});
  return subjects;
}

std::vector<Subject> GpuSubjects(Subject::Kind kind) {
  std::vector<Subject> subjects(kMethods);
  for (int method = 0; method < kMethods; ++method)
    subjects[method] = {kind, method};
  return subjects;
}

std::string ParameterName(const testing::TestParamInfo<Subject>& info) {
  const auto [kind, variant] = info.param;
  if (kind == Subject::Kind::kCpu) return hwy::TargetName(variant);
  return absl::StrReplaceAll(MethodName(static_cast<int>(variant)),
                             {{" ", "_"}});
}

INSTANTIATE_TEST_SUITE_P(Cpu, BackendTest, testing::ValuesIn(CpuSubjects()),
                         ParameterName);
INSTANTIATE_TEST_SUITE_P(Cpu, CpuBackendTest, testing::ValuesIn(CpuSubjects()),
                         ParameterName);
INSTANTIATE_TEST_SUITE_P(
    Emulator, BackendTest,
    testing::ValuesIn(GpuSubjects(Subject::Kind::kEmulator)), ParameterName);
INSTANTIATE_TEST_SUITE_P(Cuda, BackendTest,
                         testing::ValuesIn(GpuSubjects(Subject::Kind::kCuda)),
                         ParameterName);

}  // namespace
}  // namespace moegate

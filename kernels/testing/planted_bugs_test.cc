// Shows that the emulator catches the mistakes that are easy to make in a CUDA
// kernel, by running the kernels' source with each of them planted in it.

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/testing.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/self_check.h"
#include "kernels/testing/emulated_gpu.h"
#include "kernels/testing/planted_kernels.h"

namespace moegate {
namespace {

class PlantedBugTest : public testing::TestWithParam<PlantedKernel> {
 protected:
  static std::unique_ptr<Gpu> CreateGpu(uint64_t seed) {
    return CreateEmulatedGpu({.memory_bytes = int64_t{1} << 40,
                              .seed = seed,
                              .find_kernel = [](const GroupedProduct&) {
                                return GetParam().kernel;
                              }});
  }

  // No size is a multiple of a tile's, and the rows need a few laps of the
  // ring of stages.
  static absl::Status CheckRaggedBatch(uint64_t seed) {
    const Encoding encoding = GetParam().encoding;
    const WeightFormat format =
        encoding == Encoding::kCodes4
            ? WeightFormat{Code::kInt4, Scale::kF16, 32, true}
        : encoding == Encoding::kFp8   ? WeightFormat::Fp8(128)
        : encoding == Encoding::kMxfp4 ? WeightFormat::Mxfp4()
                                       : WeightFormat::Plain(DType::kBf16);
    const ExpertShape shape = {format, 1050, 40, true, Activation::kSilu};
    ASSIGN_OR_RETURN(
        const auto backend,
        GpuBackend::Create(CreateGpu(seed), {shape.hidden, shape.width, 2},
                           MethodTimes::Preferring(GetParam().shape), 1 << 22));
    return CheckAgainstReference(
        *backend,
        {.shape = shape, .request = DType::kBf16, .experts = 2, .rows = 16});
  }

  // Multiplies the last tile of an 8 GiB matrix, which is sparse: pages that
  // are never written take no memory.
  static absl::Status CheckHugeMatrix(uint64_t seed) {
    constexpr int32_t kRows = 1 << 19;
    constexpr int32_t kDepth = 129 * kPanelDepth;
    constexpr uint16_t kOne = 0x3f80;
    const std::unique_ptr<Gpu> gpu = CreateGpu(seed);
    std::vector<Gpu::Memory> memory;
    const auto allocate = [&](int64_t bytes) -> void* {
      return memory.emplace_back(Unwrap(gpu->Allocate(bytes))).get();
    };
    auto* weights =
        static_cast<uint16_t*>(allocate(int64_t{2} * kRows * kDepth));
    auto* bias = static_cast<float*>(allocate(4 * kRows));
    auto* input = static_cast<uint16_t*>(allocate(2 * kDepth));
    auto* output = static_cast<uint16_t*>(allocate(2 * kRows));
    auto* tile = static_cast<Tile*>(allocate(sizeof(Tile)));
    uint16_t* last_row = weights + int64_t{kRows - 1} * kDepth;
    std::fill_n(last_row, kDepth, 0);
    std::fill_n(input, kDepth, kOne);
    last_row[0] = kOne;
    bias[kRows - 1] = 0;
    const int shape = GetParam().shape;
    *tile = {0, static_cast<uint16_t>(kRows / kTileShapes[shape].rows - 1), 0};
    const Group group = {{{reinterpret_cast<std::byte*>(weights), nullptr, bias,
                           kRows, kDepth / kPanelDepth}},
                         0,
                         1};
    const std::unique_ptr<GpuStream> stream = Unwrap(gpu->CreateStream(false));
    stream->Enqueue(std::array<Command, 1>{GroupedProduct{Encoding::kBf16,
                                                          shape,
                                                          tile,
                                                          1,
                                                          &group,
                                                          nullptr,
                                                          false,
                                                          {input, kDepth, 1},
                                                          {output, kRows, 1}}});
    RETURN_IF_ERROR(stream->Finish());
    return output[kRows - 1] == kOne
               ? absl::OkStatus()
               : absl::InternalError("the huge matrix's product is wrong");
  }
};

TEST_P(PlantedBugTest, IsCaughtWhateverTheSchedule) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    absl::Status status = CheckRaggedBatch(seed);
    if (status.ok() && GetParam().encoding == Encoding::kBf16)
      status = CheckHugeMatrix(seed);
    if (GetParam().symptom.empty()) {
      EXPECT_THAT(status, IsOk());
    } else {
      EXPECT_THAT(status, FailsWith(std::string(GetParam().symptom)));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Each, PlantedBugTest, testing::ValuesIn(PlantedKernels()),
    [](const testing::TestParamInfo<PlantedKernel>& planted) {
      std::string name(planted.param.bug);
      std::ranges::replace_if(name, std::not_fn(absl::ascii_isalnum), '_');
      return name;
    });

}  // namespace
}  // namespace moegate

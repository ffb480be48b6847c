#include "kernels/cpu/vector_ops.h"

#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "base/testing.h"
#include "hwy/targets.h"
#include "kernels/reference.h"
#include "kernels/synthetic.h"

namespace moegate {
namespace {

// Runs each test on every instruction set that this CPU supports.
class VectorOpsTest : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

ReferenceRow Narrowed(const std::vector<float>& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * ByteSize(dtype));
  Narrow(values, dtype, bytes.data());
  return DecodeRow(dtype, bytes.data(), std::ssize(values));
}

TEST_P(VectorOpsTest, NarrowingRoundsToEvenAndOverflowsToInfinity) {
  EXPECT_THAT(Narrowed({1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x3p-9F}, DType::kBf16),
              testing::ElementsAre(1, 1 + 0x1p-6, 1 + 0x1p-7));
  EXPECT_THAT(Narrowed({1 + 0x1p-11F, 1 + 0x3p-11F, 0x1p-24F, 65504, -7e4F},
                       DType::kF16),
              testing::ElementsAre(1, 1 + 0x1p-9, 0x1p-24, 65504,
                                   -std::numeric_limits<double>::infinity()));
}

TEST_P(VectorOpsTest, WidensAndAddsRowsOfAnyLength) {
  for (const DType dtype : kDTypes) {
    for (int count = 1; count < 40; ++count) {
      const std::vector<std::byte> row = RandomValues(dtype, count, 1, count);
      std::vector<float> sum(count);
      Widen(dtype, row.data(), sum);
      AddWidened(dtype, row.data(), sum);
      const ReferenceRow expected = DecodeRow(dtype, row.data(), count);
      for (int i = 0; i < count; ++i) ASSERT_EQ(sum[i], 2 * expected[i]);
    }
  }
}

TEST_P(VectorOpsTest, FindsANonFiniteValueAnywhere) {
  constexpr int kCount = 71;
  for (const DType dtype : kDTypes) {
    for (int position = 0; position < kCount; ++position) {
      std::vector<float> values(kCount, -65000);
      values[position] = position % 2 == 0 ? NAN : -INFINITY;
      std::vector<std::byte> row(kCount * ByteSize(dtype));
      Narrow(values, dtype, row.data());
      EXPECT_FALSE(AllFinite(dtype, row.data(), kCount));
      EXPECT_TRUE(AllFinite(dtype, row.data(), position));
    }
  }
}

TEST_P(VectorOpsTest, SoftmaxTakesExtremeValues) {
  std::vector<float> values = {-1000, -1000 + std::log(3.0F), -3e38F};
  Softmax(values);
  EXPECT_THAT(values, testing::Pointwise(testing::FloatNear(2e-5),
                                         {0.25F, 0.75F, 0.0F}));
  values = {3e38F, -3e38F};
  Softmax(values);
  EXPECT_THAT(values, testing::ElementsAre(1, 0));
}

INSTANTIATE_TEST_SUITE_P(Cpu, VectorOpsTest,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& info) {
                           return hwy::TargetName(info.param);
                         });

}  // namespace
}  // namespace moegate

#include "kernels/quantizer.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "base/testing.h"
#include "kernels/expand.h"
#include "kernels/reference.h"
#include "kernels/synthetic.h"
#include "kernels/testing/each_instruction_set.h"

namespace moegate {
namespace {

constexpr int64_t kRows = 37;
constexpr int64_t kColumns = 530;

// Returns bell-shaped weights, from integer arithmetic alone.
std::vector<float> BellWeights() {
  std::vector<float> weights(kRows * kColumns);
  for (uint64_t index = 0; float& weight : weights) {
    int sum = 0;
    for (uint64_t bits = Mix(++index * kMixStep), i = 0; i < 8; ++i, bits >>= 8)
      sum += 2 * static_cast<int>(bits & 255) - 255;
    weight = std::ldexp(static_cast<float>(sum), -14);
  }
  return weights;
}

MatrixSource SourceOf(const std::vector<float>& weights) {
  return {WeightFormat::Plain(DType::kF32), kRows, kColumns,
          [weights](int64_t first, int64_t count, std::byte* out) {
            std::memcpy(out, &weights[first * kColumns], 4 * count * kColumns);
            return absl::OkStatus();
          }};
}

std::vector<std::byte> ReadAll(const MatrixSource& source,
                               int64_t step = kRows) {
  std::vector<std::byte> bytes(kRows * source.row_bytes(), std::byte{0x55});
  for (int64_t row = 0; row < kRows; row += step)
    CHECK_OK(source.read(row, std::min(step, kRows - row),
                         &bytes[row * source.row_bytes()]));
  return bytes;
}

ReferenceRow ValuesOf(const MatrixSource& source) {
  return DecodeRow(DType::kF32, ReadAll(ExpandToF32(source)).data(),
                   kRows * kColumns);
}

uint64_t Hash(const std::vector<std::byte>& bytes) {
  uint64_t hash = 0;
  for (const std::byte byte : bytes)
    hash = Mix(hash + std::to_integer<uint64_t>(byte) + 1);
  return hash;
}

using QuantizerTest = EachInstructionSet;

// Hosts with different CPUs or releases serve one pool, so these hashes must
// never change. Other codes need another Code.
TEST_P(QuantizerTest, GivesTheSameCodesEverywhere) {
  for (const auto& [code, hash] :
       {std::pair<Code, uint64_t>{Code::kQ4, 11475633909898451760U},
        {Code::kQ5, 714732971616760890U},
        {Code::kQ8, 7990827766808931121U}}) {
    const MatrixSource source =
        QuantizeMatrix(SourceOf(BellWeights()), WeightFormat::Quantized(code));
    EXPECT_EQ(Hash(ReadAll(source)), hash);
    EXPECT_EQ(ReadAll(source, 1), ReadAll(source));
  }
}

// On a bell curve, rounding each group to its largest weight has squared errors
// of about 0.0074, 0.0018 and 0.00003 of the weights' own.
TEST_P(QuantizerTest, DoesBetterThanPlainRounding) {
  const MatrixSource plain = SourceOf(BellWeights());
  for (const auto& [code, limit] : {std::pair{Code::kQ4, 0.0058},
                                    {Code::kQ5, 0.0016},
                                    {Code::kQ8, 0.00003}}) {
    const MatrixSource source =
        QuantizeMatrix(plain, WeightFormat::Quantized(code));
    EXPECT_LT(std::pow(RelativeError(ValuesOf(source), ValuesOf(plain)), 2),
              limit);
  }
}

TEST_P(QuantizerTest, KeepsZerosOutliersAndNans) {
  std::vector<float> weights = BellWeights();
  std::fill_n(weights.begin(), kColumns + 40, 0);
  weights[2 * kColumns + 5] = 3;
  weights[3 * kColumns + 5] = 3e38F;
  weights[4 * kColumns + 529] = NAN;
  weights[5 * kColumns] = -INFINITY;
  for (const Code code : {Code::kQ4, Code::kQ5, Code::kQ8}) {
    const ReferenceRow values = ValuesOf(
        QuantizeMatrix(SourceOf(weights), WeightFormat::Quantized(code)));
    EXPECT_THAT(std::span(values).first(kColumns + 40), testing::Each(0));
    EXPECT_NEAR(values[2 * kColumns + 5], 3, 0.05);
    EXPECT_NEAR(values[3 * kColumns + 5], 3e38, 5e36);
    EXPECT_THAT(std::span(values).subspan(4 * kColumns, 2 * kColumns),
                testing::Each(testing::IsNan()));
    EXPECT_NEAR(values[6 * kColumns], weights[6 * kColumns], 0.01);
  }
}

TEST_P(QuantizerTest, ReadsFp8AsItsValues) {
  const MatrixSource fp8 =
      RandomMatrix(WeightFormat::Fp8(128), kRows, kColumns, false, 1);
  const std::vector<std::byte> bytes = ReadAll(fp8);
  std::vector<float> weights(kRows * kColumns);
  for (int64_t at = 0; at < kRows * kColumns; ++at)
    weights[at] =
        Dequantize(fp8.format, &bytes[at / kColumns * fp8.row_bytes()],
                   kColumns, at % kColumns);
  const WeightFormat format = WeightFormat::Quantized(Code::kQ4);
  EXPECT_EQ(ReadAll(QuantizeMatrix(fp8, format)),
            ReadAll(QuantizeMatrix(SourceOf(weights), format)));
}

INSTANTIATE_FOR_EACH_INSTRUCTION_SET(QuantizerTest);

}  // namespace
}  // namespace moegate

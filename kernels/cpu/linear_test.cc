#include "kernels/cpu/linear.h"

#include <array>
#include <vector>

#include "base/testing.h"
#include "kernels/reference.h"
#include "kernels/synthetic.h"
#include "kernels/testing/each_instruction_set.h"

namespace moegate {
namespace {

using LinearTest = EachInstructionSet;

TEST_P(LinearTest, IsF32WhateverItsInputs) {
  ThreadPool pool(1);
  Arena arena = PageArena();
  for (const DType weights : kDTypes) {
    for (const DType dtype : kDTypes) {
      for (const int columns : {33, 64}) {
        const MatrixSource source =
            RandomMatrix(WeightFormat::Plain(weights), 70, columns, true, 1);
        const std::vector<std::byte> input = RandomValues(dtype, columns, 1, 2);
        const ReferenceRow expected = Unwrap(
            ReferenceLinear(source, DecodeRow(dtype, input.data(), columns)));
        std::vector<double> errors;
        Unwrap(Linear::Create(source, arena, pool))
            .Apply(dtype, std::vector(8, input.data()),
                   [&](int64_t, std::span<float> y) {
                     errors.push_back(
                         RelativeError({y.begin(), y.end()}, expected));
                   });
        EXPECT_THAT(errors, testing::AllOf(testing::SizeIs(8),
                                           testing::Each(testing::Lt(1e-6))));
      }
    }
  }
}

TEST_P(LinearTest, RoundsOnlyItsInputsForTheFormatsOfQuantize) {
  constexpr int kColumns = 75;
  ThreadPool pool(1);
  Arena arena = PageArena();
  // Whole numbers up to 127 round to themselves, if each block has a 127. The
  // first block makes the largest sums that there can be.
  std::vector<float> input(kColumns);
  for (int i = 0; i < kColumns; ++i)
    input[i] =
        static_cast<float>(i < 32 || i % 32 == 0 ? -127 : i * 37 % 255 - 127) /
        (i < 64 ? 1 : 4);
  for (const Code code : {Code::kQ4, Code::kQ5, Code::kQ8}) {
    MatrixSource source =
        RandomMatrix(WeightFormat::Quantized(code), 70, kColumns, true, 1);
    source.read = [random = source](int64_t first, int64_t count,
                                    std::byte* out) {
      CHECK_OK(random.read(first, count, out));
      std::fill_n(out, random.format.CodeBytes(32),
                  std::byte(first == 0 ? 255 : 0));
      return absl::OkStatus();
    };
    // The reference reads one row at a time.
    std::vector<std::byte> rows(70 * source.row_bytes());
    for (int row = 0; row < 70; ++row)
      CHECK_OK(source.read(row, 1, &rows[row * source.row_bytes()]));
    const ReferenceRow expected =
        Unwrap(ReferenceLinear(source, {input.begin(), input.end()}));
    source.read = [&](int64_t first, int64_t count, std::byte* out) {
      std::copy_n(&rows[first * source.row_bytes()], count * source.row_bytes(),
                  out);
      return absl::OkStatus();
    };
    const Linear linear = Unwrap(Linear::Create(source, arena, pool));
    const auto apply = [&](const std::vector<float>& x) {
      ReferenceRow result;
      linear.Apply(DType::kF32,
                   std::array{reinterpret_cast<const std::byte*>(x.data())},
                   [&](int64_t, std::span<float> y) {
                     result.assign(y.begin(), y.end());
                   });
      return result;
    };
    EXPECT_LT(RelativeError(apply(input), expected), 1e-6);
    for (const float bad : {NAN, INFINITY}) {
      std::vector<float> spoiled = input;
      spoiled[70] = bad;
      EXPECT_THAT(apply(spoiled), testing::Each(testing::IsNan()));
    }
  }
}

INSTANTIATE_FOR_EACH_INSTRUCTION_SET(LinearTest);

}  // namespace
}  // namespace moegate

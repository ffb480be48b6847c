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

INSTANTIATE_FOR_EACH_INSTRUCTION_SET(LinearTest);

}  // namespace
}  // namespace moegate

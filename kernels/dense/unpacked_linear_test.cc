#include "kernels/dense/unpacked_linear.h"

#include <vector>

#include "base/testing.h"
#include "kernels/reference.h"
#include "kernels/synthetic.h"
#include "kernels/testing/each_instruction_set.h"

namespace moegate {
namespace {

using UnpackedLinearTest = EachInstructionSet;

TEST_P(UnpackedLinearTest, MatchesTheReferenceForFewAndManyRows) {
  constexpr int64_t kOutputs = 45;
  ThreadPool pool(2);
  for (const DType dtype : kDTypes) {
    for (const int64_t inputs : {7, 128, 131}) {
      const int64_t size = ByteSize(dtype);
      MatrixSource matrix =
          RandomMatrix(WeightFormat::Plain(dtype), kOutputs, inputs, false, 1);
      std::vector<std::byte> weights(kOutputs * inputs * size);
      CHECK_OK(matrix.read(0, kOutputs, weights.data()));
      const std::vector<std::byte> bias = RandomValues(dtype, kOutputs, 1, 2);
      const ReferenceRow biases = DecodeRow(dtype, bias.data(), kOutputs);
      matrix.bias.assign(biases.begin(), biases.end());
      for (const int64_t rows : {1, 4, 5, 333}) {
        const std::vector<std::byte> x =
            RandomValues(dtype, rows * inputs, 1, 3);
        std::vector<std::byte> y(rows * kOutputs * size);
        UnpackedLinear{dtype, weights.data(), bias.data(), kOutputs, inputs}
            .Apply(x.data(), rows, y.data(), pool);
        for (const int64_t row : {int64_t{0}, rows - 1}) {
          const ReferenceRow input =
              DecodeRow(dtype, &x[row * inputs * size], inputs);
          EXPECT_LT(RelativeError(
                        DecodeRow(dtype, &y[row * kOutputs * size], kOutputs),
                        Unwrap(ReferenceLinear(matrix, input))),
                    Tolerance(dtype));
        }
      }
    }
  }
}

INSTANTIATE_FOR_EACH_INSTRUCTION_SET(UnpackedLinearTest);

}  // namespace
}  // namespace moegate

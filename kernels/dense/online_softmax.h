#ifndef MOEGATE_KERNELS_DENSE_ONLINE_SOFTMAX_H_
#define MOEGATE_KERNELS_DENSE_ONLINE_SOFTMAX_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace moegate {

// The softmax of one query over its keys, which come a block at a time, as in
// FlashAttention. The query's output is its weighted sum of values, divided by
// `total` at the end.
struct OnlineSoftmax {
  // Takes in a block whose visible keys have the logits scale * scores[i], for
  // i in [first, end). `scale` is positive. It writes their weights to
  // `weights`, in `dtype`, with zeros for the others up to `count`, and returns
  // the factor that the sum so far must be multiplied by. Both arrays are
  // padded to a multiple of 16 values.
  float AddBlock(const float* scores, int64_t first, int64_t end, int64_t count,
                 float scale, DType dtype, std::byte* weights);

  // Weights are exp(logit - largest), and `total` is their sum.
  float largest = -INFINITY;
  float total = 0;
};

// sum = sum * factor + more
void ScaleAndAdd(std::span<float> sum, float factor, const float* more);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DENSE_ONLINE_SOFTMAX_H_

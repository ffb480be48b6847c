#include "kernels/dense/attention.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "base/testing.h"
#include "kernels/reference.h"
#include "kernels/synthetic.h"
#include "kernels/testing/each_instruction_set.h"

namespace moegate {
namespace {

constexpr int64_t kTokens = 530;

// One sequence's queries, keys and values, which `dtype` holds exactly.
class Sequence {
 public:
  Sequence(const AttentionShape& shape, DType dtype, uint64_t seed)
      : shape_(shape), dtype_(dtype) {
    const std::vector<std::byte> bytes =
        RandomValues(dtype, kTokens * stride_, 1, seed);
    const ReferenceRow values =
        DecodeRow(dtype, bytes.data(), kTokens * stride_);
    rows_.assign(values.begin(), values.end());
  }

  // Computes `chunk` tokens at a time, and returns all the rows.
  std::vector<float> Compute(int64_t chunk, int threads) const {
    ThreadPool pool(threads);
    const Attention attention(shape_, dtype_, /*offset=*/128);
    KvCache cache(128 + attention.block_bytes());
    std::vector<float> rows = rows_;
    for (int64_t start = 0; start < kTokens; start += chunk) {
      const SequencePiece piece = {&cache, start,
                                   std::min(chunk, kTokens - start)};
      CHECK_OK(cache.Resize(start + piece.tokens));
      float* row = &rows[start * stride_];
      attention.Run({&piece, 1},
                    {row, row + keys_, row + values_, row + outputs_, stride_},
                    pool);
    }
    return rows;
  }

  double Error(const std::vector<float>& rows, int64_t token,
               int64_t head) const {
    const int64_t kv_head = head / (shape_.heads / shape_.kv_heads);
    const float* query = &rows_[token * stride_ + head * shape_.key_size];
    ReferenceRow expected(shape_.value_size);
    double total = shape_.sinks.empty() ? 0 : std::exp(shape_.sinks[head]);
    for (int64_t other = 0; other <= token; ++other) {
      if (shape_.window > 0 && token - other >= shape_.window) continue;
      const float* row = &rows_[other * stride_];
      const double weight = std::exp(
          shape_.scale *
          std::inner_product(query, query + shape_.key_size,
                             row + keys_ + kv_head * shape_.key_size, 0.0));
      total += weight;
      for (int64_t i = 0; i < shape_.value_size; ++i)
        expected[i] += weight * row[values_ + kv_head * shape_.value_size + i];
    }
    for (double& value : expected) value /= total;
    const float* actual =
        &rows[token * stride_ + outputs_ + head * shape_.value_size];
    return RelativeError({actual, actual + shape_.value_size}, expected);
  }

 private:
  AttentionShape shape_;
  DType dtype_;
  int64_t keys_ = shape_.heads * shape_.key_size;
  int64_t values_ = keys_ + shape_.kv_heads * shape_.key_size;
  int64_t outputs_ = values_ + shape_.kv_heads * shape_.value_size;
  int64_t stride_ = outputs_ + shape_.heads * shape_.value_size;
  std::vector<float> rows_;
};

using AttentionTest = EachInstructionSet;

TEST_P(AttentionTest, MatchesTheReferenceWhateverTheChunksAndThreads) {
  for (const AttentionShape& shape :
       std::vector<AttentionShape>{{4, 2, 32, 32, 0.3F},
                                   {3, 1, 7, 37, 0.9F, 300},
                                   {2, 2, 10, 9, 0.5F, 5, {-1, 2}}}) {
    for (const DType dtype : kDTypes) {
      SCOPED_TRACE(absl::StrCat(Name(dtype), ", window ", shape.window));
      const Sequence sequence(shape, dtype, 1);
      const std::vector<float> whole = sequence.Compute(kTokens, 3);
      for (const int64_t token : {0, 1, 31, 32, 255, 256, 299, 300, 301, 529}) {
        for (int64_t head = 0; head < shape.heads; ++head)
          EXPECT_LT(sequence.Error(whole, token, head), Tolerance(dtype));
      }
      EXPECT_EQ(sequence.Compute(1, 1), whole);
      EXPECT_EQ(sequence.Compute(77, 2), whole);
    }
  }
}

INSTANTIATE_FOR_EACH_INSTRUCTION_SET(AttentionTest);

}  // namespace
}  // namespace moegate

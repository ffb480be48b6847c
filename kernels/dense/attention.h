#ifndef MOEGATE_KERNELS_DENSE_ATTENTION_H_
#define MOEGATE_KERNELS_DENSE_ATTENTION_H_

// Causal attention with a KV cache, for the new tokens of several sequences.
//
// The cache holds keys and values as panels of the GEMM kernels (see
// PackedMatrix), so one code path serves a prompt and a single token. A token's
// result is bitwise the same whatever else is in the call.

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/panel_kernels.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/dense/kv_cache.h"

namespace moegate {

struct AttentionShape {
  int64_t heads = 0;
  // It divides `heads`. Consecutive query heads share a key and value head.
  int64_t kv_heads = 0;
  // The length of one head's query or key, and of its value.
  int64_t key_size = 0;
  int64_t value_size = 0;
  // A logit is this times a query's dot product with a key. It is positive.
  float scale = 1;
  // A token sees this many positions, its own included, or all if it is 0.
  int64_t window = 0;
  // [heads] or empty: one more logit for each head, with no value behind it.
  std::vector<float> sinks;
};

// New tokens of one sequence. They take the positions from `start` onwards.
struct SequencePiece {
  KvCache* cache = nullptr;
  int64_t start = 0;
  int64_t tokens = 0;
};

// The first token's values, each as [heads or kv_heads, size]. Every further
// token's are `stride` floats later, and the pieces follow each other.
struct AttentionRows {
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;
  float* output = nullptr;
  int64_t stride = 0;
};

// One layer's attention. Immutable, and so thread-safe.
class Attention {
 public:
  // The layer's keys and values are stored as `dtype`, from the byte `offset`
  // of each block of a cache.
  Attention(AttentionShape shape, DType dtype, int64_t offset);

  // Stores the new keys and values, for which the caches must have room, and
  // computes every new token's output.
  void Run(std::span<const SequencePiece> pieces, const AttentionRows& rows,
           ThreadPool& pool) const;

  // The layer's part of a block.
  int64_t block_bytes() const { return shape_.kv_heads * head_bytes_; }

 private:
  // Consecutive new tokens of one sequence, under one key and value head.
  struct Tile {
    const KvCache* cache;
    int64_t kv_head;
    int64_t position;
    int64_t row;
    int64_t tokens;
  };

  // Cuts the pieces into tiles that start at multiples of `max_tokens`.
  std::vector<Tile> MakeTiles(std::span<const SequencePiece> pieces,
                              int64_t max_tokens) const;
  void Store(const Tile& tile, const AttentionRows& rows) const;
  void Attend(const Tile& tile, const AttentionRows& rows) const;
  // A head's part of a block has the panels of its keys, [position, key_size],
  // and then those of its values, [value_size, position].
  std::byte* KeysOf(const Tile& tile, int64_t block) const {
    return tile.cache->block(block) + offset_ + tile.kv_head * head_bytes_;
  }

  PanelKernels kernels_ = PanelKernels::Best();
  AttentionShape shape_;
  DType dtype_;
  int64_t offset_;
  // The two sizes, padded for the kernels.
  int64_t key_depth_;
  int64_t value_width_;
  int64_t keys_bytes_;
  int64_t head_bytes_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DENSE_ATTENTION_H_

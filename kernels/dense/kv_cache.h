#ifndef MOEGATE_KERNELS_DENSE_KV_CACHE_H_
#define MOEGATE_KERNELS_DENSE_KV_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/cpu/memory.h"

namespace moegate {

// The memory for one sequence's keys and values. It grows in blocks, each of
// which holds kBlockTokens positions of every layer, and starts as zeros.
// Attention decides the layout within a block. Not thread-safe.
class KvCache {
 public:
  static constexpr int64_t kBlockTokens = 256;

  explicit KvCache(int64_t block_bytes) : block_bytes_(block_bytes) {}

  // Adds or frees blocks at the end, so that `tokens` positions just fit.
  absl::Status Resize(int64_t tokens);
  // Returns a copy of the blocks that hold the first `tokens` positions.
  absl::StatusOr<KvCache> CopyPrefix(int64_t tokens) const;

  int64_t block_bytes() const { return block_bytes_; }
  int64_t room() const { return std::ssize(blocks_) * kBlockTokens; }
  std::byte* block(int64_t index) const { return blocks_[index].get(); }

 private:
  int64_t block_bytes_;
  std::vector<Pages> blocks_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DENSE_KV_CACHE_H_

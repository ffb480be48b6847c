#include "kernels/dense/kv_cache.h"

#include <cstring>

#include "base/arithmetic.h"
#include "base/status.h"

namespace moegate {

absl::Status KvCache::Resize(int64_t tokens) {
  while (room() < tokens) {
    ASSIGN_OR_RETURN(Pages block, MapPages(block_bytes_));
    blocks_.push_back(std::move(block));
  }
  blocks_.resize(CeilDiv(tokens, kBlockTokens));
  return absl::OkStatus();
}

absl::StatusOr<KvCache> KvCache::CopyPrefix(int64_t tokens) const {
  if (tokens < 0 || tokens > room())
    return InvalidArgument("the cache has no ", tokens, " positions");
  KvCache copy(block_bytes_);
  RETURN_IF_ERROR(copy.Resize(tokens));
  for (int64_t index = 0; index < std::ssize(copy.blocks_); ++index)
    std::memcpy(copy.block(index), block(index), block_bytes_);
  return copy;
}

}  // namespace moegate

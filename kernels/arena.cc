#include "kernels/arena.h"

#include "base/arithmetic.h"
#include "base/status.h"

namespace moegate {

absl::StatusOr<Arena::Memory> Arena::Allocate(int64_t bytes) {
  bytes = RoundUp(bytes, 256);
  const int64_t pieces = CeilDiv(slab_bytes_, bytes);
  const absl::MutexLock stocks_lock(mutex_);
  const std::shared_ptr<Stock> stock =
      stocks_.try_emplace(bytes, std::make_shared<Stock>()).first->second;
  const absl::MutexLock lock(stock->mutex);
  if (stock->released.empty()) {
    if (stock->unused_in_last_slab == 0) {
      ASSIGN_OR_RETURN(Memory slab, allocate_(pieces * bytes));
      stock->slabs.push_back(std::move(slab));
      stock->unused_in_last_slab = pieces;
    }
    stock->released.push_back(stock->slabs.back().get() +
                              bytes * (pieces - stock->unused_in_last_slab--));
  }
  std::byte* piece = stock->released.back();
  stock->released.pop_back();
  return Memory(piece, [stock](std::byte* released) {
    const absl::MutexLock release_lock(stock->mutex);
    stock->released.push_back(released);
  });
}

}  // namespace moegate

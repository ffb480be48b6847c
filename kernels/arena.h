#ifndef MOEGATE_KERNELS_ARENA_H_
#define MOEGATE_KERNELS_ARENA_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace moegate {

// Hands out pieces of large slabs, so that small matrices share a device's
// large pages. Each size has its own slabs, which it fills exactly. A piece
// that is released, on any thread, is used again for the same size.
// Thread-safe.
class Arena {
 public:
  using Memory = std::shared_ptr<std::byte>;
  using Allocator = std::function<absl::StatusOr<Memory>(int64_t bytes)>;

  // Slabs have at least `slab_bytes`.
  Arena(Allocator allocate, int64_t slab_bytes)
      : allocate_(std::move(allocate)), slab_bytes_(slab_bytes) {}

  // The result is aligned to 256 bytes, and not initialised. It may outlive the
  // arena.
  absl::StatusOr<Memory> Allocate(int64_t bytes);

 private:
  // The pieces of one size.
  struct Stock {
    absl::Mutex mutex;
    std::vector<Memory> slabs ABSL_GUARDED_BY(mutex);
    int64_t unused_in_last_slab ABSL_GUARDED_BY(mutex) = 0;
    std::vector<std::byte*> released ABSL_GUARDED_BY(mutex);
  };

  Allocator allocate_;
  int64_t slab_bytes_;
  absl::Mutex mutex_;
  std::map<int64_t, std::shared_ptr<Stock>> stocks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_ARENA_H_

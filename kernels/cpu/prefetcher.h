#ifndef MOEGATE_KERNELS_CPU_PREFETCHER_H_
#define MOEGATE_KERNELS_CPU_PREFETCHER_H_

#include <cstdint>

#include "hwy/base.h"

namespace moegate {

// Prefetches the next panel into L2. For each cache line that a block reads
// from the current panel, it prefetches `address` and advances it by `stride`
// bytes.
struct Prefetcher {
  // `size` is the bytes that are about to be read: part of a line, or whole
  // lines.
  HWY_INLINE void Fetch(int64_t size) {
    HWY_UNROLL(16)
    for (int64_t line = 0; line < size; line += 64) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past any object.
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
      address += size < 64 ? stride * size >> 6 : stride;
    }
  }

  uintptr_t address;
  int64_t stride;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_PREFETCHER_H_

#ifndef MOEGATE_KERNELS_CPU_MEMORY_H_
#define MOEGATE_KERNELS_CPU_MEMORY_H_

#include <cstdint>
#include <memory>
#include <new>

#include "absl/status/statusor.h"
#include "kernels/arena.h"

namespace moegate {

// Memory that is unmapped or returned to its arena with its last reference.
using Pages = Arena::Memory;

// Maps zeroed, page-aligned memory, which becomes resident as it is touched. It
// asks for transparent huge pages, which streaming weights at full memory
// bandwidth depends on.
absl::StatusOr<Pages> MapPages(int64_t bytes);

// Uninitialised heap memory that starts at a cache line.
using AlignedBytes = std::unique_ptr<std::byte, void (*)(std::byte*)>;
inline AlignedBytes AllocateAligned(int64_t bytes) {
  constexpr std::align_val_t kLine{64};
  return {static_cast<std::byte*>(::operator new(bytes, kLine)),
          [](std::byte* memory) { ::operator delete(memory, kLine); }};
}

// An arena whose slabs come from MapPages.
inline Arena PageArena() { return {MapPages, 256 << 20}; }

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_MEMORY_H_

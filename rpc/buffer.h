#ifndef MOEGATE_RPC_BUFFER_H_
#define MOEGATE_RPC_BUFFER_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/strings/cord.h"

namespace moegate {

// Aligned, contiguous bytes that a Cord can share with no copy. Copies share
// them too.
class Buffer {
 public:
  Buffer() = default;
  // Not initialised.
  explicit Buffer(size_t size) : data_(new std::byte[size]), size_(size) {}
  // For reading only: it shares the Cord's bytes if they are in one aligned
  // piece.
  explicit Buffer(const absl::Cord& cord);

  std::byte* data() const { return data_.get(); }
  absl::Cord AsCord() const;

 private:
  std::shared_ptr<std::byte[]> data_;
  size_t size_ = 0;
};

// Copies the next `bytes` of a Cord, which must have that many left.
void ReadCord(absl::Cord::CharIterator& position, size_t bytes, std::byte* out);

// The next `scratch.size()` bytes of a Cord: where they lie if that is one
// piece, and otherwise in `scratch`.
const std::byte* ViewCord(absl::Cord::CharIterator& position,
                          std::span<std::byte> scratch);

}  // namespace moegate

#endif  // MOEGATE_RPC_BUFFER_H_

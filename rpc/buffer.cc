#include "rpc/buffer.h"

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace moegate {

Buffer::Buffer(const absl::Cord& cord) : size_(cord.size()) {
  const auto owner = std::make_shared<absl::Cord>(cord);
  const std::optional<std::string_view> flat = owner->TryFlat();
  if (flat &&
      reinterpret_cast<uintptr_t>(flat->data()) % alignof(double) == 0) {
    data_ = {owner,
             reinterpret_cast<std::byte*>(const_cast<char*>(flat->data()))};
    return;
  }
  *this = Buffer(size_);
  absl::Cord::CharIterator position = cord.char_begin();
  ReadCord(position, size_, data());
}

absl::Cord Buffer::AsCord() const {
  return absl::MakeCordFromExternal(
      {reinterpret_cast<const char*>(data()), size_}, [keep = data_] {});
}

void ReadCord(absl::Cord::CharIterator& position, size_t bytes,
              std::byte* out) {
  while (bytes > 0) {
    const std::string_view chunk =
        absl::Cord::ChunkRemaining(position).substr(0, bytes);
    std::memcpy(out, chunk.data(), chunk.size());
    absl::Cord::Advance(&position, chunk.size());
    out += chunk.size();
    bytes -= chunk.size();
  }
}

const std::byte* ViewCord(absl::Cord::CharIterator& position,
                          std::span<std::byte> scratch) {
  const std::string_view chunk = absl::Cord::ChunkRemaining(position);
  if (chunk.size() < scratch.size()) {
    ReadCord(position, scratch.size(), scratch.data());
    return scratch.data();
  }
  absl::Cord::Advance(&position, scratch.size());
  return reinterpret_cast<const std::byte*>(chunk.data());
}

}  // namespace moegate

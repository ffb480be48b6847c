#include "kernels/dense/attention.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "kernels/cpu/vector_ops.h"
#include "kernels/dense/online_softmax.h"

namespace moegate {
namespace {

constexpr int64_t kBlockTokens = KvCache::kBlockTokens;
// The queries that go through a block of keys together. Their scores stay in
// L2.
constexpr int64_t kTileRows = 84;

// Copies `count` elements of kBytes each to places that are `stride` bytes
// apart.
template <int64_t kBytes>
void Scatter(const std::byte* from, int64_t count, std::byte* to,
             int64_t stride) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * stride, from + i * kBytes, kBytes);
}

}  // namespace

Attention::Attention(AttentionShape shape, DType dtype, int64_t offset)
    : shape_(std::move(shape)),
      dtype_(dtype),
      offset_(offset),
      key_depth_(RoundUp(shape_.key_size, 2)),
      value_width_(RoundUp(shape_.value_size, kernels_.panel_width)),
      keys_bytes_(kBlockTokens * key_depth_ * ByteSize(dtype)),
      head_bytes_(keys_bytes_ + kBlockTokens * value_width_ * ByteSize(dtype)) {
}

void Attention::Run(std::span<const SequencePiece> pieces,
                    const AttentionRows& rows, ThreadPool& pool) const {
  const int64_t group = shape_.heads / shape_.kv_heads;
  const int64_t position_bytes = block_bytes() / kBlockTokens;
  int64_t store_cost = 0;
  int64_t attend_cost = 0;
  for (const SequencePiece& piece : pieces) {
    store_cost += 64 * piece.tokens * position_bytes;
    attend_cost += 4 * (piece.start + piece.tokens + 64) * position_bytes *
                   CeilDiv(piece.tokens * group, 8);
  }
  std::vector<Tile> tiles = MakeTiles(pieces, kBlockTokens);
  pool.ParallelFor(std::ssize(tiles), store_cost,
                   [&](int64_t index) { Store(tiles[index], rows); });
  tiles = MakeTiles(pieces, std::max<int64_t>(kTileRows / group, 1));
  pool.ParallelFor(std::ssize(tiles), attend_cost,
                   [&](int64_t index) { Attend(tiles[index], rows); });
}

std::vector<Attention::Tile> Attention::MakeTiles(
    std::span<const SequencePiece> pieces, int64_t max_tokens) const {
  std::vector<Tile> tiles;
  for (int64_t row = 0; const SequencePiece& piece : pieces) {
    const int64_t end = piece.start + piece.tokens;
    for (int64_t head = 0; head < shape_.kv_heads; ++head) {
      for (int64_t at = piece.start; at < end; at += tiles.back().tokens) {
        tiles.push_back({piece.cache, head, at, row + at - piece.start,
                         std::min(end - at, max_tokens - at % max_tokens)});
      }
    }
    row += piece.tokens;
  }
  return tiles;
}

void Attention::Store(const Tile& tile, const AttentionRows& rows) const {
  const int64_t width = kernels_.panel_width;
  const int64_t size = ByteSize(dtype_);
  // A lane of a panel holds this many columns side by side, in this many bytes.
  const int64_t together = dtype_ == DType::kBf16 ? 2 : 1;
  const int64_t unit = together * size;
  const auto scatter_units = unit == 4 ? Scatter<4> : Scatter<2>;
  const auto scatter_values = size == 4 ? Scatter<4> : Scatter<2>;
  std::vector<std::byte> key(key_depth_ * size);
  std::vector<std::byte> value(value_width_ * size);
  std::byte* keys = KeysOf(tile, tile.position / kBlockTokens);
  for (int64_t i = 0; i < tile.tokens; ++i) {
    const int64_t row = (tile.row + i) * rows.stride;
    const int64_t at = (tile.position + i) % kBlockTokens;
    Narrow({rows.key + row + tile.kv_head * shape_.key_size,
            static_cast<size_t>(shape_.key_size)},
           dtype_, key.data());
    scatter_units(
        key.data(), key_depth_ / together,
        keys + at / width * width * key_depth_ * size + at % width * unit,
        width * unit);
    Narrow({rows.value + row + tile.kv_head * shape_.value_size,
            static_cast<size_t>(shape_.value_size)},
           dtype_, value.data());
    for (int64_t first = 0; first < value_width_; first += width) {
      scatter_values(&value[first * size], width,
                     keys + keys_bytes_ + first * kBlockTokens * size +
                         at / together * width * unit + at % together * size,
                     unit);
    }
  }
}

void Attention::Attend(const Tile& tile, const AttentionRows& rows) const {
  const int64_t width = kernels_.panel_width;
  const WeightFormat format = WeightFormat::Plain(dtype_);
  const DType operand = kernels_.OperandType(dtype_, format);
  // Query i is of the token i / group and the head i % group within the group.
  const int64_t group = shape_.heads / shape_.kv_heads;
  const int64_t count = tile.tokens * group;
  const auto head_of = [&](int64_t i) {
    return tile.kv_head * group + i % group;
  };
  const auto row_of = [&](int64_t i) {
    return (tile.row + i / group) * rows.stride;
  };
  const auto first_visible = [&](int64_t position) {
    return shape_.window == 0
               ? 0
               : std::max<int64_t>(position + 1 - shape_.window, 0);
  };

  const StagedRows queries(count, shape_.key_size, operand);
  const StagedRows weights(count, kBlockTokens, operand);
  // It holds a block's scores, and then its weighted sums.
  const int64_t stride = std::max(kBlockTokens, value_width_) + 16;
  const auto products = std::make_unique_for_overwrite<float[]>(count * stride);
  std::vector<float> sums(count * shape_.value_size);
  std::vector<float> factors(count);
  std::vector<OnlineSoftmax> softmaxes(count);
  for (int64_t i = 0; i < count; ++i) {
    queries.Set(i, rows.query + row_of(i) + head_of(i) * shape_.key_size);
    if (!shape_.sinks.empty()) softmaxes[i] = {shape_.sinks[head_of(i)], 1};
  }
  const auto sum_of = [&](int64_t i) {
    return std::span(sums).subspan(i * shape_.value_size, shape_.value_size);
  };

  const int64_t end = tile.position + tile.tokens;
  const int64_t key_panel_bytes = width * key_depth_ * ByteSize(dtype_);
  const int64_t value_panel_bytes = width * kBlockTokens * ByteSize(dtype_);
  for (int64_t block = first_visible(tile.position) / kBlockTokens;
       block * kBlockTokens < end; ++block) {
    const int64_t base = block * kBlockTokens;
    const int64_t depth = RoundUp(std::min(end - base, kBlockTokens), 2);
    const std::byte* keys = KeysOf(tile, block);
    const std::byte* values = keys + keys_bytes_;
    for (int64_t panel =
             std::max<int64_t>(first_visible(tile.position) - base, 0) / width;
         panel * width < depth; ++panel) {
      const std::byte* data = keys + panel * key_panel_bytes;
      kernels_.project(
          {{format, data, key_depth_, key_panel_bytes},
           panel,
           queries.rows(),
           operand,
           (panel + 1) * width < depth ? data + key_panel_bytes : values},
          products.get(), stride);
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = tile.position + i / group;
      factors[i] = softmaxes[i].AddBlock(
          &products[i * stride],
          std::max<int64_t>(first_visible(position) - base, 0),
          std::min(position + 1 - base, depth), depth, shape_.scale, operand,
          weights.row(i));
    }
    const std::byte* after = base + kBlockTokens < end ? KeysOf(tile, block + 1)
                                                       : keys + head_bytes_;
    for (int64_t panel = 0; panel * width < value_width_; ++panel) {
      const std::byte* data = values + panel * value_panel_bytes;
      kernels_.project(
          {{format, data, depth, width * depth * ByteSize(dtype_)},
           panel,
           weights.rows(),
           operand,
           (panel + 1) * width < value_width_ ? data + value_panel_bytes
                                              : after},
          products.get(), stride);
    }
    for (int64_t i = 0; i < count; ++i)
      ScaleAndAdd(sum_of(i), factors[i], &products[i * stride]);
  }

  for (int64_t i = 0; i < count; ++i) {
    float* out = rows.output + row_of(i) + head_of(i) * shape_.value_size;
    const float share = 1 / softmaxes[i].total;
    for (const float sum : sum_of(i)) *out++ = sum * share;
  }
}

}  // namespace moegate

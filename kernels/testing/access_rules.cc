#include "kernels/testing/access_rules.h"

#include <algorithm>
#include <set>

#include "base/arithmetic.h"

namespace moegate {

void AddressRanges::Add(const void* start, int64_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  if (bytes > 0) ends_[first] = std::max(ends_[first], first + bytes);
}

void AddressRanges::Remove(const void* start) {
  ends_.erase(static_cast<const std::byte*>(start));
}

bool AddressRanges::Contains(const void* start, int64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(start);
  const auto after = ends_.upper_bound(first);
  return after != ends_.begin() && first + bytes <= std::prev(after)->second;
}

bool AddressRanges::Contains(const AddressRanges& other) const {
  return std::ranges::all_of(other.ends_, [this](const auto& range) {
    return Contains(range.first, range.second - range.first);
  });
}

AccessRules::AccessRules(const GroupedProduct& product)
    : first_output_(product.output.values) {
  std::set<int32_t> used;
  for (const Tile& tile : std::span(product.tiles, product.tile_count))
    used.insert(tile.group);
  const int64_t terms = product.input.terms;
  for (const int32_t index : used) {
    const Group& group = product.groups[index];
    const DeviceMatrix& matrix = group.projection.matrix;
    const int64_t rows = matrix.rows;
    weights_.Add(matrix.codes,
                 rows * matrix.panels * PanelBytes(product.encoding));
    weights_.Add(matrix.scales,
                 rows * CeilDiv(matrix.panels, 1 << matrix.scale_shift) *
                     PanelScaleBytes(product.encoding));
    biases_.Add(matrix.bias, 4 * rows);
    const int64_t outputs = group.projection.epilogue.gated ? rows / 2 : rows;
    const int64_t end = group.first_column + group.columns;
    for (int64_t column = group.first_column; column < end; ++column) {
      const int64_t row =
          product.gathers
              ? product.slots[column / terms].row * terms + column % terms
              : column;
      inputs_.Add(product.input.values + row * product.input.pitch,
                  int64_t{2} * matrix.panels * kPanelDepth);
      uint16_t* output = product.output.values + column * product.output.pitch;
      outputs_.Add(output, 2 * outputs);
      std::fill_n(output, outputs, 0xffff);
    }
    stored_.resize(
        std::max<size_t>(stored_.size(), end * product.output.pitch));
  }
}

bool AccessRules::Store(const void* start, int64_t bytes) {
  if (!outputs_.Contains(start, bytes)) return false;
  const int64_t first = static_cast<const uint16_t*>(start) - first_output_;
  for (int64_t i = first; i < first + bytes / 2; ++i) {
    if (stored_[i]) return false;
    stored_[i] = true;
  }
  return true;
}

}  // namespace moegate

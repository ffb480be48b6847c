#include "model/storage/packed_integers.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/text.h"

namespace moegate {
namespace {

// The nibble in which AWQ keeps each of a word's eight outputs.
constexpr std::array<int, 8> kAwqNibble = {0, 4, 1, 5, 2, 6, 3, 7};

uint32_t WordAt(std::span<const std::byte> words, int64_t index) {
  uint32_t word = 0;
  std::memcpy(&word, &words[index * sizeof(word)], sizeof(word));
  return word;
}

// The codes of columns [8 * index, 8 * index + 8) of one row of an AWQ matrix.
uint32_t AwqWord(const StoredMatrix& matrix, std::span<const std::byte> stored,
                 int64_t row, int64_t index) {
  const int64_t stride = CeilDiv(matrix.rows, 8);
  const int shift = 4 * kAwqNibble[row % 8];
  const int64_t count = std::min<int64_t>(8, matrix.columns - 8 * index);
  uint32_t word = 0;
  for (int64_t i = 0; i < count; ++i) {
    word |= (WordAt(stored, (8 * index + i) * stride + row / 8) >> shift & 15)
            << 4 * i;
  }
  return word;
}

// Writes one row's unsigned codes in the order of their columns. It may also
// write the padding after them.
void CopyCodes(const StoredMatrix& matrix, std::span<const std::byte> stored,
               int64_t row, std::byte* out) {
  const int64_t words = matrix.format.ScalesOffset(matrix.columns) / 4;
  if (PacksOutputsLast(matrix.container)) {
    for (int64_t index = 0; index < words; ++index) {
      const uint32_t word = matrix.container == Container::kAwq
                                ? AwqWord(matrix, stored, row, index)
                                : WordAt(stored, index * matrix.rows + row);
      std::memcpy(out + 4 * index, &word, 4);
    }
  } else if (matrix.weights->dtype == "I32") {
    std::memcpy(out, &stored[row * words * 4], words * 4);
  } else {
    // Flipping the sign bit of a signed byte adds 128.
    std::ranges::transform(
        stored.subspan(row * matrix.columns, matrix.columns), out,
        [](std::byte code) { return code ^ std::byte{128}; });
  }
}

// Copies a row's codes to `out`, which holds zeros, without their padding.
void ArrangeCodes(const std::byte* codes, int bits, int64_t columns,
                  std::span<const int32_t> order, std::byte* out) {
  if (order.empty()) {
    const int64_t whole = columns * bits / 8;
    std::memcpy(out, codes, whole);
    if (columns * bits % 8 != 0) out[whole] = codes[whole] & std::byte{15};
  }
  for (int64_t bit = 0; const int64_t column : order) {
    out[bit / 8] |=
        static_cast<std::byte>(CodeAt(codes, column * bits, bits) << bit % 8);
    bit += bits;
  }
}

}  // namespace

absl::StatusOr<std::vector<uint8_t>> ReadZeroPoints(
    const StoredMatrix& matrix) {
  const StoredTensor& tensor = *matrix.zero_points;
  ASSIGN_OR_RETURN(const std::vector<std::byte> stored, ReadBytes(tensor));
  const int bits = matrix.format.code_bits();
  const int largest = (1 << bits) - 1;
  const int64_t groups = matrix.format.Groups(matrix.columns);
  std::vector<uint8_t> points(CeilDiv(matrix.rows, matrix.rows_per_scale) *
                              groups);
  if (tensor.dtype == "I8") {
    for (size_t i = 0; i < points.size(); ++i) {
      const int middle = DefaultZeroPoint(matrix.format);
      const int point = static_cast<int8_t>(stored[i]) + middle;
      if (point < 0 || point > largest) {
        return InvalidArgument("tensor ", Quote(tensor.name), " holds ",
                               point - middle, ", which does not fit in ", bits,
                               " bits");
      }
      points[i] = point;
    }
    return points;
  }
  // GPTQ's version 1 subtracts one from every field of a word at once, so a
  // zero point of 0 borrows from the next. Adding to the word undoes that.
  const uint32_t offset =
      matrix.container == Container::kGptqV1 ? UINT32_MAX / largest : 0;
  const int64_t per_word = 32 / bits;
  const int64_t words = CeilDiv(matrix.rows, per_word);
  const bool by_output = PacksOutputsLast(matrix.container);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const int64_t index = row / per_word;
    const int64_t field = matrix.container == Container::kAwq
                              ? kAwqNibble[row % 8]
                              : row % per_word;
    for (int64_t group = 0; group < groups; ++group) {
      const uint32_t word = WordAt(
          stored, by_output ? group * words + index : index * groups + group);
      points[row * groups + group] = (word + offset) >> field * bits & largest;
    }
  }
  return points;
}

absl::StatusOr<std::vector<int32_t>> ReadColumnOrder(
    const StoredMatrix& matrix) {
  std::vector<int32_t> order;
  if (matrix.group_index == nullptr) return order;
  const StoredTensor& tensor = *matrix.group_index;
  ASSIGN_OR_RETURN(const std::vector<int64_t> indices, ReadIntegers(tensor));
  const int64_t size = matrix.format.group;
  const int64_t groups = matrix.format.Groups(matrix.columns);
  std::vector<int64_t> counts(groups);
  order.resize(matrix.columns);
  for (int32_t column = 0; const int64_t group : indices) {
    if (group < 0 || group >= groups) {
      return InvalidArgument("tensor ", Quote(tensor.name), " holds ", group,
                             ", but the groups are 0 to ", groups - 1);
    }
    const int64_t room = std::min(size, matrix.columns - group * size);
    if (counts[group] == room) {
      return InvalidArgument("tensor ", Quote(tensor.name), " puts more than ",
                             room, " columns in group ", group);
    }
    order[group * size + counts[group]++] = column++;
  }
  if (std::ranges::is_sorted(order)) order.clear();
  return order;
}

absl::StatusOr<std::vector<std::byte>> UnpackIntegers(
    const StoredMatrix& matrix, std::span<const int32_t> order) {
  const WeightFormat format = matrix.format;
  const int64_t columns = matrix.columns;
  ASSIGN_OR_RETURN(const std::vector<std::byte> stored,
                   ReadBytes(*matrix.weights));
  ASSIGN_OR_RETURN(
      const std::vector<std::byte> scales,
      ReadScales({matrix.scales, 0, matrix.scales->bytes}, format.scale));
  std::vector<uint8_t> zero_points;
  if (format.zero_points) {
    ASSIGN_OR_RETURN(zero_points, ReadZeroPoints(matrix));
  }

  const int64_t groups = format.Groups(columns);
  const int64_t size = format.scale_size();
  const bool by_output = PacksOutputsLast(matrix.container);
  std::vector<std::byte> rows(matrix.bytes());
  std::vector<std::byte> codes(format.ScalesOffset(columns));
  for (int64_t row = 0; row < matrix.rows; ++row) {
    std::byte* out = &rows[row * format.RowBytes(columns)];
    CopyCodes(matrix, stored, row, codes.data());
    ArrangeCodes(codes.data(), format.code_bits(), columns, order, out);
    const int64_t first = row / matrix.rows_per_scale * groups;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t index =
          by_output ? group * matrix.rows + row : first + group;
      std::memcpy(out + format.ScalesOffset(columns) + group * size,
                  &scales[index * size], size);
    }
    if (format.zero_points) {
      std::memcpy(out + format.ZeroPointsOffset(columns), &zero_points[first],
                  groups);
    }
  }
  return rows;
}

}  // namespace moegate

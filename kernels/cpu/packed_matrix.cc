#include "kernels/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>

#include "base/status.h"
#include "kernels/cpu/vector_ops.h"

namespace moegate {
namespace {

// A range of columns in a row-major matrix: `bytes` bytes from each of `rows`
// rows, which are `stride` bytes apart.
struct Strip {
  const std::byte* from;
  int64_t rows;
  int64_t stride;
  int64_t bytes;
};

// Transposes a strip into the first lanes of a panel, in elements of `kUnit`
// bytes. If the last element is partial, the rest of it is left as it was:
// zero.
template <int64_t kUnit>
void Transpose(const Strip& strip, int64_t panel_width, std::byte* to) {
  const int64_t units = strip.bytes / kUnit;
  const int64_t step = panel_width * kUnit;
  if constexpr (kUnit == 4)
    TransposeWords(strip.from, strip.stride, strip.rows, units, to, step);
  for (int64_t unit = 0; kUnit < 4 && unit < units; ++unit) {
    for (int64_t row = 0; row < strip.rows; ++row)
      std::memcpy(to + unit * step + row * kUnit,
                  strip.from + row * strip.stride + unit * kUnit, kUnit);
  }
  if (const int64_t rest = strip.bytes % kUnit; rest > 0) {
    for (int64_t row = 0; row < strip.rows; ++row) {
      std::memcpy(to + units * step + row * kUnit,
                  strip.from + row * strip.stride + units * kUnit, rest);
    }
  }
}

bool HasFp8Nan(const std::byte* codes, int64_t count) {
  return std::memchr(codes, 0x7f, count) != nullptr ||
         std::memchr(codes, 0xff, count) != nullptr;
}

// Moves the even columns of each word of 4-bit codes to its low half, and the
// odd ones to its high half.
void DeinterleaveNibbles(std::byte* rows, int64_t count, WeightFormat format,
                         int64_t columns) {
  const auto swap_bits = [](uint32_t word, uint32_t mask, int distance) {
    const uint32_t change = (word ^ (word >> distance)) & mask;
    return word ^ change ^ (change << distance);
  };
  for (std::byte* row = rows; count > 0;
       --count, row += format.RowBytes(columns)) {
    for (uint32_t& word : std::span(reinterpret_cast<uint32_t*>(row),
                                    format.ScalesOffset(columns) / 4))
      word = swap_bits(swap_bits(word, 0x00f000f0, 4), 0x0000ff00, 8);
  }
}

}  // namespace

void PackRows(WeightFormat format, const std::byte* from, int64_t rows,
              int64_t columns, int64_t panel_width, int64_t lane,
              std::byte* panel) {
  // Each call transposes `bytes` of every row into the next part of the panel.
  const auto append = [&](int64_t offset, int64_t bytes, int64_t unit) {
    const auto transpose = unit == 4   ? Transpose<4>
                           : unit == 2 ? Transpose<2>
                                       : Transpose<1>;
    transpose({from + offset, rows, format.RowBytes(columns), bytes},
              panel_width, panel + lane * unit);
    panel += bytes * panel_width;
  };
  if (!format.quantized())
    return append(0, format.CodeBytes(columns),
                  format.dtype() == DType::kF16 ? 2 : 4);
  for (int64_t first = 0; first < columns; first += format.group) {
    append(format.ScalesOffset(columns) + format.ScaleBytes(first),
           format.ScaleBytes(1), format.ScaleBytes(1));
    if (format.zero_points)
      append(format.ZeroPointsOffset(columns) + first / format.group, 1, 1);
    append(format.CodeBytes(first),
           format.CodeBytes(std::min<int64_t>(
               format.group, PackedMatrix::Depth(format, columns) - first)),
           4);
  }
}

absl::StatusOr<PackedMatrix> PackedMatrix::Pack(
    std::span<const MatrixSource* const> sources, int64_t panel_width,
    Arena& arena, ThreadPool& pool) {
  const MatrixSource& shape = *sources.front();
  PackedMatrix matrix;
  matrix.format_ = shape.format;
  matrix.depth_ = Depth(shape.format, shape.columns);
  matrix.panel_width_ = panel_width;
  matrix.panel_bytes_ = panel_width * LaneBytes(shape.format, matrix.depth_);
  matrix.panels_ = CeilDiv(std::ssize(sources) * shape.rows, panel_width);
  const int64_t bytes = matrix.panels_ * matrix.panel_bytes();
  ASSIGN_OR_RETURN(matrix.data_, arena.Allocate(bytes));
  if (shape.format.row_scale)
    matrix.row_scales_.resize(matrix.panels_ * panel_width);
  if (shape.format.code == Code::kFp8 || shape.format.scale == Scale::kFp8 ||
      std::ranges::any_of(sources, [](const MatrixSource* source) {
        return !source->bias.empty();
      })) {
    matrix.bias_.resize(matrix.panels_ * panel_width);
  }
  std::vector<absl::Status> results(matrix.panels_);
  // Packing a byte costs several times what reading one does, and quantising
  // far more.
  pool.ParallelFor(matrix.panels_,
                   (shape.format.rounds_activations() ? 100 : 8) * bytes,
                   [&](int64_t index) {
                     results[index] = matrix.PackPanel(sources, index);
                   });
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return matrix;
}

void PackedMatrix::SetRowFactors(const MatrixSource& source, int64_t row,
                                 const std::byte* bytes, int64_t lane) {
  const int64_t columns = source.columns;
  if (!source.bias.empty()) bias_[lane] = source.bias[row];
  if (format_.row_scale)
    std::memcpy(&row_scales_[lane], bytes + format_.RowScaleOffset(columns), 4);
  // The kernels decode FP8's two NaN codes as ordinary numbers. One of them
  // makes its row's product NaN whatever the input, and so does a NaN bias.
  if ((format_.code == Code::kFp8 && HasFp8Nan(bytes, columns)) ||
      (format_.scale == Scale::kFp8 &&
       HasFp8Nan(bytes + format_.ScalesOffset(columns),
                 format_.Groups(columns))))
    bias_[lane] = std::numeric_limits<float>::quiet_NaN();
}

absl::Status PackedMatrix::PackPanel(
    std::span<const MatrixSource* const> sources, int64_t index) {
  // Each thread buffers this many rows, which is little memory even with a
  // hundred threads.
  constexpr int64_t kRowsPerRead = 16;
  const int64_t rows_per_source = panel_width_ / std::ssize(sources);
  const int64_t row_bytes = sources.front()->row_bytes();
  const int64_t end_row =
      std::min((index + 1) * rows_per_source, sources.front()->rows);
  const auto buffer =
      std::make_unique_for_overwrite<std::byte[]>(kRowsPerRead * row_bytes);
  std::byte* panel = data_.get() + index * panel_bytes();
  if (end_row < (index + 1) * rows_per_source ||
      depth_ != sources.front()->columns)
    std::memset(panel, 0, panel_bytes());
  for (int64_t first_lane = 0; const MatrixSource* source : sources) {
    for (int64_t row = index * rows_per_source; row < end_row;
         row += kRowsPerRead) {
      const int64_t rows = std::min(kRowsPerRead, end_row - row);
      const int64_t lane = first_lane + row % rows_per_source;
      RETURN_IF_ERROR(source->read(row, rows, buffer.get()));
      for (int64_t i = 0; i < rows; ++i)
        SetRowFactors(*source, row + i, &buffer[i * row_bytes],
                      index * panel_width_ + lane + i);
      if (format_.code == Code::kFp4 || format_.code == Code::kInt4)
        DeinterleaveNibbles(buffer.get(), rows, format_, source->columns);
      PackRows(format_, buffer.get(), rows, source->columns, panel_width_, lane,
               panel);
    }
    first_lane += rows_per_source;
  }
  return absl::OkStatus();
}

}  // namespace moegate

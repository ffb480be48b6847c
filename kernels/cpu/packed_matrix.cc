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

// The kernels decode FP8's two NaN codes as ordinary numbers. To make the
// output NaN all the same, a row that contains one is given a NaN scale.
void MarkFp8Nans(std::byte* rows, int64_t count, WeightFormat format,
                 int64_t columns) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  for (std::byte* row = rows; count > 0;
       --count, row += format.RowBytes(columns)) {
    if (std::memchr(row, 0x7f, columns) != nullptr ||
        std::memchr(row, 0xff, columns) != nullptr) {
      std::memcpy(row + format.ScalesOffset(columns), &kNan, sizeof(kNan));
    }
  }
}

// Moves the even columns of each word of MXFP4 to its low half, and the odd
// ones to its high half.
void DeinterleaveMxfp4Codes(std::byte* rows, int64_t count, WeightFormat format,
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
  if (std::ranges::any_of(sources, [](const MatrixSource* source) {
        return !source->bias.empty();
      })) {
    matrix.bias_.resize(matrix.panels_ * panel_width);
  }
  std::vector<absl::Status> results(matrix.panels_);
  // Packing a byte costs several times what reading one does.
  pool.ParallelFor(matrix.panels_, 8 * bytes, [&](int64_t index) {
    results[index] = matrix.PackPanel(sources, index);
  });
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return matrix;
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
      if (format_.code == Code::kFp8)
        MarkFp8Nans(buffer.get(), rows, format_, source->columns);
      if (format_.code == Code::kFp4)
        DeinterleaveMxfp4Codes(buffer.get(), rows, format_, source->columns);
      PackRows(format_, buffer.get(), rows, source->columns, panel_width_, lane,
               panel);
      if (!source->bias.empty())
        std::copy_n(&source->bias[row], rows,
                    &bias_[index * panel_width_ + lane]);
    }
    first_lane += rows_per_source;
  }
  return absl::OkStatus();
}

}  // namespace moegate

#include "model/storage/stored_matrix.h"

#include <cmath>
#include <cstring>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/cpu/vector_ops.h"

namespace moegate {
namespace {

// The contiguous range of stored rows that contains `rows` rows of `matrix`,
// starting at its `first_row`. If the matrix is interleaved with another, the
// range includes that one's rows in between.
struct RowRange {
  RowRange(const StoredMatrix& matrix, int64_t first_row, int64_t rows)
      : first(matrix.first_row + first_row * matrix.row_step),
        count((rows - 1) * matrix.row_step + 1) {}

  int64_t first;
  int64_t count;
};

TensorRange WeightRange(const StoredMatrix& matrix, RowRange row_range) {
  const int64_t row_bytes = matrix.format.CodeBytes(matrix.columns);
  const int64_t start = matrix.index * matrix.stored_rows * row_bytes;
  if (!matrix.transposed)
    return {matrix.weights, start + row_range.first * row_bytes,
            row_range.count * row_bytes};
  const int64_t size = ByteSize(matrix.format.dtype());
  return {matrix.weights, start + row_range.first * size,
          ((matrix.columns - 1) * matrix.stored_rows + row_range.count) * size};
}

TensorRange ScaleRange(const StoredMatrix& matrix, RowRange row_range) {
  const int64_t size =
      HoldsExponents(*matrix.scales)
          ? 1
          : ByteSize(FloatType(*matrix.scales).value_or(DType::kF32));
  const int64_t row_bytes = CeilDiv(matrix.columns, matrix.format.group) * size;
  const int64_t first = row_range.first / matrix.rows_per_scale;
  const int64_t end =
      CeilDiv(row_range.first + row_range.count, matrix.rows_per_scale);
  return {matrix.scales,
          (matrix.index * CeilDiv(matrix.stored_rows, matrix.rows_per_scale) +
           first) *
              row_bytes,
          (end - first) * row_bytes};
}

TensorRange BiasRange(const StoredMatrix& matrix, RowRange row_range) {
  const int64_t size = ByteSize(FloatType(*matrix.bias).value_or(DType::kF32));
  return {matrix.bias,
          (matrix.index * matrix.stored_rows + row_range.first) * size,
          row_range.count * size};
}

// Reads the scales of these rows in the form that WeightFormat specifies:
// exponent bytes for MXFP4, and f32 for FP8.
absl::StatusOr<std::vector<std::byte>> ReadScales(const StoredMatrix& matrix,
                                                  RowRange row_range) {
  const TensorRange range = ScaleRange(matrix, row_range);
  std::vector<float> floats;
  if (HoldsExponents(*matrix.scales)) {
    std::vector<std::byte> exponents(range.bytes);
    RETURN_IF_ERROR(range.Read(exponents.data()));
    if (matrix.format.code == Code::kFp4) return exponents;
    for (const std::byte exponent : exponents)
      floats.push_back(std::ldexp(1.0F, std::to_integer<int>(exponent) - 127));
  } else {
    ASSIGN_OR_RETURN(floats, ReadFloats(range));
  }
  const std::span bytes = std::as_bytes(std::span(floats));
  return std::vector(bytes.begin(), bytes.end());
}

// Reads rows of a matrix that is not transposed. A quantised row is assembled
// from its codes and its scales, which are separate tensors in the file.
absl::Status ReadRows(const StoredMatrix& matrix, int64_t first_row,
                      int64_t count, std::byte* out) {
  const RowRange row_range(matrix, first_row, count);
  const TensorRange range = WeightRange(matrix, row_range);
  if (!matrix.format.quantized() && matrix.row_step == 1)
    return range.Read(out);

  const auto codes = std::make_unique_for_overwrite<std::byte[]>(range.bytes);
  RETURN_IF_ERROR(range.Read(codes.get()));
  std::vector<std::byte> scales;
  if (matrix.format.quantized()) {
    ASSIGN_OR_RETURN(scales, ReadScales(matrix, row_range));
  }
  const int64_t code_bytes = matrix.format.CodeBytes(matrix.columns);
  const int64_t scale_bytes = matrix.format.ScaleBytes(matrix.columns);
  const int64_t row_bytes = matrix.format.RowBytes(matrix.columns);
  for (int64_t skipped = 0; skipped < row_range.count;
       skipped += matrix.row_step, out += row_bytes) {
    std::memcpy(out, &codes[skipped * code_bytes], code_bytes);
    if (scales.empty()) continue;
    const int64_t scale_row =
        (row_range.first + skipped) / matrix.rows_per_scale -
        row_range.first / matrix.rows_per_scale;
    std::memset(out + code_bytes, 0, row_bytes - code_bytes);
    std::memcpy(out + matrix.format.ScalesOffset(matrix.columns),
                &scales[scale_row * scale_bytes], scale_bytes);
  }
  return absl::OkStatus();
}

// Reads rows of a transposed matrix. Such a row has one value in each row of
// the file, and one read for each value would take minutes. So the first
// request reads the whole matrix into a buffer, which is freed once every row
// has been handed out.
class TransposedReader {
 public:
  explicit TransposedReader(const StoredMatrix& matrix)
      : matrix_(matrix), span_(RowRange(matrix, 0, matrix.rows).count) {}

  absl::Status ReadRows(int64_t first_row, int64_t count, std::byte* out) {
    ASSIGN_OR_RETURN(const std::shared_ptr<std::byte[]> stored, Take(count));
    (matrix_.format.dtype() == DType::kF32
         ? Gather<4>
         : Gather<2>)(*this, stored.get(), first_row, count, out);
    return absl::OkStatus();
  }

 private:
  template <int64_t kSize>
  static void Gather(const TransposedReader& self, const std::byte* stored,
                     int64_t first_row, int64_t count, std::byte* out) {
    constexpr int64_t kBlock = 16;  // rows written side by side
    const int64_t columns = self.matrix_.columns;
    for (int64_t block = 0; block < count; block += kBlock) {
      for (int64_t column = 0; column < columns; ++column) {
        for (int64_t row = block; row < std::min(block + kBlock, count);
             ++row) {
          std::memcpy(out + (row * columns + column) * kSize,
                      stored + (column * self.span_ +
                                (first_row + row) * self.matrix_.row_step) *
                                   kSize,
                      kSize);
        }
      }
    }
  }

  // Returns the buffer, [columns, span_], and counts `rows` rows as handed out.
  absl::StatusOr<std::shared_ptr<std::byte[]>> Take(int64_t rows) {
    const absl::MutexLock lock(mutex_);
    if (stored_ == nullptr) {
      const int64_t size = ByteSize(matrix_.format.dtype());
      TensorRange range =
          WeightRange(matrix_, RowRange(matrix_, 0, matrix_.rows));
      range.bytes = span_ * size;
      auto stored = std::make_shared_for_overwrite<std::byte[]>(
          matrix_.columns * range.bytes);
      for (int64_t column = 0; column < matrix_.columns;
           ++column, range.offset += matrix_.stored_rows * size) {
        RETURN_IF_ERROR(range.Read(&stored[column * range.bytes]));
      }
      stored_ = std::move(stored);
      rows_left_ = matrix_.rows;
    }
    rows_left_ -= rows;
    return rows_left_ > 0 ? stored_ : std::exchange(stored_, nullptr);
  }

  const StoredMatrix matrix_;
  // The number of stored rows from the first row of the matrix to its last.
  const int64_t span_;
  absl::Mutex mutex_;
  std::shared_ptr<std::byte[]> stored_ ABSL_GUARDED_BY(mutex_);
  int64_t rows_left_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

absl::StatusOr<DType> FloatType(const StoredTensor& tensor) {
  if (tensor.dtype == "F32") return DType::kF32;
  if (tensor.dtype == "F16") return DType::kF16;
  if (tensor.dtype == "BF16") return DType::kBf16;
  return absl::UnimplementedError(
      absl::StrCat("tensor ", Quote(tensor.name), " is ", tensor.dtype,
                   " where F32, F16 or BF16 is expected"));
}

absl::StatusOr<std::vector<float>> ReadFloats(const TensorRange& range) {
  ASSIGN_OR_RETURN(const DType dtype, FloatType(*range.tensor));
  std::vector<std::byte> stored(range.bytes);
  RETURN_IF_ERROR(range.Read(stored.data()));
  std::vector<float> values(range.bytes / ByteSize(dtype));
  Widen(dtype, stored.data(), values);
  return values;
}

std::vector<TensorRange> RangesOf(const StoredMatrix& matrix) {
  if (matrix.weights == nullptr) return {};
  const RowRange row_range(matrix, 0, matrix.rows);
  std::vector<TensorRange> ranges = {WeightRange(matrix, row_range)};
  if (matrix.scales != nullptr) ranges.push_back(ScaleRange(matrix, row_range));
  if (matrix.bias != nullptr) ranges.push_back(BiasRange(matrix, row_range));
  return ranges;
}

absl::StatusOr<MatrixSource> OpenMatrix(const StoredMatrix& matrix) {
  MatrixSource source = {
      .format = matrix.format, .rows = matrix.rows, .columns = matrix.columns};
  if (matrix.transposed) {
    source.read = std::bind_front(&TransposedReader::ReadRows,
                                  std::make_shared<TransposedReader>(matrix));
  } else {
    source.read = std::bind_front(ReadRows, matrix);
  }
  if (matrix.bias != nullptr) {
    ASSIGN_OR_RETURN(
        const std::vector<float> stored,
        ReadFloats(BiasRange(matrix, RowRange(matrix, 0, matrix.rows))));
    for (size_t row = 0; row < stored.size(); row += matrix.row_step)
      source.bias.push_back(stored[row]);
  }
  return source;
}

}  // namespace moegate

#include "model/storage/matrix_reader.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/expand.h"
#include "model/storage/packed_integers.h"

namespace moegate {
namespace {

using Bytes = std::vector<std::byte>;

// Holds a matrix that can only be read whole. The first request loads it, and
// it is freed once every row has been handed out.
class MatrixBuffer {
 public:
  using Load = std::function<absl::StatusOr<Bytes>()>;

  MatrixBuffer(int64_t rows, Load load) : rows_(rows), load_(std::move(load)) {}

  // Returns the bytes, and counts `rows` rows as handed out.
  absl::StatusOr<std::shared_ptr<const Bytes>> Take(int64_t rows) {
    const absl::MutexLock lock(mutex_);
    if (bytes_ == nullptr) {
      ASSIGN_OR_RETURN(Bytes bytes, load_());
      bytes_ = std::make_shared<const Bytes>(std::move(bytes));
      rows_left_ = rows_;
    }
    rows_left_ -= rows;
    return rows_left_ > 0 ? bytes_ : std::exchange(bytes_, nullptr);
  }

 private:
  const int64_t rows_;
  const Load load_;
  absl::Mutex mutex_;
  std::shared_ptr<const Bytes> bytes_ ABSL_GUARDED_BY(mutex_);
  int64_t rows_left_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Has `source` read from the rows that `load` returns.
void ReadFromBuffer(MatrixBuffer::Load load, MatrixSource& source) {
  source.read =
      [buffer = std::make_shared<MatrixBuffer>(source.rows, std::move(load)),
       row_bytes = source.row_bytes()](int64_t first_row, int64_t count,
                                       std::byte* out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto rows, buffer->Take(count));
    std::memcpy(out, rows->data() + first_row * row_bytes, count * row_bytes);
    return absl::OkStatus();
  };
}

// Reads rows of a matrix that is not transposed. A quantised row is assembled
// from its codes and its scales, which are separate tensors in the file.
absl::Status ReadRows(const StoredMatrix& matrix, float row_scale,
                      int64_t first_row, int64_t count, std::byte* out) {
  const RowRange row_range(matrix, first_row, count);
  const TensorRange range = WeightRange(matrix, row_range);
  if (!matrix.format.quantized() && matrix.row_step == 1)
    return range.Read(out);

  const auto codes = std::make_unique_for_overwrite<std::byte[]>(range.bytes);
  RETURN_IF_ERROR(range.Read(codes.get()));
  std::vector<std::byte> scales;
  if (matrix.format.quantized()) {
    ASSIGN_OR_RETURN(
        scales, ReadScales(ScaleRange(matrix, row_range), matrix.format.scale));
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
    if (matrix.format.row_scale) {
      std::memcpy(out + matrix.format.RowScaleOffset(matrix.columns),
                  &row_scale, sizeof(row_scale));
    }
  }
  return absl::OkStatus();
}

// Returns the [columns, span] values of a transposed matrix, where `span` is
// the number of stored rows from its first row to its last.
absl::StatusOr<Bytes> ReadColumns(const StoredMatrix& matrix) {
  const int64_t size = ByteSize(matrix.format.dtype());
  const RowRange all_rows(matrix, 0, matrix.rows);
  TensorRange range = WeightRange(matrix, all_rows);
  range.bytes = all_rows.count * size;
  Bytes stored(matrix.columns * range.bytes);
  for (int64_t column = 0; column < matrix.columns;
       ++column, range.offset += matrix.stored_rows * size) {
    RETURN_IF_ERROR(range.Read(&stored[column * range.bytes]));
  }
  return stored;
}

// Reads rows of a transposed matrix, whose values have kSize bytes. Such a row
// has one value in each row of the file, and one read for each value would take
// minutes. So they come from a buffer that ReadColumns fills.
template <int64_t kSize>
absl::Status GatherRows(const StoredMatrix& matrix,
                        const std::shared_ptr<MatrixBuffer>& buffer,
                        int64_t first_row, int64_t count, std::byte* out) {
  constexpr int64_t kBlock = 16;  // rows written side by side
  ASSIGN_OR_RETURN(const auto bytes, buffer->Take(count));
  const std::byte* stored = bytes->data();
  const int64_t columns = matrix.columns;
  const int64_t step = matrix.row_step;
  const int64_t span = RowRange(matrix, 0, matrix.rows).count;
  for (int64_t block = 0; block < count; block += kBlock) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = block; row < std::min(block + kBlock, count); ++row) {
        std::memcpy(out + (row * columns + column) * kSize,
                    stored + (column * span + (first_row + row) * step) * kSize,
                    kSize);
      }
    }
  }
  return absl::OkStatus();
}

// Returns the factor that NVFP4's global scale stands for, or 1.
absl::StatusOr<float> ReadRowScale(const StoredMatrix& matrix) {
  const StoredTensor* tensor = matrix.global_scale;
  if (tensor == nullptr) return 1.0F;
  ASSIGN_OR_RETURN(const std::vector<float> values,
                   ReadFloats({tensor, 0, tensor->bytes}));
  const float stored = values.front();
  const float factor =
      matrix.container == Container::kModelOpt ? stored : 1 / stored;
  if (std::isfinite(stored) && std::isfinite(factor)) return factor;
  return InvalidArgument("tensor ", Quote(tensor->name), " holds ", stored,
                         ", which cannot scale weights");
}

// Makes row r of `source` what its row order[r] was.
void PermuteRows(const std::vector<int32_t>& order, MatrixSource& source) {
  const MatrixSource stored = source;
  for (size_t row = 0; row < stored.bias.size(); ++row)
    source.bias[row] = stored.bias[order[row]];
  const auto load = [stored, order]() -> absl::StatusOr<Bytes> {
    const int64_t row_bytes = stored.row_bytes();
    Bytes rows(stored.rows * row_bytes);
    RETURN_IF_ERROR(stored.read(0, stored.rows, rows.data()));
    Bytes permuted(rows.size());
    for (int64_t row = 0; row < stored.rows; ++row)
      std::memcpy(&permuted[row * row_bytes], &rows[order[row] * row_bytes],
                  row_bytes);
    return permuted;
  };
  ReadFromBuffer(load, source);
}

}  // namespace

absl::StatusOr<MatrixSource> OpenMatrix(const StoredMatrix& matrix) {
  MatrixSource source = {
      .format = matrix.format, .rows = matrix.rows, .columns = matrix.columns};
  if (matrix.holds_integers()) {
    ASSIGN_OR_RETURN(source.input_order, ReadColumnOrder(matrix));
    ReadFromBuffer(std::bind_front(UnpackIntegers, matrix, source.input_order),
                   source);
  } else if (matrix.transposed) {
    source.read = std::bind_front(
        matrix.format.dtype() == DType::kF32 ? GatherRows<4> : GatherRows<2>,
        matrix,
        std::make_shared<MatrixBuffer>(matrix.rows,
                                       std::bind_front(ReadColumns, matrix)));
  } else {
    ASSIGN_OR_RETURN(const float row_scale, ReadRowScale(matrix));
    source.read = std::bind_front(ReadRows, matrix, row_scale);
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

WeightFormat GateFormat(const StoredMatrix& matrix) {
  return matrix.reordered ? WeightFormat::Plain(DType::kF32) : matrix.format;
}

absl::StatusOr<MatrixSource> OpenGateMatrix(const StoredMatrix& matrix) {
  ASSIGN_OR_RETURN(MatrixSource source, OpenMatrix(matrix));
  if (matrix.reordered) return ExpandToF32(std::move(source));
  return source;
}

absl::Status SetEncoding(const StoredExpert& expert, ExpertShape& shape) {
  const auto& [gate, up, down] = expert;
  bool alike = !shape.gated ||
               (gate.format == up.format && gate.reordered == up.reordered);
  if (alike && shape.gated && up.reordered) {
    ASSIGN_OR_RETURN(const auto gate_order, ReadColumnOrder(gate));
    ASSIGN_OR_RETURN(const auto up_order, ReadColumnOrder(up));
    alike = gate_order == up_order;
  }
  shape.formats = {alike ? up.format : WeightFormat::Plain(DType::kF32),
                   down.format};
  shape.reorders_input = alike && up.reordered;
  return absl::OkStatus();
}

absl::StatusOr<ExpertSource> OpenExpertMatrices(const StoredExpert& expert,
                                                const ExpertShape& shape) {
  ExpertSource source = {.shape = shape};
  ASSIGN_OR_RETURN(source.down, OpenMatrix(expert.down));
  const std::vector<int32_t> order = std::exchange(source.down.input_order, {});
  const auto open =
      [&](const StoredMatrix& stored) -> absl::StatusOr<MatrixSource> {
    ASSIGN_OR_RETURN(MatrixSource matrix, OpenMatrix(stored));
    if (!order.empty()) PermuteRows(order, matrix);
    if (matrix.format != shape.formats.up)
      return ExpandToF32(std::move(matrix));
    return matrix;
  };
  if (shape.gated) {
    ASSIGN_OR_RETURN(source.gate, open(expert.gate));
  }
  ASSIGN_OR_RETURN(source.up, open(expert.up));
  return source;
}

}  // namespace moegate

#include "kernels/cpu/linear.h"

#include <array>
#include <memory>
#include <optional>

#include "base/status.h"

namespace moegate {

absl::StatusOr<Linear> Linear::Create(const MatrixSource& source, Arena& arena,
                                      ThreadPool& pool) {
  Linear linear;
  ASSIGN_OR_RETURN(
      linear.matrix_,
      PackedMatrix::Pack(std::array{&source}, linear.kernels_.panel_width,
                         arena, pool));
  linear.inputs_ = source.columns;
  linear.outputs_ = source.rows;
  return linear;
}

void Linear::Apply(
    DType dtype, std::span<const std::byte* const> rows,
    absl::FunctionRef<void(int64_t, std::span<float>)> consume) const {
  if (rows.empty()) return;
  const DType operand = kernels_.OperandType(dtype, matrix_.format());
  std::optional<StagedRows> staged;
  // Rows are copied if they need converting or padding. Many rows are always
  // copied, because at a stride such as 4 KiB they would all map to the same
  // cache set.
  if (operand != dtype || matrix_.format().rounds_activations() ||
      inputs_ != matrix_.depth() || rows.size() > 8) {
    staged = NewRows(std::ssize(rows), dtype);
    for (int64_t index = 0; const std::byte* row : rows)
      staged->Set(index++, dtype, row);
    rows = staged->rows();
  }

  const int64_t stride = matrix_.panels() * kernels_.panel_width;
  const auto products =
      std::make_unique_for_overwrite<float[]>(rows.size() * stride);
  for (int64_t panel = 0; panel < matrix_.panels(); ++panel)
    ProjectPanel(panel, rows, operand, products.get(), stride);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    consume(row, {&products[row * stride], static_cast<size_t>(outputs_)});
  }
}

void Linear::Project(const StagedRows& staged, float* out, int64_t stride,
                     ThreadPool& pool) const {
  const int64_t count = std::ssize(staged.rows());
  const int64_t panels = matrix_.panels();
  const int64_t blocks = CeilDiv(count, kMaxProductRows);
  const int64_t cost = panels * matrix_.panel_bytes() * (3 + CeilDiv(count, 8));
  pool.ParallelFor(blocks * panels, cost, [&](int64_t tile) {
    const int64_t first = tile / panels * count / blocks;
    const int64_t end = (tile / panels + 1) * count / blocks;
    ProjectPanel(tile % panels, staged.rows().subspan(first, end - first),
                 staged.operand(), out + first * stride, stride);
  });
}

void Linear::ProjectPanel(int64_t panel, std::span<const std::byte* const> rows,
                          DType operand, float* out, int64_t stride) const {
  const Panel weights = matrix_.panel(panel);
  // After the last panel, the next matrix in the arena is the best guess.
  kernels_.project(
      {weights, panel, rows, operand, weights.data + weights.bytes}, out,
      stride);
}

}  // namespace moegate

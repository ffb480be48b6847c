#ifndef MOEGATE_KERNELS_CPU_PACKED_MATRIX_H_
#define MOEGATE_KERNELS_CPU_PACKED_MATRIX_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/arithmetic.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/expert.h"

namespace moegate {

// The most columns that one step holds in any format but those of --quantize.
// See PackedMatrix.
inline constexpr int64_t kMaxStepColumns = 8;

// One panel's weights. See PackedMatrix.
struct Panel {
  WeightFormat format;
  const std::byte* data = nullptr;
  int64_t depth = 0;
  int64_t bytes = 0;
  // Each is [panel_width], or null.
  const float* bias = nullptr;
  const float* row_scales = nullptr;
};

// Transposes `rows` rows, in WeightFormat's layout, into the lanes of `panel`
// that start at `lane`. It does not write the padding.
void PackRows(WeightFormat format, const std::byte* from, int64_t rows,
              int64_t columns, int64_t panel_width, int64_t lane,
              std::byte* panel);

// A weight matrix, repacked at load time into the layout that the GEMM kernels
// stream.
//
// The matrix is cut into panels of `panel_width` rows. A panel stores its rows
// side by side, so that each SIMD lane computes one output and no sum crosses
// lanes. The kernels walk along a panel's columns (the GEMM's K dimension, here
// called its depth) in steps:
//
//   f32, f16  [depth][panel_width] values. A step is two columns.
//   bf16      [steps][panel_width] 32-bit words of two columns, which is the
//             operand of the native bf16 dot product.
//   8 bits    The same, with four columns in a word.
//   4 bits    The same, with eight: the even columns are in the low half.
//
// The formats of --quantize keep their own words, and a step is a whole group.
// In every quantised format, the [panel_width] scales and zero points of each
// group come just before its steps. Rows and columns past the matrix's end are
// zero.
class PackedMatrix {
 public:
  // Packs `sources`, which must have the same type and shape. Each panel is
  // divided equally between them, so that matching rows of the gate and up
  // projections are computed together.
  static absl::StatusOr<PackedMatrix> Pack(
      std::span<const MatrixSource* const> sources, int64_t panel_width,
      Arena& arena, ThreadPool& pool);

  // The memory that Pack needs for `sources` matrices of [rows, columns].
  static int64_t BytesFor(WeightFormat format, int64_t sources, int64_t rows,
                          int64_t columns, int64_t panel_width) {
    return RoundUp(sources * rows, panel_width) *
           (LaneBytes(format, Depth(format, columns)) +
            (format.row_scale ? 4 : 0));
  }

  static int64_t Depth(WeightFormat format, int64_t columns) {
    if (format.rounds_activations()) return RoundUp(columns, kQuantizeGroup);
    return RoundUp(columns, format.quantized() ? 32 / format.code_bits() : 2);
  }

  WeightFormat format() const { return format_; }
  // The length that input rows must have: the columns, rounded up to a whole
  // step.
  int64_t depth() const { return depth_; }
  int64_t panels() const { return panels_; }
  int64_t panel_bytes() const { return panel_bytes_; }

  Panel panel(int64_t index) const {
    return {format_,
            data_.get() + index * panel_bytes_,
            depth_,
            panel_bytes_,
            bias_.empty() ? nullptr : &bias_[index * panel_width_],
            row_scales_.empty() ? nullptr : &row_scales_[index * panel_width_]};
  }

 private:
  // The bytes that one matrix row takes in a panel.
  static int64_t LaneBytes(WeightFormat format, int64_t columns) {
    return format.CodeBytes(columns) + format.ScaleBytes(columns) +
           (format.zero_points ? format.Groups(columns) : 0);
  }

  // Records the bias and the row scale of one row, in WeightFormat's layout.
  void SetRowFactors(const MatrixSource& source, int64_t row,
                     const std::byte* bytes, int64_t lane);
  absl::Status PackPanel(std::span<const MatrixSource* const> sources,
                         int64_t index);

  WeightFormat format_;
  int64_t panel_bytes_ = 0;
  int64_t depth_ = 0;
  int64_t panel_width_ = 0;
  int64_t panels_ = 0;
  Pages data_;
  std::vector<float> bias_;
  std::vector<float> row_scales_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_PACKED_MATRIX_H_

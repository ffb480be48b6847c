#include "kernels/cuda/gpu_expert.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"

namespace moegate {
namespace {

// The size and the place of each part of a padded matrix. Each part's size is a
// multiple of 128 bytes, so all of them are aligned.
class MatrixLayout {
 public:
  // It interleaves the rows of `stacked` matrices of `rows` x `columns`.
  MatrixLayout(WeightFormat format, int64_t stacked, int64_t rows,
               int64_t columns)
      : format_(format),
        encoding_(EncodingOf(format)),
        rows_(stacked * PadToPanels(rows)),
        panels_(CeilDiv(columns, kPanelDepth)),
        panels_per_scale_(
            CodeBits(encoding_) <= 8 ? CeilDiv(format.group, kPanelDepth) : 1) {
  }

  int64_t bytes() const {
    return scales_offset() + CeilDiv(panels_, panels_per_scale_) * rows_ *
                                 PanelScaleBytes(encoding_);
  }

  DeviceMatrix At(std::byte* memory) const {
    return {memory,
            memory + scales_offset(),
            reinterpret_cast<float*>(memory + bias_offset()),
            static_cast<int32_t>(rows_),
            static_cast<int32_t>(panels_),
            std::countr_zero<uint64_t>(panels_per_scale_),
            format_};
  }

 private:
  int64_t bias_offset() const {
    return rows_ * panels_ * PanelBytes(encoding_);
  }
  int64_t scales_offset() const { return bias_offset() + rows_ * 4; }

  WeightFormat format_;
  Encoding encoding_;
  int64_t rows_;
  int64_t panels_;
  int64_t panels_per_scale_;
};

MatrixLayout UpLayout(const ExpertShape& shape) {
  return {shape.formats.up, shape.gated ? 2 : 1, shape.width, shape.hidden};
}

MatrixLayout DownLayout(const ExpertShape& shape) {
  return {shape.formats.down, 1, shape.hidden, shape.width};
}

int64_t InputOrderBytes(const ExpertShape& shape) {
  return shape.reorders_input ? 4 * PadToPanels(shape.hidden) : 0;
}

absl::Status Run(GpuStream& stream, std::initializer_list<Command> commands) {
  stream.Enqueue(commands);
  return stream.Finish();
}

// Fills the zeroed `matrix` with the interleaved rows of `sources`.
absl::Status UploadMatrix(const std::vector<const MatrixSource*>& sources,
                          const DeviceMatrix& matrix, const Staging& staging) {
  const auto stride = static_cast<int32_t>(sources.size());
  if (std::ranges::any_of(sources, [](const MatrixSource* source) {
        return !source->bias.empty();
      })) {
    const std::span bias(reinterpret_cast<float*>(staging.host), matrix.rows);
    std::ranges::fill(bias, 0);
    for (int32_t part = 0; part < stride; ++part) {
      for (int64_t row = 0; const float value : sources[part]->bias)
        bias[part + stride * row++] = value;
    }
    RETURN_IF_ERROR(Run(staging.stream,
                        {Upload{staging.host, 4 * int64_t{matrix.rows},
                                reinterpret_cast<std::byte*>(matrix.bias)}}));
  }
  for (int32_t part = 0; part < stride; ++part) {
    const MatrixSource& source = *sources[part];
    const int64_t chunk_rows = staging.bytes / source.row_bytes();
    for (int64_t first = 0; first < source.rows; first += chunk_rows) {
      const int64_t count = std::min(chunk_rows, source.rows - first);
      RETURN_IF_ERROR(source.read(first, count, staging.host));
      RETURN_IF_ERROR(
          Run(staging.stream,
              {Upload{staging.host, count * source.row_bytes(), staging.device},
               PackStep{count, matrix.panels, source.format, source.columns,
                        staging.device, matrix,
                        static_cast<int32_t>(part + stride * first), stride}}));
    }
  }
  return absl::OkStatus();
}

}  // namespace

int64_t GpuExpertBytes(const ExpertShape& shape) {
  return UpLayout(shape).bytes() + DownLayout(shape).bytes() +
         InputOrderBytes(shape);
}

int64_t MinStagingBytes(const BackendLimits& limits) {
  // The biases of a gated projection take more than any one row.
  return 8 * PadToPanels(std::max(limits.hidden, limits.max_width));
}

absl::StatusOr<std::unique_ptr<GpuExpert>> UploadExpert(
    const ExpertSource& source, const GpuFeatures& gpu, Gpu::Memory memory,
    const Staging& staging) {
  const ExpertShape& shape = source.shape;
  auto expert = std::make_unique<GpuExpert>(shape);
  expert->up = {
      UpLayout(shape).At(memory.get()),
      {true, shape.gated, shape.weighs_input, shape.activation, shape.limit}};
  expert->down = {DownLayout(shape).At(memory.get() + UpLayout(shape).bytes())};
  for (const DType request : kDTypes) {
    expert->methods[static_cast<int>(request)] =
        SupportedMethods(gpu, shape, request);
  }

  RETURN_IF_ERROR(
      Run(staging.stream, {Zero{memory.get(), GpuExpertBytes(shape)}}));
  std::vector<const MatrixSource*> first = {&source.up};
  if (shape.gated) first.insert(first.begin(), &source.gate);
  RETURN_IF_ERROR(UploadMatrix(first, expert->up.matrix, staging));
  RETURN_IF_ERROR(UploadMatrix({&source.down}, expert->down.matrix, staging));
  if (const int64_t bytes = InputOrderBytes(shape); bytes > 0) {
    const std::span order(reinterpret_cast<int32_t*>(staging.host), bytes / 4);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::copy(source.up.input_order, order.begin());
    std::byte* to = memory.get() + GpuExpertBytes(shape) - bytes;
    RETURN_IF_ERROR(Run(staging.stream, {Upload{staging.host, bytes, to}}));
    expert->input_order = reinterpret_cast<const int32_t*>(to);
  }
  expert->memory = std::move(memory);
  return expert;
}

}  // namespace moegate

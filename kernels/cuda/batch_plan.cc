#include "kernels/cuda/batch_plan.h"

#include <algorithm>
#include <bitset>

#include "absl/log/check.h"
#include "base/arithmetic.h"
#include "kernels/cuda/cublas_plan.h"
#include "kernels/cuda/gpu_expert.h"
#include "kernels/cuda/methods.h"

namespace moegate {
namespace {

constexpr int64_t kAlignment = 256;
// Each encoding has two tables for each of its two products, and there are
// fewer than 12 other arrays.
constexpr int64_t kAlignmentSlack = (4 * kEncodings + 12) * kAlignment;

class Planner {
 public:
  Planner(const Batch& batch, const ExpertGroups& grouped,
          const BackendLimits& limits, const PlanMemory& memory,
          std::vector<Command>& commands)
      : batch_(batch),
        grouped_(grouped),
        limits_(limits),
        memory_(memory),
        commands_(commands),
        rows_(std::ssize(batch.rows)),
        terms_(TermsFor(batch.dtype)),
        row_bytes_(rows_ * PaddedRowBytes(limits, batch.dtype)),
        table_end_(row_bytes_),
        scratch_start_(std::ssize(memory.device) / kAlignment * kAlignment) {}

  void Plan(int method) {
    std::byte* const rows = memory_.device.data();
    const int64_t pitch = PadToPanels(limits_.hidden);
    const int64_t slots = std::ssize(grouped_.slots());
    // The upload's size is known only when the tables are complete.
    commands_.assign(1, Upload{});

    const std::span slot_table = AddTable<Slot>(slots);
    std::ranges::copy(grouped_.slots(), slot_table.begin());
    BatchBuffers buffers = {
        OnDevice(slot_table),
        {reinterpret_cast<uint16_t*>(rows), static_cast<int32_t>(pitch), 1},
        AddScratch(slots, limits_.max_width),
        AddScratch(slots, limits_.hidden)};
    if (terms_ > 1) {
      buffers.inputs = AddScratch(rows_, limits_.hidden);
      commands_.emplace_back(
          SplitStep{rows_, pitch, batch_.dtype, rows, buffers.inputs});
    }
    ReorderInputs(buffers);
    if (method == kCublas) {
      for (const ExpertGroup& group : grouped_.groups())
        AppendCublasCommands(group, buffers, memory_.cublas_workspace,
                             commands_);
    } else {
      AppendProducts(&GpuExpert::up, {.shape = method,
                                      .slots = buffers.slots,
                                      .gathers = buffers.gathers,
                                      .input = buffers.inputs,
                                      .output = buffers.intermediates});
      AppendProducts(&GpuExpert::down, {.shape = method,
                                        .slots = buffers.slots,
                                        .input = buffers.intermediates,
                                        .output = buffers.outputs});
    }
    AppendCombine(buffers.outputs);

    CHECK_LE(table_end_, scratch_start_);
    commands_.front() = Upload{memory_.host.data(), table_end_, rows};
    commands_.emplace_back(Download{rows, row_bytes_, memory_.host.data()});
  }

 private:
  // Reserves a table in the host's memory, for the caller to fill.
  template <typename T>
  std::span<T> AddTable(int64_t count) {
    const int64_t start = RoundUp(table_end_, kAlignment);
    table_end_ = start + count * sizeof(T);
    CHECK_LE(table_end_, std::ssize(memory_.host));
    return {reinterpret_cast<T*>(memory_.host.data() + start),
            static_cast<size_t>(count)};
  }

  // Returns where a table will be after the upload.
  template <typename T>
  const T* OnDevice(std::span<T> table) const {
    return reinterpret_cast<const T*>(
        memory_.device.data() +
        (reinterpret_cast<std::byte*>(table.data()) - memory_.host.data()));
  }

  // Reserves device memory for `rows` rows of terms, from the far end.
  TermMatrix AddScratch(int64_t rows, int64_t columns) {
    const int64_t pitch = PadToPanels(columns);
    scratch_start_ -= RoundUp(2 * rows * terms_ * pitch, kAlignment);
    return {reinterpret_cast<uint16_t*>(memory_.device.data() + scratch_start_),
            static_cast<int32_t>(pitch), terms_};
  }

  // If any expert has an input order, every slot gets its own copy of its
  // input. The copies are in the outputs' memory, which no up projection
  // writes.
  void ReorderInputs(BatchBuffers& buffers) {
    const auto order_of = [](const ExpertGroup& group) {
      return ExpertOf(group).input_order;
    };
    if (std::ranges::none_of(grouped_.groups(), order_of)) return;
    for (const ExpertGroup& group : grouped_.groups()) {
      commands_.emplace_back(ReorderStep{
          group.size, buffers.outputs.pitch, buffers.slots + group.first_slot,
          order_of(group), buffers.inputs,
          FromSlot(buffers.outputs, group.first_slot)});
    }
    buffers.inputs = buffers.outputs;
    buffers.gathers = false;
  }

  // Appends `product` once for each encoding that the experts have.
  void AppendProducts(Projection GpuExpert::* projection,
                      GroupedProduct product) {
    std::bitset<kEncodings> done;
    for (const ExpertGroup& group : grouped_.groups()) {
      product.encoding =
          EncodingOf((ExpertOf(group).*projection).matrix.format);
      if (done[static_cast<int>(product.encoding)]) continue;
      done.set(static_cast<int>(product.encoding));
      AppendProduct(projection, product);
    }
  }

  // Completes `product` with the groups and tiles of the experts that have its
  // encoding, and appends it.
  void AppendProduct(Projection GpuExpert::* projection,
                     GroupedProduct product) {
    const TileShape& shape = kTileShapes[product.shape];
    const std::span groups = AddTable<Group>(std::ssize(grouped_.groups()));
    product.groups = OnDevice(groups);
    for (size_t i = 0; const ExpertGroup& group : grouped_.groups()) {
      const GpuExpert& expert = ExpertOf(group);
      const int64_t slots =
          EncodingOf((expert.*projection).matrix.format) == product.encoding
              ? group.size
              : 0;
      groups[i] = {expert.*projection,
                   static_cast<int32_t>(group.first_slot * terms_),
                   static_cast<int32_t>(slots * terms_)};
      product.tile_count += static_cast<int32_t>(
          CeilDiv(groups[i].projection.matrix.rows, shape.rows) *
          CeilDiv(groups[i].columns, shape.columns));
      ++i;
    }
    // Tiles that share weights are neighbours, so they run at about the same
    // time, and all but one of them find the weights in the L2 cache.
    const std::span tiles = AddTable<Tile>(product.tile_count);
    product.tiles = OnDevice(tiles);
    auto next = tiles.begin();
    for (int32_t index = 0; const Group& group : groups) {
      const int64_t rows = CeilDiv(group.projection.matrix.rows, shape.rows);
      const int64_t columns = CeilDiv(group.columns, shape.columns);
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column)
          *next++ = {index, static_cast<uint16_t>(row),
                     static_cast<uint16_t>(column)};
      }
      ++index;
    }
    commands_.emplace_back(product);
  }

  void AppendCombine(const TermMatrix& outputs) {
    const std::span starts = AddTable<int32_t>(rows_ + 1);
    const std::span addends = AddTable<Addend>(std::ssize(grouped_.slots()));
    // starts[row + 1] is at first the row's start. It advances as the row's
    // addends are placed, and so ends as the next row's start.
    starts[0] = 0;
    for (int32_t row = 0, total = 0; row < rows_; ++row) {
      starts[row + 1] = total;
      total += static_cast<int32_t>(batch_.rows[row].experts.size());
    }
    for (int32_t index = 0; const ExpertGroup& group : grouped_.groups()) {
      const bool weighted = !group.expert->shape().weighs_input;
      for (const Slot& slot :
           grouped_.slots().subspan(group.first_slot, group.size))
        addends[starts[slot.row + 1]++] = {index++, weighted ? slot.weight : 1};
    }
    commands_.emplace_back(CombineStep{
        rows_, outputs.pitch / kCombineWidth, OnDevice(starts),
        OnDevice(addends), outputs, batch_.dtype, memory_.device.data()});
  }

  const Batch& batch_;
  const ExpertGroups& grouped_;
  const BackendLimits& limits_;
  const PlanMemory& memory_;
  std::vector<Command>& commands_;
  const int64_t rows_;
  const int32_t terms_;
  // The size of all the rows together.
  const int64_t row_bytes_;
  int64_t table_end_;
  int64_t scratch_start_;
};

}  // namespace

PlanSize PlanSize::Of(const BackendLimits& limits, DType dtype, int64_t experts,
                      int64_t rows, int64_t slots) {
  const int64_t hidden = PadToPanels(limits.hidden);
  const int64_t width = PadToPanels(limits.max_width);
  const int64_t terms = TermsFor(dtype);
  const int64_t groups = std::min(experts, slots);
  const int64_t tiles = (2 * width + hidden) / kMinTileRows *
                        (groups + slots * terms / kMinTileColumns);
  const int64_t host_bytes =
      kAlignmentSlack + rows * (PaddedRowBytes(limits, dtype) + 4) +
      slots * (sizeof(Slot) + sizeof(Addend)) + tiles * sizeof(Tile) +
      2 * kEncodings * groups * sizeof(Group);
  const int64_t term_values =
      slots * (width + hidden) + (terms > 1 ? rows * hidden : 0);
  return {host_bytes, host_bytes + 2 * terms * term_values};
}

int64_t PaddedRowBytes(const BackendLimits& limits, DType dtype) {
  return PadToPanels(limits.hidden) * ByteSize(dtype);
}

void PlanBatch(const Batch& batch, const ExpertGroups& grouped, int method,
               const BackendLimits& limits, const PlanMemory& memory,
               std::vector<Command>& commands) {
  Planner(batch, grouped, limits, memory, commands).Plan(method);
}

}  // namespace moegate

#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "base/host.h"
#include "base/status.h"
#include "kernels/busy_meter.h"
#include "kernels/cpu/panel_kernels.h"
#include "kernels/expert_groups.h"

namespace moegate {
namespace {

// A batch runs in waves. A wave is a run of consecutive expert groups with at
// most this many slots in all. It computes all their up (and gate) projections,
// and then all their down projections, and is small enough for the intermediate
// activations to stay in cache in between. No group is added to a wave that is
// already a third full, because a batch can yield only between waves.
constexpr int64_t kWaveSlots = 512;

struct CpuExpert final : ResidentExpert {
  using ResidentExpert::ResidentExpert;

  PackedMatrix up;  // interleaved with the gate projection, if there is one
  PackedMatrix down;
  std::vector<int32_t> input_order;
};

const CpuExpert& ExpertOf(const ExpertGroup& group) {
  return static_cast<const CpuExpert&>(*group.expert);
}

bool RoundsActivations(const ExpertGroup& group) {
  return group.expert->shape().formats.up.rounds_activations();
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const BackendLimits& limits, std::shared_ptr<ThreadPool> threads)
      : hidden_(limits.hidden),
        padded_width_(RoundUp(limits.max_width, kernels_.panel_width)),
        sum_stride_(
            StagedStride(DType::kF32, RoundUp(hidden_, kernels_.panel_width)) /
            4),
        pool_(std::move(threads)) {}

  absl::Status Allocate() {
    for (int64_t rows = MaxBatchRows(hidden_);
         Workspace& workspace : workspaces_) {
      ASSIGN_OR_RETURN(workspace.inputs,
                       MapPages(rows * StagedStride(DType::kF32, hidden_)));
      ASSIGN_OR_RETURN(workspace.sums, MapPages(rows * sum_stride_ * 4));
      rows = MaxNestedBatchRows(hidden_);
    }
    ASSIGN_OR_RETURN(reordered_inputs_,
                     MapPages(kWaveSlots * StagedStride(DType::kF32, hidden_)));
    ASSIGN_OR_RETURN(zeros_, MapPages(sum_stride_ * 4));
    ASSIGN_OR_RETURN(
        intermediates_,
        MapPages(kWaveSlots * StagedStride(DType::kF32, padded_width_)));
    return absl::OkStatus();
  }

  std::string description() const override {
    return absl::StrFormat("cpu (%s, %d thread%s)", kernels_.name,
                           pool_->threads(), pool_->threads() == 1 ? "" : "s");
  }

  bool rounds_activations() const override { return true; }

  absl::StatusOr<int64_t> FreeBytes() override { return AvailableMemory(); }

  std::optional<double> Utilization() override {
    return meter_.Read(BusyMeter::Clock::now());
  }

  int64_t BytesFor(const ExpertShape& shape) const override {
    return PackedMatrix::BytesFor(shape.formats.up, shape.gated ? 2 : 1,
                                  shape.width, shape.hidden,
                                  kernels_.panel_width) +
           PackedMatrix::BytesFor(shape.formats.down, 1, shape.hidden,
                                  shape.width, kernels_.panel_width);
  }

  absl::StatusOr<std::unique_ptr<ResidentExpert>> Load(
      const ExpertSource& source) override {
    const auto pack = [&](const std::vector<const MatrixSource*>& sources) {
      return PackedMatrix::Pack(sources, kernels_.panel_width, arena_, *pool_);
    };
    auto expert = std::make_unique<CpuExpert>(source.shape);
    ASSIGN_OR_RETURN(expert->up, source.shape.gated
                                     ? pack({&source.gate, &source.up})
                                     : pack({&source.up}));
    ASSIGN_OR_RETURN(expert->down, pack({&source.down}));
    expert->input_order = source.up.input_order;
    return expert;
  }

  // Gives each thread whole experts if they are small. Threads that packed one
  // small matrix together would fault in the same huge page, and wait for each
  // other.
  std::vector<absl::StatusOr<std::unique_ptr<ResidentExpert>>> LoadAll(
      std::span<const ExpertSource> sources) override {
    constexpr int64_t kSmallExpertBytes = 32 << 20;
    if (sources.empty() || sources.front().shape.bytes() > kSmallExpertBytes)
      return Backend::LoadAll(sources);
    std::vector<absl::StatusOr<std::unique_ptr<ResidentExpert>>> experts(
        sources.size());
    pool_->ParallelFor(std::ssize(sources),
                       std::ssize(sources) * sources.front().shape.bytes(),
                       [&](int64_t i) { experts[i] = Load(sources[i]); });
    return experts;
  }

  absl::Status Run(const Batch& batch,
                   absl::FunctionRef<bool()> yield) override {
    CHECK_LT(++nesting_, std::ssize(workspaces_));
    meter_.Start(BusyMeter::Clock::now());
    const absl::Cleanup leave = [this] {
      --nesting_;
      meter_.Stop(BusyMeter::Clock::now());
    };
    const DType operand = OperandType(batch);
    for (const BatchRow& row : batch.rows) {
      if (row.experts.empty())
        std::memset(row.output, 0, hidden_ * ByteSize(batch.dtype));
    }
    workspaces_[nesting_].grouped.Assign(batch, kWaveSlots);
    for (std::span remaining = workspaces_[nesting_].grouped.groups();
         !remaining.empty();) {
      if (yield()) return absl::CancelledError("the batch was abandoned");
      size_t count = 0;
      for (int64_t slots = 0;
           count < remaining.size() && slots < kWaveSlots / 3 &&
           slots + remaining[count].size <= kWaveSlots;
           ++count) {
        slots += remaining[count].size;
      }
      StageWave(batch, remaining.first(count), operand);
      ReorderInputs(remaining.first(count), operand);
      RunWave(remaining.first(count), batch.dtype, operand);
      remaining = remaining.subspan(count);
    }
    return absl::OkStatus();
  }

 private:
  // The state of one batch, which must survive a nested batch. `inputs` holds
  // each row in the operand type, and `sums` holds each row's running sum in
  // f32.
  struct Workspace {
    Pages inputs;
    Pages sums;
    ExpertGroups grouped;
  };

  // The unit of parallel work in the up projections: one panel of one group.
  struct UpTile {
    const ExpertGroup* group;
    int64_t panel;
  };

  // The type that input rows are converted to. It is chosen from all the
  // layer's experts, so that a row's result does not depend on which experts
  // the other rows use.
  DType OperandType(const Batch& batch) const {
    const auto takes_bf16 = [&](WeightFormat format) {
      return kernels_.OperandType(batch.dtype, format) == DType::kBf16;
    };
    const bool all_native = std::ranges::all_of(
        batch.experts,
        [&](const std::shared_ptr<const ResidentExpert>& expert) {
          return expert == nullptr ||
                 (takes_bf16(expert->shape().formats.up) &&
                  takes_bf16(expert->shape().formats.down));
        });
    return all_native && batch.dtype == DType::kBf16 ? DType::kBf16
                                                     : DType::kF32;
  }

  std::byte* input(int64_t row, DType operand) const {
    return workspaces_[nesting_].inputs.get() +
           row * StagedStride(operand, hidden_);
  }
  float* sum(int64_t row) const {
    return reinterpret_cast<float*>(workspaces_[nesting_].sums.get()) +
           row * sum_stride_;
  }

  // Fills the per-slot tables for `wave`, and copies to the workspace each
  // input row that no earlier wave has used.
  void StageWave(const Batch& batch, std::span<const ExpertGroup> wave,
                 DType operand) {
    const std::span<const Slot> slots = workspaces_[nesting_].grouped.slots();
    new_rows_.clear();
    for (int64_t at = 0; const ExpertGroup& group : wave) {
      for (const Slot& slot : slots.subspan(group.first_slot, group.size)) {
        const BatchRow& row = batch.rows[slot.row];
        input_rows_[at] = input(slot.row, operand);
        intermediate_rows_[at] =
            intermediates_.get() + at * StagedStride(operand, padded_width_);
        const bool is_first = row.experts.front() == group.id;
        const bool is_last = row.experts.back() == group.id;
        accumulators_[at++] = {
            group.expert->shape().weighs_input ? 1 : slot.weight, is_last,
            is_first ? reinterpret_cast<const float*>(zeros_.get())
                     : sum(slot.row),
            is_last ? row.output : reinterpret_cast<std::byte*>(sum(slot.row))};
        if (is_first) new_rows_.push_back(slot.row);
      }
    }
    pool_->ParallelFor(std::ssize(new_rows_),
                       std::ssize(new_rows_) * hidden_ * 16, [&](int64_t i) {
                         const std::byte* from = batch.rows[new_rows_[i]].input;
                         std::byte* to = input(new_rows_[i], operand);
                         RoundsActivations(wave.front())
                             ? RoundRow(batch.dtype, from, hidden_, to)
                             : StageRow(batch.dtype, from, hidden_, operand,
                                        to);
                       });
  }

  // Calls body(group, at) for each slot of `wave`, where `at` is the slot's
  // position in the wave. `cost` is that of one call.
  void ForEachSlot(std::span<const ExpertGroup> wave, int64_t cost,
                   absl::FunctionRef<void(const ExpertGroup&, int64_t)> body) {
    const int64_t first = wave.front().first_slot;
    const int64_t count = wave.back().first_slot + wave.back().size - first;
    pool_->ParallelFor(count, count * cost, [&](int64_t at) {
      body(*std::prev(std::ranges::upper_bound(wave, first + at, {},
                                               &ExpertGroup::first_slot)),
           at);
    });
  }

  // Gives each slot whose expert has an input order its own copy of the input.
  void ReorderInputs(std::span<const ExpertGroup> wave, DType operand) {
    const auto is_natural = [](const ExpertGroup& group) {
      return ExpertOf(group).input_order.empty();
    };
    if (std::ranges::all_of(wave, is_natural)) return;
    ForEachSlot(wave, 32 * hidden_, [&](const ExpertGroup& group, int64_t at) {
      if (is_natural(group)) return;
      std::byte* to =
          reordered_inputs_.get() + at * StagedStride(operand, hidden_);
      ReorderRow(operand, input_rows_[at], ExpertOf(group).input_order, to);
      input_rows_[at] = to;
    });
  }

  // A block spans several panels of the up projection, so this is a pass of its
  // own.
  void RoundIntermediates(std::span<const ExpertGroup> wave) {
    ForEachSlot(wave, 64 * padded_width_,
                [&](const ExpertGroup& group, int64_t at) {
                  RoundRow(DType::kF32, intermediate_rows_[at],
                           group.expert->shape().width, intermediate_rows_[at]);
                });
  }

  void RunWave(std::span<const ExpertGroup> wave, DType dtype, DType operand) {
    const int64_t first_slot = wave.front().first_slot;
    const Slot* slots = workspaces_[nesting_].grouped.slots().data();
    int64_t cost = 0;
    up_tiles_.clear();
    for (const ExpertGroup& group : wave) {
      for (int64_t panel = 0; panel < ExpertOf(group).up.panels(); ++panel)
        up_tiles_.push_back({&group, panel});
      cost += group.expert->shape().bytes() * CeilDiv(group.size, 8) +
              group.size * hidden_ * 8;
    }
    const auto rows_of = [&](const ExpertGroup& group,
                             const std::vector<std::byte*>& rows) {
      return std::span(rows).subspan(group.first_slot - first_slot, group.size);
    };

    pool_->ParallelFor(std::ssize(up_tiles_), cost, [&](int64_t index) {
      const auto [group, panel] = up_tiles_[index];
      const UpTile& next =
          up_tiles_[std::min(index + 1, std::ssize(up_tiles_) - 1)];
      kernels_.activate({ExpertOf(*group).up.panel(panel), panel,
                         rows_of(*group, input_rows_), operand,
                         ExpertOf(*next.group).up.panel(next.panel).data},
                        group->expert->shape(), slots + group->first_slot,
                        rows_of(*group, intermediate_rows_).data());
    });

    if (RoundsActivations(wave.front())) RoundIntermediates(wave);

    // The down projections. A tile owns some output columns of every row, and
    // runs the wave's experts in order. That fixes the order of the additions,
    // and needs no locks.
    const int64_t panels = ExpertOf(wave.front()).down.panels();
    // Consecutive panels stream from memory faster, so a tile takes up to four,
    // provided that each thread still gets several tiles.
    const int64_t panels_per_tile =
        std::clamp<int64_t>(panels / (8 * pool_->threads()), 1, 4);
    pool_->ParallelFor(
        CeilDiv(panels, panels_per_tile), cost, [&](int64_t tile) {
          const int64_t first = tile * panels_per_tile;
          const int64_t end = std::min(first + panels_per_tile, panels);
          for (size_t i = 0; i < wave.size(); ++i) {
            const PackedMatrix& down = ExpertOf(wave[i]).down;
            const std::byte* next_panel =
                i + 1 < wave.size()
                    ? ExpertOf(wave[i + 1]).down.panel(first).data
                    : ExpertOf(wave.front())
                          .down.panel(std::min(end, panels - 1))
                          .data;
            for (int64_t panel = first; panel < end; ++panel) {
              kernels_.accumulate(
                  {down.panel(panel), panel,
                   rows_of(wave[i], intermediate_rows_), operand,
                   panel + 1 < end ? down.panel(panel + 1).data : next_panel},
                  dtype, hidden_,
                  &accumulators_[wave[i].first_slot - first_slot]);
            }
          }
        });
  }

  const PanelKernels kernels_ = PanelKernels::Best();
  const int64_t hidden_;
  const int64_t padded_width_;
  const int64_t sum_stride_;  // in floats
  const std::shared_ptr<ThreadPool> pool_;
  Arena arena_ = PageArena();

  BusyMeter meter_{BusyMeter::Clock::now()};

  // One for the outer batch and one for a nested batch.
  std::array<Workspace, 2> workspaces_;
  // The index of the running batch's workspace, or -1 between batches.
  int nesting_ = -1;
  // A row of zeros, which each row's first expert adds to.
  Pages zeros_;
  // The next five are indexed by a slot's position in the current wave.
  Pages reordered_inputs_;
  Pages intermediates_;
  std::vector<std::byte*> input_rows_ = std::vector<std::byte*>(kWaveSlots);
  std::vector<std::byte*> intermediate_rows_ =
      std::vector<std::byte*>(kWaveSlots);
  std::vector<RowAccumulator> accumulators_ =
      std::vector<RowAccumulator>(kWaveSlots);
  // The rows that the current wave is the first to use.
  std::vector<int32_t> new_rows_;
  std::vector<UpTile> up_tiles_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(
    const BackendLimits& limits, std::shared_ptr<ThreadPool> threads) {
  auto backend = std::make_unique<CpuBackend>(limits, std::move(threads));
  RETURN_IF_ERROR(backend->Allocate());
  return backend;
}

}  // namespace moegate

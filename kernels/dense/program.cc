#include "kernels/dense/program.h"

#include <algorithm>
#include <utility>

#include "absl/functional/overload.h"
#include "base/status.h"

namespace moegate {

Program::Program(DType dtype, int64_t inputs,
                 std::shared_ptr<ThreadPool> threads)
    : dtype_(dtype),
      inputs_(inputs),
      threads_(std::move(threads)),
      slots_(inputs),
      body_slots_(inputs) {}

absl::Status Program::UseSlots(std::initializer_list<SlotRange> ranges) {
  for (const SlotRange& range : ranges) {
    if (range.first < 0 || range.count < 0)
      return InvalidArgument("a slot or a size is negative");
    slots_ = std::max(slots_, range.first + range.count);
  }
  return absl::OkStatus();
}

absl::Status Program::AddRowOp(RowOp op) {
  const int64_t first = op.first.size();
  const int64_t second = op.second.size();
  const bool is_binary = op.kind < RowOp::Kind::kCopy;
  if (op.count <= 0 || second != (is_binary ? op.count : 0) ||
      (op.kind == RowOp::Kind::kMean ? first % op.count != 0
                                     : first != op.count)) {
    return InvalidArgument("operands of ", first, " and ", second,
                           " values cannot give ", op.count);
  }
  RETURN_IF_ERROR(UseSlots({{op.output, op.count},
                            {0, op.first.slots_needed()},
                            {0, op.second.slots_needed()}}));
  if (steps_.empty() || !std::holds_alternative<RowStep>(steps_.back()))
    steps_.emplace_back(RowStep());
  auto& step = std::get<RowStep>(steps_.back());
  step.scratch = std::max(step.scratch, first + second);
  step.cost += 8 * (first + second);
  step.ops.push_back(std::move(op));
  return absl::OkStatus();
}

absl::Status Program::AddLinear(const MatrixSource& weights, int64_t input,
                                int64_t output) {
  RETURN_IF_ERROR(UseSlots({{input, weights.columns},
                            {output, RoundUp(weights.rows, kOutputPadding)}}));
  ASSIGN_OR_RETURN(Linear linear, Linear::Create(weights, arena_, *threads_));
  steps_.emplace_back(LinearStep{std::move(linear), input, output});
  return absl::OkStatus();
}

absl::Status Program::AddAttention(AttentionShape shape, int64_t query,
                                   int64_t key, int64_t value, int64_t output) {
  if (std::min({shape.heads, shape.kv_heads, shape.key_size,
                shape.value_size}) <= 0 ||
      shape.heads % shape.kv_heads != 0 || !(shape.scale > 0) ||
      shape.window < 0 ||
      (!shape.sinks.empty() && std::ssize(shape.sinks) != shape.heads))
    return InvalidArgument("the attention's shape is not valid");
  RETURN_IF_ERROR(UseSlots({{query, shape.heads * shape.key_size},
                            {key, shape.kv_heads * shape.key_size},
                            {value, shape.kv_heads * shape.value_size},
                            {output, shape.heads * shape.value_size}}));
  Attention attention(std::move(shape), dtype_, cache_block_bytes_);
  cache_block_bytes_ += attention.block_bytes();
  steps_.emplace_back(
      AttentionStep{std::move(attention), query, key, value, output});
  body_steps_ = steps_.size();
  body_slots_ = slots_;
  return absl::OkStatus();
}

absl::Status Program::AddExperts(std::string layer, int64_t hidden,
                                 int64_t input, int64_t output) {
  RETURN_IF_ERROR(UseSlots({{input, hidden}, {output, hidden}}));
  steps_.emplace_back(ExpertsStep{std::move(layer), hidden, input, output});
  return absl::OkStatus();
}

absl::StatusOr<Program::Rows> Program::Workspace::Reserve(int64_t count,
                                                          int64_t slots) {
  // Scoring a prompt needs far more than generating does, and gives it back.
  constexpr int64_t kKeptBytes = 64 << 20;
  const int64_t stride = StagedStride(DType::kF32, slots);
  if (count * stride > bytes ||
      (bytes > kKeptBytes && 2 * count * stride < bytes)) {
    *this = {};
    ASSIGN_OR_RETURN(pages, MapPages(count * stride));
    bytes = count * stride;
  }
  return Rows{reinterpret_cast<float*>(pages.get()), count, stride / 4};
}

absl::Status Program::CheckRun(std::span<const SequencePiece> pieces,
                               std::span<const int64_t> wanted,
                               int64_t input_count, SlotRange result,
                               int64_t output_count) const {
  bool valid = !pieces.empty() && pieces.size() == wanted.size() &&
               result.first >= 0 && result.count > 0 &&
               result.first + result.count <= slots_;
  for (size_t i = 0; valid && i < pieces.size(); ++i) {
    const SequencePiece& piece = pieces[i];
    valid = piece.cache->block_bytes() == cache_block_bytes_ &&
            piece.start >= 0 && piece.start <= piece.cache->room() &&
            piece.tokens > 0 && wanted[i] >= 0 && wanted[i] <= piece.tokens &&
            std::ranges::count(pieces, piece.cache, &SequencePiece::cache) == 1;
    input_count -= piece.tokens * inputs_;
    output_count -= wanted[i] * result.count;
  }
  return valid && input_count == 0 && output_count == 0
             ? absl::OkStatus()
             : InvalidArgument(
                   "the pieces do not fit the program or the arrays");
}

absl::Status Program::Run(std::span<const SequencePiece> pieces,
                          std::span<const int64_t> wanted,
                          std::span<const float> inputs, RunExperts run_experts,
                          SlotRange result, std::span<float> outputs) {
  RETURN_IF_ERROR(CheckRun(pieces, wanted, std::ssize(inputs), result,
                           std::ssize(outputs)));
  for (const SequencePiece& piece : pieces)
    RETURN_IF_ERROR(piece.cache->Resize(piece.start + piece.tokens));
  ASSIGN_OR_RETURN(const Rows body,
                   body_.Reserve(std::ssize(inputs) / inputs_, body_slots_));
  for (int64_t row = 0; row < body.count; ++row)
    std::copy_n(&inputs[row * inputs_], inputs_, body.row(row));
  const std::span<const Step> steps = steps_;
  RETURN_IF_ERROR(
      RunSteps(steps.first(body_steps_), body, pieces, run_experts));
  if (outputs.empty()) return absl::OkStatus();

  ASSIGN_OR_RETURN(const Rows tail,
                   tail_.Reserve(std::ssize(outputs) / result.count, slots_));
  for (int64_t i = 0, end = 0, next = 0; i < std::ssize(pieces); ++i) {
    end += pieces[i].tokens;
    for (int64_t row = end - wanted[i]; row < end; ++row)
      std::copy_n(body.row(row), body_slots_, tail.row(next++));
  }
  RETURN_IF_ERROR(RunSteps(steps.subspan(body_steps_), tail, {}, run_experts));
  for (int64_t row = 0; row < tail.count; ++row)
    std::copy_n(tail.row(row) + result.first, result.count,
                &outputs[row * result.count]);
  return absl::OkStatus();
}

absl::Status Program::RunSteps(std::span<const Step> steps, Rows rows,
                               std::span<const SequencePiece> pieces,
                               RunExperts run_experts) const {
  absl::Status status;
  const auto from = [&](int64_t slot) {
    return Rows{rows.data + slot, rows.count, rows.stride};
  };
  const absl::Overload run{
      [&](const RowStep& step) { RunRowStep(step, rows); },
      [&](const LinearStep& step) { RunLinearStep(step, rows); },
      [&](const AttentionStep& step) {
        step.attention.Run(
            pieces,
            {rows.data + step.query, rows.data + step.key,
             rows.data + step.value, rows.data + step.output, rows.stride},
            *threads_);
      },
      [&](const ExpertsStep& step) {
        status = run_experts(step.layer, step.hidden, from(step.input),
                             from(step.output));
      }};
  for (const Step& step : steps) {
    std::visit(run, step);
    RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

void Program::RunRowStep(const RowStep& step, Rows rows) const {
  threads_->ParallelFor(rows.count, rows.count * step.cost, [&](int64_t row) {
    RunRowOps(step.ops, rows.row(row),
              std::make_unique_for_overwrite<float[]>(step.scratch).get());
  });
}

void Program::RunLinearStep(const LinearStep& step, Rows rows) const {
  const Linear& linear = step.linear;
  const StagedRows staged = linear.NewRows(rows.count, dtype_);
  threads_->ParallelFor(
      rows.count, 32 * rows.count * linear.inputs(),
      [&](int64_t row) { staged.Set(row, rows.row(row) + step.input); });
  linear.Project(staged, rows.data + step.output, rows.stride, *threads_);
}

}  // namespace moegate

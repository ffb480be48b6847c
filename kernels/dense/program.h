#ifndef MOEGATE_KERNELS_DENSE_PROGRAM_H_
#define MOEGATE_KERNELS_DENSE_PROGRAM_H_

// Runs everything in a model but its experts on the CPU, with no Python between
// the operations.
//
// Apart from attention, a transformer treats each token by itself. So a program
// describes what happens to one token, and runs on any number of them. Each
// token has a *row* of f32 values, whose positions are *slots*. An operation
// reads some slots of the row and writes others. Values are rounded to the
// model's type only where they enter a matrix product or the KV cache.
//
// python/moegate/native/tracing.py derives a program from a model's `forward`,
// so nothing here knows a family.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cpu/linear.h"
#include "kernels/dense/attention.h"
#include "kernels/dense/row_ops.h"

namespace moegate {

// The slots [first, first + count).
struct SlotRange {
  int64_t first = 0;
  int64_t count = 0;
};

// Add the operations in order, and then call Run. Not thread-safe.
class Program {
 public:
  // A Linear's output may overrun its range, up to a multiple of this.
  static constexpr int64_t kOutputPadding = 32;

  // Some tokens' values in f32, each `stride` floats after the last.
  struct Rows {
    float* row(int64_t index) const { return data + index * stride; }

    float* data = nullptr;
    int64_t count = 0;
    int64_t stride = 0;
  };

  // Computes the MoE block `layer`. Both sets of rows have `hidden` values.
  using RunExperts = absl::FunctionRef<absl::Status(
      const std::string& layer, int64_t hidden, Rows input, Rows output)>;

  // A token's row starts as its `inputs` values: its embedding, and whatever
  // encodes its position.
  Program(DType dtype, int64_t inputs, std::shared_ptr<ThreadPool> threads);

  // Each fails with INVALID_ARGUMENT if its sizes do not agree.
  absl::Status AddRowOp(RowOp op);
  absl::Status AddLinear(const MatrixSource& weights, int64_t input,
                         int64_t output);
  absl::Status AddAttention(AttentionShape shape, int64_t query, int64_t key,
                            int64_t value, int64_t output);
  absl::Status AddExperts(std::string layer, int64_t hidden, int64_t input,
                          int64_t output);

  // Computes the new tokens of several sequences, and extends their caches.
  //
  // `inputs` is [tokens, inputs]. The last wanted[i] tokens of pieces[i] need a
  // result, and the others stop after the last attention. `outputs` gets the
  // slots `result` of the former, as [wanted tokens, result.count].
  absl::Status Run(std::span<const SequencePiece> pieces,
                   std::span<const int64_t> wanted,
                   std::span<const float> inputs, RunExperts run_experts,
                   SlotRange result, std::span<float> outputs);

  // Returns an empty cache for one sequence. Call it after the last Add.
  KvCache NewCache() const { return KvCache(cache_block_bytes_); }
  DType dtype() const { return dtype_; }

 private:
  // Consecutive row operations run together, while a row is in L1.
  struct RowStep {
    std::vector<RowOp> ops;
    int64_t scratch = 0;
    int64_t cost = 0;
  };
  struct LinearStep {
    Linear linear;
    int64_t input;
    int64_t output;
  };
  struct AttentionStep {
    Attention attention;
    int64_t query;
    int64_t key;
    int64_t value;
    int64_t output;
  };
  struct ExpertsStep {
    std::string layer;
    int64_t hidden;
    int64_t input;
    int64_t output;
  };
  using Step = std::variant<RowStep, LinearStep, AttentionStep, ExpertsStep>;

  // Memory for rows, which is kept from one run to the next.
  struct Workspace {
    absl::StatusOr<Rows> Reserve(int64_t count, int64_t slots);

    Pages pages;
    int64_t bytes = 0;
  };

  // Checks the ranges, and widens the row to hold them.
  absl::Status UseSlots(std::initializer_list<SlotRange> ranges);
  absl::Status CheckRun(std::span<const SequencePiece> pieces,
                        std::span<const int64_t> wanted, int64_t input_count,
                        SlotRange result, int64_t output_count) const;
  absl::Status RunSteps(std::span<const Step> steps, Rows rows,
                        std::span<const SequencePiece> pieces,
                        RunExperts run_experts) const;
  void RunRowStep(const RowStep& step, Rows rows) const;
  void RunLinearStep(const LinearStep& step, Rows rows) const;

  const DType dtype_;
  const int64_t inputs_;
  const std::shared_ptr<ThreadPool> threads_;
  Arena arena_ = PageArena();
  std::vector<Step> steps_;
  int64_t slots_;
  int64_t cache_block_bytes_ = 0;
  // The body is the steps up to the last attention, and the tail is the rest.
  // Only the tail's rows need room for logits.
  size_t body_steps_ = 0;
  int64_t body_slots_;
  Workspace body_;
  Workspace tail_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DENSE_PROGRAM_H_

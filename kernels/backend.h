#ifndef MOEGATE_KERNELS_BACKEND_H_
#define MOEGATE_KERNELS_BACKEND_H_

// The interface between an expert service and the device that does its
// arithmetic. The service loads each expert once, and then runs batches. A
// batch is a list of rows, one for each token, and each row names its own
// experts.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/expert.h"

namespace moegate {

// One expert's weights in a backend's memory. Destroying it frees that memory.
// Only the backend that loaded it can run it.
class ResidentExpert {
 public:
  explicit ResidentExpert(const ExpertShape& shape) : shape_(shape) {}
  virtual ~ResidentExpert() = default;

  const ExpertShape& shape() const { return shape_; }

 private:
  ExpertShape shape_;
};

// One token of a batch. The backend computes
//
//   output = sum over i of weights[i] * expert[experts[i]](input)
//
// so a row with no experts gives zeros. `output` may be the same memory as
// `input`.
struct BatchRow {
  const std::byte* input = nullptr;  // [hidden]
  std::byte* output = nullptr;       // [hidden]
  std::span<const int32_t> experts;  // ascending indices into Batch::experts
  std::span<const float> weights;    // one routing weight for each expert
};

struct Batch {
  // The type of every row's input and output.
  DType dtype = DType::kF32;
  // One layer's experts, by id. An expert that no row uses may be null. Either
  // all their matrices are in formats of --quantize, with no input order, or
  // none is.
  std::span<const std::shared_ptr<const ResidentExpert>> experts;
  std::span<const BatchRow> rows;
};

// The most rows, and the most (row, expert) pairs, that a batch may have. They
// bound a backend's working memory. At this size, reading the weights once for
// each batch takes a negligible time beside the arithmetic.
constexpr int64_t MaxBatchRows(int64_t hidden) {
  return std::clamp<int64_t>((int64_t{1} << 25) / hidden, 1, 1 << 16);
}
inline constexpr int64_t kMaxBatchAssignments = 1 << 20;

// A request of up to this many rows is "short". Short requests may overtake a
// long batch, by running as a nested batch: see Backend::Run.
inline constexpr int64_t kMaxShortRows = 64;

// The most rows that a nested batch may have.
constexpr int64_t MaxNestedBatchRows(int64_t hidden) {
  return std::min<int64_t>(MaxBatchRows(hidden), 1024);
}

// The largest expert that a backend will be given, which sizes its buffers. See
// ExpertShape for the two dimensions.
struct BackendLimits {
  int64_t hidden = 0;  // the same for every expert
  int64_t max_width = 0;
  // The most experts that one row may have. Only a GPU needs to know.
  int64_t max_experts = 0;
};

// Holds experts on one device, and runs them. It must outlive its experts.
//
// Only one thread at a time may call Load, LoadAll or Run. Meanwhile, one other
// thread may call FreeBytes and Utilization.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names the device for people, such as "cpu (AVX2, 8 threads)".
  virtual std::string description() const = 0;
  // Says which kernels run which batches, if the backend has a choice.
  virtual std::string kernels() const { return ""; }

  // Whether it rounds activations to 8 bits where a format allows that.
  virtual bool rounds_activations() const { return false; }

  // The device memory that is available for more experts.
  virtual absl::StatusOr<int64_t> FreeBytes() = 0;
  // The device memory that one expert takes, including padding.
  virtual int64_t BytesFor(const ExpertShape& shape) const = 0;

  // The fraction of recent time, from 0 to 1, in which the device was
  // computing, or nullopt if that cannot be measured. A GPU counts the work of
  // every process that uses it. The CPU backend counts only its own batches.
  virtual std::optional<double> Utilization() = 0;

  // Copies an expert's weights to the device. `source` is not used afterwards.
  virtual absl::StatusOr<std::unique_ptr<ResidentExpert>> Load(
      const ExpertSource& source) = 0;

  // Returns what Load would for each of `sources`. A backend may load them in
  // parallel.
  virtual std::vector<absl::StatusOr<std::unique_ptr<ResidentExpert>>> LoadAll(
      std::span<const ExpertSource> sources) {
    std::vector<absl::StatusOr<std::unique_ptr<ResidentExpert>>> experts;
    for (const ExpertSource& source : sources) experts.push_back(Load(source));
    return experts;
  }

  // Computes every row's output, and returns when all are written. A row's
  // experts are summed in f32, in ascending order of id.
  //
  // `yield` is called often, on this thread, while the batch is
  // unfinished. It may call Run to compute a nested batch, whose
  // own `yield` must not nest another. If it returns true, this batch stops
  // with CANCELLED and its outputs are undefined.
  virtual absl::Status Run(const Batch& batch,
                           absl::FunctionRef<bool()> yield) = 0;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_BACKEND_H_

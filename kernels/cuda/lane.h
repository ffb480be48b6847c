#ifndef MOEGATE_KERNELS_CUDA_LANE_H_
#define MOEGATE_KERNELS_CUDA_LANE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/batch_plan.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/gpu_expert.h"
#include "kernels/cuda/methods.h"
#include "kernels/expert_groups.h"

namespace moegate {

// A stream with the memory for one batch at a time. The GPU backend has several
// lanes, so that one batch's copies overlap another's arithmetic. Not
// thread-safe.
class Lane {
 public:
  // Takes about `bytes` of device memory, or more if one row could need more.
  // It also pins an eighth as much host memory and, if the GPU has cuBLAS,
  // takes another eighth on the device. `gpu` must outlive the lane.
  static absl::StatusOr<std::unique_ptr<Lane>> Create(
      Gpu& gpu, const BackendLimits& limits, int64_t bytes, bool urgent);

  // Returns how many of the batch's leading rows fit. That is at least one,
  // unless the first row has more than BackendLimits::max_experts.
  int64_t RowsThatFit(const Batch& batch) const;

  // Copies in the rows of `batch`, which must fit, and starts to compute it.
  // Collect or Abandon must follow, even after an error. If `timed`, Collect
  // measures the kernels. `yield` is as for Backend::Run.
  absl::Status Start(const Batch& batch, const MethodTimes& times, bool timed,
                     absl::FunctionRef<bool()> yield);

  // Waits for the batch that was started, if any, and writes its outputs.
  // Returns the seconds that its kernels took, or 0 if it was not timed.
  absl::StatusOr<double> Collect(absl::FunctionRef<bool()> yield);

  // Waits for the batch that was started, if any, and discards it.
  absl::Status Abandon();

  // The lane's buffers, which can carry weights while it has no batch.
  Staging staging() const {
    return {*stream_, memory_.host.data(), memory_.device.data(),
            std::ssize(memory_.host)};
  }

 private:
  explicit Lane(const BackendLimits& limits) : limits_(limits) {}

  const BackendLimits limits_;
  // They own what `memory_` points to.
  Gpu::Memory host_;
  Gpu::Memory device_;
  PlanMemory memory_;
  std::unique_ptr<GpuStream> stream_;
  // The batch that is running. It has no rows if there is none.
  Batch batch_;
  bool timed_ = false;
  // These are members only so that their memory is reused.
  ExpertGroups grouped_;
  std::vector<Command> commands_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_LANE_H_

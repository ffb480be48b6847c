#ifndef MOEGATE_KERNELS_CUDA_GPU_BACKEND_H_
#define MOEGATE_KERNELS_CUDA_GPU_BACKEND_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/arena.h"
#include "kernels/backend.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/lane.h"
#include "kernels/cuda/methods.h"

namespace moegate {

// The backend that keeps weights in a GPU's memory. All its working memory is
// allocated when it is created. A batch that does not fit in one lane is cut
// into parts, which alternate between two. A nested batch has a third lane,
// whose kernels take priority.
class GpuBackend final : public Backend {
 public:
  // `times` decides which method runs each batch. `lane_bytes` is the device
  // memory of a lane, and by default is in proportion to the GPU's free memory.
  static absl::StatusOr<std::unique_ptr<GpuBackend>> Create(
      std::unique_ptr<Gpu> gpu, const BackendLimits& limits, MethodTimes times,
      std::optional<int64_t> lane_bytes = std::nullopt);

  std::string description() const override { return gpu_->description(); }
  std::string kernels() const override;
  absl::StatusOr<int64_t> FreeBytes() override;
  int64_t BytesFor(const ExpertShape& shape) const override;
  std::optional<double> Utilization() override { return gpu_->Utilization(); }
  absl::StatusOr<std::unique_ptr<ResidentExpert>> Load(
      const ExpertSource& source) override;
  std::vector<absl::StatusOr<std::unique_ptr<ResidentExpert>>> LoadAll(
      std::span<const ExpertSource> sources) override;
  absl::Status Run(const Batch& batch,
                   absl::FunctionRef<bool()> yield) override;

  // The rest is for measuring methods, and has the same rules as Run.

  GpuFeatures features() const { return gpu_->features(); }
  void set_times(MethodTimes times) { times_ = std::move(times); }
  // Runs the batch, and returns the seconds that its kernels took by the GPU's
  // clock. The copies to and from the host are not counted.
  absl::StatusOr<double> RunTimed(const Batch& batch);

 private:
  GpuBackend(std::unique_ptr<Gpu> gpu, MethodTimes times);

  absl::StatusOr<std::unique_ptr<ResidentExpert>> LoadThrough(
      const Lane& lane, const ExpertSource& source);
  // Runs the batch's parts on each of `lanes` in turn. All are idle afterwards.
  absl::StatusOr<double> RunOn(std::span<const std::unique_ptr<Lane>> lanes,
                               const Batch& batch, bool timed,
                               absl::FunctionRef<bool()> yield);

  const std::unique_ptr<Gpu> gpu_;
  MethodTimes times_;
  Arena arena_;
  // The last is for nested batches.
  std::array<std::unique_ptr<Lane>, 3> lanes_;
  bool running_ = false;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_GPU_BACKEND_H_

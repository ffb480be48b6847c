#ifndef MOEGATE_KERNELS_CUDA_GPU_H_
#define MOEGATE_KERNELS_CUDA_GPU_H_

// All that the GPU backend needs from CUDA and cuBLAS. Tests replace it with an
// emulator (testing/emulated_gpu.h).

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda/commands.h"

namespace moegate {

// A queue of commands, which run in order. Different streams run concurrently.
// Only one thread at a time may use a stream.
class GpuStream {
 public:
  virtual ~GpuStream() = default;

  // Starts the commands without waiting for them. Finish reports any error.
  virtual void Enqueue(std::span<const Command> commands) = 0;
  // The same, for a short list that is likely to come again. It may be recorded
  // as a CUDA graph, which is quicker to start than its commands are.
  virtual void EnqueueRecurring(std::span<const Command> commands) = 0;

  // Whether Finish would return without waiting.
  virtual bool Idle() = 0;
  // Waits for all the enqueued commands, and returns their first error.
  virtual absl::Status Finish() = 0;
  // After Finish: the device's time from the last StartTimer to the StopTimer.
  virtual absl::StatusOr<double> TimedSeconds() = 0;
};

struct GpuFeatures {
  // 10 * major + minor, such as 90 for Hopper.
  int compute_capability = 0;
  // Whether streams can run a Gemm.
  bool has_cublas = false;
};

// One GPU. It must outlive its streams and its memory. Thread-safe.
class Gpu {
 public:
  using Memory = std::shared_ptr<std::byte>;

  virtual ~Gpu() = default;

  virtual std::string description() const = 0;
  virtual GpuFeatures features() const = 0;
  virtual absl::StatusOr<int64_t> FreeBytes() = 0;
  virtual std::optional<double> Utilization() = 0;

  // Allocate device memory and pinned host memory. Neither is initialised.
  virtual absl::StatusOr<Memory> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<Memory> AllocatePinned(int64_t bytes) = 0;

  // The blocks of an `urgent` stream's kernels start before any others.
  virtual absl::StatusOr<std::unique_ptr<GpuStream>> CreateStream(
      bool urgent) = 0;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_GPU_H_

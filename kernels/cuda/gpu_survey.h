#ifndef MOEGATE_KERNELS_CUDA_GPU_SURVEY_H_
#define MOEGATE_KERNELS_CUDA_GPU_SURVEY_H_

// Distinguishes a host that has no GPU from one whose GPU cannot be used.
// cuda_gpu.cc gathers the facts, and this file interprets them. It never calls
// CUDA, so every case can be tested without a GPU.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace moegate {

// What a process can find out about its host's GPUs.
struct GpuSurvey {
  // The outcome of cudaGetDeviceCount.
  enum class Driver : uint8_t {
    // There is no libcuda, or only the toolkit's stub.
    kMissing,
    kTooOld,
    kFoundNoGpu,
    // Any other error, which is in `driver_error`.
    kFailed,
    kWorking,
  };

  Driver driver = Driver::kMissing;
  std::string driver_error;
  // The newest CUDA version that the driver supports, and the one that this
  // program was built with. Each is 1000 * major + 10 * minor.
  int driver_version = 0;
  int runtime_version = 0;
  // Each GPU's compute capability, by ordinal, as 10 * major + minor.
  std::vector<int> compute_capabilities;
  // The value of CUDA_VISIBLE_DEVICES, if it is set.
  std::optional<std::string> visible_devices;
  // See FindGpuDeviceNode.
  std::optional<std::string> device_node;
};

// Returns the path of any GPU's device node in `dev`, such as /dev/nvidia0.
// Scanning the PCI bus would be wrong, because a container sees GPUs there that
// it was not given.
std::optional<std::string> FindGpuDeviceNode(const std::filesystem::path& dev);

// Returns the ordinals of the usable GPUs, which are at least one. Fails with
// NOT_FOUND if there is no GPU or CUDA_VISIBLE_DEVICES hides them all, and with
// FAILED_PRECONDITION and the cause if a GPU is present but unusable.
absl::StatusOr<std::vector<int>> UsableGpusIn(const GpuSurvey& survey);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_GPU_SURVEY_H_

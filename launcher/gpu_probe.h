#ifndef MOEGATE_LAUNCHER_GPU_PROBE_H_
#define MOEGATE_LAUNCHER_GPU_PROBE_H_

// A service's start-up check of a GPU. A kernel that faults leaves its process
// unable to use the GPU, and one that hangs cannot be stopped. So each method
// is first checked and timed (see kernels/cuda/calibration.h) in a child
// process, and the service uses only those that pass. The verdict is cached.

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/clock.h"
#include "base/stop_request.h"
#include "kernels/backend.h"
#include "kernels/cuda/cuda_gpu.h"
#include "kernels/cuda/gpu.h"
#include "kernels/model_profile.h"
#include "launcher/child_process.h"

namespace moegate {

// The child is run as
//
//   PROGRAM probe-gpu ORDINAL PROFILE FIRST_METHOD
//
// which must call RunGpuProbe with those arguments.
inline constexpr std::string_view kGpuProbeCommand = "probe-gpu";

// moegate/gpu in the user's cache folder, or an empty path if there is none.
std::filesystem::path DefaultGpuVerdictFolder();

struct GpuProbeOptions {
  std::function<absl::StatusOr<std::string>(int ordinal)> identify =
      IdentifyGpu;
  std::function<absl::StatusOr<std::unique_ptr<Gpu>>(int ordinal,
                                                     bool with_cublas)>
      open = OpenGpu;
  std::filesystem::path program = kThisProgram;
  // Where verdicts are cached. If it is empty or unusable, every start probes.
  std::filesystem::path folder = DefaultGpuVerdictFolder();
  // A method that takes longer than this counts as hung. The child has ten
  // times as long to prepare and to check the very first method.
  absl::Duration patience = absl::Seconds(30);
};

// Returns a backend that uses the fastest correct method for each batch. Fails
// with FAILED_PRECONDITION if some type of request has no correct method, and
// with CANCELLED if a stop is requested.
absl::StatusOr<std::unique_ptr<Backend>> CreateProbedGpuBackend(
    int ordinal, const ModelProfile& model, const GpuProbeOptions& options,
    const Clock& clock, const StopRequest& stop);

// The child's side. It reports on standard output, and ends at the first method
// that fails. The parent then starts another child for the rest.
void RunGpuProbe(int ordinal, std::string_view profile, int first_method,
                 const GpuProbeOptions& options);

}  // namespace moegate

#endif  // MOEGATE_LAUNCHER_GPU_PROBE_H_

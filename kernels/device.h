#ifndef MOEGATE_KERNELS_DEVICE_H_
#define MOEGATE_KERNELS_DEVICE_H_

// Chooses a device from the --device flag, and creates its backend.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/model_profile.h"

namespace moegate {

// The device that experts run on.
struct Device {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };

  // Reads "auto", "cpu", "cuda" or "cuda:N".
  static absl::StatusOr<Device> Parse(std::string_view text);
  std::string ToString() const;

  bool operator==(const Device&) const = default;

  Kind kind = Kind::kAuto;
  // CUDA's device number. Only kCuda uses it.
  int ordinal = 0;
};

inline constexpr std::string_view kCpuFlag = "--device cpu";

// The error for a GPU that is present but cannot be used because of `cause`.
// Its message suggests `cpu_flag`, which is how the running command selects the
// CPU.
absl::Status UnusableGpuError(const absl::Status& cause,
                              std::string_view cpu_flag);

// Resolves "auto" to the first usable GPU, or to the CPU if there is no GPU,
// and logs the choice. Other devices are returned unchanged. A GPU that is
// present but unusable gives an UnusableGpuError, because falling back to the
// CPU would be many times slower and could go unnoticed.
absl::StatusOr<Device> ResolveDevice(Device device,
                                     std::string_view cpu_flag = kCpuFlag);

// Creates the backend of the GPU `ordinal`, with kernels that have been
// checked.
using GpuBackendFactory =
    std::function<absl::StatusOr<std::unique_ptr<Backend>>(
        int ordinal, const ModelProfile& model)>;

// Resolves `device` and creates its backend. Only the CPU uses `threads`.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    Device device, const ModelProfile& model, int threads,
    const GpuBackendFactory& create_gpu_backend);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_DEVICE_H_

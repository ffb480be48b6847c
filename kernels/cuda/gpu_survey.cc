#include "kernels/cuda/gpu_survey.h"

#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"

namespace moegate {
namespace {

using Driver = GpuSurvey::Driver;

constexpr int kMinComputeCapability = 80;

template <typename... Pieces>
absl::Status Unusable(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

// CUDA reads the list up to its first entry that is neither an ordinal nor a
// UUID, so "", "-1" and "none" hide every GPU, whatever state the driver is in.
bool NamesNoGpu(std::string_view visible_devices) {
  const std::string_view list =
      absl::StripLeadingAsciiWhitespace(visible_devices);
  return list.empty() ||
         !(absl::ascii_isdigit(list.front()) || list.starts_with("GPU-") ||
           list.starts_with("MIG-"));
}

absl::Status CheckDriver(const GpuSurvey& survey) {
  if (survey.visible_devices && (NamesNoGpu(*survey.visible_devices) ||
                                 survey.driver == Driver::kFoundNoGpu)) {
    return absl::NotFoundError(absl::StrCat("CUDA_VISIBLE_DEVICES is ",
                                            Quote(*survey.visible_devices),
                                            ", which leaves no GPU"));
  }
  switch (survey.driver) {
    case Driver::kMissing:
      if (!survey.device_node)
        return absl::NotFoundError("no NVIDIA driver is installed");
      return Unusable(
          *survey.device_node,
          " exists, but the driver's library, libcuda.so.1, is missing or a "
          "stub (a container gets it from the NVIDIA Container Toolkit)");
    case Driver::kFoundNoGpu:
      if (!survey.device_node)
        return absl::NotFoundError("the NVIDIA driver finds no GPU");
      return Unusable(*survey.device_node,
                      " exists, but the driver finds no GPU (this process may "
                      "lack the permission to open it)");
    case Driver::kTooOld:
      return Unusable("the NVIDIA driver is too old: it supports CUDA ",
                      survey.driver_version / 1000, ".",
                      survey.driver_version % 1000 / 10, ", and CUDA ",
                      survey.runtime_version / 1000,
                      " is needed; install driver 580 or newer");
    case Driver::kFailed:
      return Unusable("the NVIDIA driver failed: ", survey.driver_error);
    case Driver::kWorking:
      break;
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<std::string> FindGpuDeviceNode(const std::filesystem::path& dev) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(dev, ignored)) {
    const std::string name = entry.path().filename();
    std::string_view rest = name;
    // nvidiactl and nvidia-uvm are there even in a container that has no GPU.
    if (unsigned number = 0;
        absl::ConsumePrefix(&rest, "nvidia") && absl::SimpleAtoi(rest, &number))
      return entry.path();
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<int>> UsableGpusIn(const GpuSurvey& survey) {
  RETURN_IF_ERROR(CheckDriver(survey));
  std::vector<int> usable;
  std::vector<std::string> too_old;
  for (int ordinal = 0; const int capability : survey.compute_capabilities) {
    if (capability >= kMinComputeCapability) {
      usable.push_back(ordinal);
    } else {
      too_old.push_back(absl::StrCat("cuda:", ordinal, " is sm_", capability));
    }
    ++ordinal;
  }
  if (usable.empty()) {
    return Unusable("no GPU is sm_", kMinComputeCapability, " or newer (",
                    absl::StrJoin(too_old, ", "),
                    "); use an A100, an RTX 30 or a later card");
  }
  return usable;
}

}  // namespace moegate

#include "kernels/device.h"

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_gpu.h"

namespace moegate {

absl::StatusOr<Device> Device::Parse(std::string_view text) {
  if (text == "auto") return Device{Kind::kAuto};
  if (text == "cpu") return Device{Kind::kCpu};
  Device gpu = {Kind::kCuda};
  std::string_view rest = text;
  if (text == "cuda" ||
      (absl::ConsumePrefix(&rest, "cuda:") &&
       absl::SimpleAtoi(rest, &gpu.ordinal) && gpu.ordinal >= 0)) {
    return gpu;
  }
  return InvalidArgument("unknown device ", Quote(text),
                         ": use auto, cpu or cuda:N");
}

std::string Device::ToString() const {
  if (kind == Kind::kCuda) return absl::StrCat("cuda:", ordinal);
  return kind == Kind::kCpu ? "cpu" : "auto";
}

absl::Status UnusableGpuError(const absl::Status& cause,
                              std::string_view cpu_flag) {
  return absl::FailedPreconditionError(
      absl::StrCat("a GPU is present but cannot be used: ", cause.message(),
                   ". `", cpu_flag, "` carries on without it"));
}

absl::StatusOr<Device> ResolveDevice(Device device, std::string_view cpu_flag) {
  if (device.kind != Device::Kind::kAuto) return device;
  const absl::StatusOr<std::vector<int>> gpus = UsableGpus();
  if (absl::IsNotFound(gpus.status())) {
    LOG(INFO) << "device auto takes the cpu: " << gpus.status().message();
    return Device{Device::Kind::kCpu};
  }
  if (!gpus.ok()) return UnusableGpuError(gpus.status(), cpu_flag);
  LOG(INFO) << "device auto takes cuda:" << gpus->front();
  return Device{Device::Kind::kCuda, gpus->front()};
}

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    Device device, const ModelProfile& model, int threads,
    const GpuBackendFactory& create_gpu_backend) {
  ASSIGN_OR_RETURN(const Device resolved, ResolveDevice(device));
  if (resolved.kind == Device::Kind::kCpu)
    return CreateCpuBackend(model.limits(),
                            std::make_shared<ThreadPool>(threads));
  auto backend = create_gpu_backend(resolved.ordinal, model);
  if (!backend.ok() && !absl::IsCancelled(backend.status()) &&
      device.kind == Device::Kind::kAuto)
    return UnusableGpuError(backend.status(), kCpuFlag);
  return backend;
}

}  // namespace moegate

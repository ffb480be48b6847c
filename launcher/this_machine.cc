#include "launcher/this_machine.h"

#include <algorithm>

#include "absl/log/log.h"
#include "base/host.h"
#include "base/status.h"
#include "kernels/cuda/cuda_gpu.h"
#include "kernels/cuda/gpu_expert.h"
#include "model/storage/quantized_source.h"

namespace moegate {
namespace {

constexpr std::string_view kCpuDevicesFlag = "--devices cpu";

// Adds the usable GPUs, with their free memory. It is no error if the host has
// no GPU at all.
absl::Status AddGpus(ReadGpuMemory read_memory, LocalMachine& machine) {
  const absl::StatusOr<std::vector<int>> gpus = UsableGpus();
  if (absl::IsNotFound(gpus.status())) {
    LOG(INFO) << "using the cpu alone: " << gpus.status().message();
    return absl::OkStatus();
  }
  if (!gpus.ok()) return UnusableGpuError(gpus.status(), kCpuDevicesFlag);
  for (const int ordinal : *gpus) {
    const absl::StatusOr<int64_t> free =
        WithContext(read_memory(ordinal), absl::StrCat("cuda:", ordinal));
    if (absl::IsResourceExhausted(free.status())) {
      LOG(WARNING) << "cuda:" << ordinal << " is full, and gets no experts";
    } else if (!free.ok()) {
      return UnusableGpuError(free.status(), kCpuDevicesFlag);
    }
    machine.gpus.push_back({ordinal, free.value_or(0)});
  }
  return absl::OkStatus();
}

double GpuExpansion(const ModelSpec& model) {
  double on_gpu = 0;
  double stored = 0;
  for (const LayerSpec& layer : model.layers) {
    for (const ExpertSpec* expert : layer.AllExperts()) {
      on_gpu += static_cast<double>(GpuExpertBytes(expert->shape));
      stored += static_cast<double>(expert->shape.bytes());
    }
  }
  return on_gpu / stored;
}

}  // namespace

absl::StatusOr<std::vector<PlannedService>> PlanForThisMachine(
    const Checkpoint& checkpoint, LocalPoolOptions options,
    ReadGpuMemory read_gpu_memory, int64_t reserved_bytes) {
  LocalMachine machine = {
      .cores = AvailableCores(),
      .free_bytes = std::max<int64_t>(AvailableMemory() - reserved_bytes, 0)};
  for (Device& device : options.devices) {
    ASSIGN_OR_RETURN(device, ResolveDevice(device, kCpuDevicesFlag));
  }
  if (options.devices.empty())
    RETURN_IF_ERROR(AddGpus(read_gpu_memory, machine));
  const auto plan_for = [&](const ModelSpec& model) {
    return PlanLocalServices(
        {model.experts_per_layer(), model.BytesPerExpertId(),
         checkpoint.ClientBytes(), model.SharedBytes(), GpuExpansion(model)},
        machine, options);
  };
  auto plan = plan_for(checkpoint.spec());
  if (!absl::IsResourceExhausted(plan.status())) return plan;
  absl::StatusOr<Checkpoint> stored = checkpoint;
  if (checkpoint.quantize() != Quantize::kNone)
    stored = Checkpoint::Open(checkpoint.folder().string());
  RETURN_IF_ERROR(stored.status());
  for (const Quantize mode : {Quantize::kInt8, Quantize::kInt4}) {
    const absl::StatusOr<ModelSpec> smaller =
        QuantizeSpec(stored->spec(), mode);
    if (!smaller.ok() || !plan_for(*smaller).ok()) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        plan.status().message(), "; they would fit with --quantize ",
        Name(mode), ", which changes the answers a little"));
  }
  return plan;
}

int64_t WeightBytes(const ModelSpec& model, const PlannedService& service) {
  return model.SharedBytes() + service.shard.Size(model.experts_per_layer()) *
                                   model.BytesPerExpertId();
}

}  // namespace moegate

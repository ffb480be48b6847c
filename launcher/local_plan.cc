#include "launcher/local_plan.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "base/text.h"

namespace moegate {
namespace {

constexpr Device kCpu = {Device::Kind::kCpu};

int64_t BytesOnGpu(const ModelSize& model, int64_t bytes) {
  return static_cast<int64_t>(model.gpu_expansion * static_cast<double>(bytes));
}

// The GPU memory that a service needs besides its shard: the CUDA context,
// working buffers, some headroom, and the shared experts.
int64_t GpuOverheadBytes(const ModelSize& model) {
  return (int64_t{2} << 30) + BytesOnGpu(model, model.shared_bytes);
}

// The bytes that services may use on each GPU. The first GPU keeps room for a
// client: its weights, and a tenth of the free memory for activations and the
// KV cache.
std::vector<int64_t> UsableGpuBytes(const ModelSize& model,
                                    const LocalMachine& machine) {
  std::vector<int64_t> room;
  room.reserve(machine.gpus.size());
  for (const LocalMachine::Gpu& gpu : machine.gpus)
    room.push_back(gpu.free_bytes);
  if (!room.empty()) room.front() -= model.client_bytes + room.front() / 10;
  return room;
}

// Adds a tenth, because allocations are rounded up to the GPU's page size.
int64_t GpuBytesPerExpertId(const ModelSize& model) {
  return BytesOnGpu(model, model.bytes_per_expert_id) * 11 / 10;
}

// Gives each GPU in turn as many experts as fit, and the CPU the rest.
std::vector<PlannedService> FillGpus(const ModelSize& model,
                                     const LocalMachine& machine,
                                     int replicas) {
  std::vector<PlannedService> plan;
  const std::vector<int64_t> room = UsableGpuBytes(model, machine);
  // Each replica of the model starts on the GPU where the previous one ended.
  size_t gpu = 0;
  int64_t left = room.empty() ? 0 : room.front();
  for (int replica = 0; replica < replicas; ++replica) {
    for (int first = 0; first < model.experts;) {
      int count = model.experts - first;
      Device device = kCpu;
      if (gpu < room.size()) {
        count = static_cast<int>(std::min<int64_t>(
            count,
            (left - GpuOverheadBytes(model)) / GpuBytesPerExpertId(model)));
        if (count <= 0) {
          left = ++gpu < room.size() ? room[gpu] : 0;
          continue;
        }
        left -= GpuOverheadBytes(model) + count * GpuBytesPerExpertId(model);
        device = {Device::Kind::kCuda, machine.gpus[gpu].ordinal};
      }
      plan.push_back({count == model.experts
                          ? Shard()
                          : Shard{first, first + count - 1, model.experts},
                      device});
      first += count;
    }
  }
  return plan;
}

// Divides the experts into `shards` equal parts. Each goes to the next device
// in `options.devices`, or without those to the GPU that has the most room.
std::vector<PlannedService> EqualShards(const ModelSize& model,
                                        const LocalMachine& machine,
                                        const LocalPoolOptions& options,
                                        int shards) {
  std::vector<PlannedService> plan;
  std::vector<int64_t> room = UsableGpuBytes(model, machine);
  for (int replica = 0; replica < options.replicas; ++replica) {
    for (int index = 0; index < shards; ++index) {
      PlannedService service = {{index, index, shards}, kCpu};
      const int64_t bytes =
          GpuOverheadBytes(model) +
          service.shard.Size(model.experts) * GpuBytesPerExpertId(model);
      if (!options.devices.empty()) {
        // Devices are taken round-robin. When that would put a shard on the
        // same device as an earlier replica of it, the rotation shifts by one.
        const size_t devices = options.devices.size();
        const size_t shift =
            replica * std::gcd<size_t>(shards, devices) / devices;
        service.device = options.devices[(plan.size() + shift) % devices];
      } else if (const auto most = std::ranges::max_element(room);
                 most != room.end() && *most >= bytes) {
        *most -= bytes;
        service.device = {Device::Kind::kCuda,
                          machine.gpus[most - room.begin()].ordinal};
      }
      plan.push_back(service);
    }
  }
  return plan;
}

}  // namespace

absl::StatusOr<std::vector<PlannedService>> PlanLocalServices(
    const ModelSize& model, const LocalMachine& machine,
    const LocalPoolOptions& options) {
  if (options.shards > model.experts) {
    return InvalidArgument("cannot make ", options.shards,
                           " shards of a layer's ", model.experts, " experts");
  }
  // If only devices are given, use the fewest shards that give each a process.
  const int shards =
      options.shards > 0
          ? options.shards
          : std::min(model.experts, (static_cast<int>(options.devices.size()) +
                                     options.replicas - 1) /
                                        options.replicas);
  std::vector<PlannedService> plan =
      shards == 0 ? FillGpus(model, machine, options.replicas)
                  : EqualShards(model, machine, options, shards);

  if (options.devices.size() > plan.size()) {
    return InvalidArgument("there are ", options.devices.size(),
                           " devices for only ", plan.size(),
                           " processes; raise --services or --replicas");
  }
  const int on_cpu =
      static_cast<int>(std::ranges::count(plan, kCpu, &PlannedService::device));
  int64_t cpu_bytes = 0;
  for (int index = 0; PlannedService& service : plan) {
    if (service.device != kCpu) continue;
    service.threads =
        std::max(1, (machine.cores + on_cpu - 1 - index++) / on_cpu);
    cpu_bytes += model.shared_bytes +
                 service.shard.Size(model.experts) * model.bytes_per_expert_id;
  }
  if (cpu_bytes > machine.free_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the experts on the CPU need ", FormatBytes(cpu_bytes), " but only ",
        FormatBytes(machine.free_bytes), " is available"));
  }
  return plan;
}

}  // namespace moegate

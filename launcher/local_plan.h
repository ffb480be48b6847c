#ifndef MOEGATE_LAUNCHER_LOCAL_PLAN_H_
#define MOEGATE_LAUNCHER_LOCAL_PLAN_H_

// Divides a model between the processes of one machine, for `moegate up`.

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "placement/shard.h"

namespace moegate {

struct ModelSize {
  // Routed experts in each layer.
  int experts = 0;
  // The weights of one expert id, summed over all layers.
  int64_t bytes_per_expert_id = 0;
  // The weights outside the MoE blocks, which a client holds.
  int64_t client_bytes = 0;
  // The shared experts, which every service holds.
  int64_t shared_bytes = 0;
  // How many times as much memory an expert takes on a GPU, which pads it.
  double gpu_expansion = 1;
};

struct LocalMachine {
  struct Gpu {
    int ordinal = 0;
    int64_t free_bytes = 0;
  };

  std::vector<Gpu> gpus;
  int cores = 1;
  // Available host memory.
  int64_t free_bytes = 0;
};

struct LocalPoolOptions {
  // The number of equal shards. Zero means enough to use all of `devices`, or,
  // if that is empty, one shard for each device, sized to fit its memory.
  int shards = 0;
  // The number of processes that hold each shard.
  int replicas = 1;
  // Processes take these round-robin, keeping a shard's replicas apart. If it
  // is empty, the GPUs are filled and the CPU takes the rest.
  std::vector<Device> devices;
};

// One expert service to start.
struct PlannedService {
  Shard shard;
  Device device;
  int threads = 1;
};

// Returns the services that together hold every expert `options.replicas`
// times. Those on the CPU divide its cores. Fails with RESOURCE_EXHAUSTED if
// their weights would not fit in host memory.
absl::StatusOr<std::vector<PlannedService>> PlanLocalServices(
    const ModelSize& model, const LocalMachine& machine,
    const LocalPoolOptions& options);

}  // namespace moegate

#endif  // MOEGATE_LAUNCHER_LOCAL_PLAN_H_

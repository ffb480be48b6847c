#ifndef MOEGATE_LAUNCHER_THIS_MACHINE_H_
#define MOEGATE_LAUNCHER_THIS_MACHINE_H_

// Measures this machine's devices, and plans a model's services for them.

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "launcher/local_plan.h"
#include "model/storage/checkpoint.h"

namespace moegate {

// Returns a GPU's free memory, given its ordinal.
using ReadGpuMemory = absl::FunctionRef<absl::StatusOr<int64_t>(int)>;

// Calls PlanLocalServices, with "auto" devices resolved. `reserved_bytes` of
// the host's available memory are left for others. If the model does not fit,
// the error names a --quantize with which it would.
absl::StatusOr<std::vector<PlannedService>> PlanForThisMachine(
    const Checkpoint& checkpoint, LocalPoolOptions options,
    ReadGpuMemory read_gpu_memory, int64_t reserved_bytes = 0);

// Returns the size of the weights that a planned service loads.
int64_t WeightBytes(const ModelSpec& model, const PlannedService& service);

}  // namespace moegate

#endif  // MOEGATE_LAUNCHER_THIS_MACHINE_H_

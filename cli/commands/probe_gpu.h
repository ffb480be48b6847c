#ifndef MOEGATE_CLI_COMMANDS_PROBE_GPU_H_
#define MOEGATE_CLI_COMMANDS_PROBE_GPU_H_

#include "CLI/CLI.hpp"
#include "cli/commands/commands.h"
#include "launcher/gpu_probe.h"

namespace moegate {

// Like DefineProbeGpu, for a test program that has changed
// ExpertHooks::gpu_probe to `options`.
Action DefineProbeGpuWithOptions(CLI::App& command,
                                 const GpuProbeOptions& options);

}  // namespace moegate

#endif  // MOEGATE_CLI_COMMANDS_PROBE_GPU_H_

#ifndef MOEGATE_CLI_COMMANDS_EXPERT_H_
#define MOEGATE_CLI_COMMANDS_EXPERT_H_

#include <functional>
#include <memory>

#include "CLI/CLI.hpp"
#include "base/clock.h"
#include "cli/commands/commands.h"
#include "kernels/backend.h"
#include "launcher/gpu_probe.h"

namespace moegate {

// What test programs change, to serve from something other than a real device.
struct ExpertHooks {
  GpuProbeOptions gpu_probe;
  // If set, the service uses what this makes of the device's backend.
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)>
      wrap_backend;
};

// Like DefineExpert, with these changes.
Action DefineExpertWithHooks(CLI::App& command, Clock& clock, Logging& logging,
                             ExpertHooks hooks);

}  // namespace moegate

#endif  // MOEGATE_CLI_COMMANDS_EXPERT_H_

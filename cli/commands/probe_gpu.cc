#include "cli/commands/probe_gpu.h"

#include <memory>
#include <string>

namespace moegate {

Action DefineProbeGpu(CLI::App& command) {
  return DefineProbeGpuWithOptions(command, {});
}

Action DefineProbeGpuWithOptions(CLI::App& command,
                                 const GpuProbeOptions& options) {
  struct Arguments {
    int ordinal = 0;
    std::string profile;
    int first_method = 0;
  };
  const auto arguments = std::make_shared<Arguments>();
  // Only a service runs this command, so it is left out of the help.
  command.group("");
  command.add_option("ordinal", arguments->ordinal)->required();
  command.add_option("profile", arguments->profile)->required();
  command.add_option("first-method", arguments->first_method)
      ->check(CLI::NonNegativeNumber)
      ->required();
  return [arguments, options] {
    RunGpuProbe(arguments->ordinal, arguments->profile, arguments->first_method,
                options);
    return absl::OkStatus();
  };
}

}  // namespace moegate

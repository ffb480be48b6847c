#ifndef MOEGATE_CLI_COMMANDS_COMMANDS_H_
#define MOEGATE_CLI_COMMANDS_COMMANDS_H_

// Each subcommand declares its flags on `command`, and returns what to run once
// they have been parsed. A `clock` or `logging` must outlive the result.

#include <functional>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "base/clock.h"
#include "cli/output/logging.h"

namespace moegate {

using Action = std::function<absl::Status()>;

Action DefineBalance(CLI::App& command, Clock& clock);
Action DefineBench(CLI::App& command);
Action DefineCerts(CLI::App& command);
Action DefineDemo(CLI::App& command, Clock& clock);
Action DefineExpert(CLI::App& command, Clock& clock, Logging& logging);
Action DefineForward(CLI::App& command);
Action DefineHealth(CLI::App& command);
Action DefineInspect(CLI::App& command);
Action DefineProbeGpu(CLI::App& command);
Action DefineRouter(CLI::App& command, Clock& clock, Logging& logging);
Action DefineServe(CLI::App& command);
Action DefineStatus(CLI::App& command);
Action DefineUp(CLI::App& command, Clock& clock, Logging& logging);

}  // namespace moegate

#endif  // MOEGATE_CLI_COMMANDS_COMMANDS_H_

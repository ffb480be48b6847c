#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>

#include "absl/log/log.h"
#include "base/clock.h"
#include "base/version.h"
#include "cli/commands/commands.h"
#include "cli/flags/settings.h"
#include "cli/output/help_formatter.h"
#include "cli/output/logging.h"
#include "kernels/cpu/instruction_sets.h"
#include "launcher/gpu_probe.h"
#include "rpc/transport.h"

namespace moegate {
namespace {

int Main(int argc, char** argv) {
  Logging logging;
  SystemClock clock;
  CLI::App app(
      "Serves the experts of a Mixture-of-Experts model from a pool of "
      "machines.",
      "moegate");
  app.set_version_flag("--version", absl::StrCat("moegate ", kVersion));
  app.require_subcommand(0, 1);
  app.formatter(std::make_shared<HelpFormatter>());
  std::map<const CLI::App*, Action> actions;
  const auto add = [&](const char* name, const auto& define,
                       const char* description) -> CLI::App& {
    CLI::App* command = app.add_subcommand(name, description);
    if constexpr (requires { define(*command, clock, logging); }) {
      actions[command] = define(*command, clock, logging);
    } else if constexpr (requires { define(*command, clock); }) {
      actions[command] = define(*command, clock);
    } else {
      actions[command] = define(*command);
    }
    return *command;
  };
  const auto add_server = [&](const char* name, const auto& define,
                              const char* description) {
    CLI::App& command = add(name, define, description);
    logging.AddFlagsTo(command);
    AddConfigFlag(command);
  };
  add("serve", DefineServe, "Serve a whole model through OpenAI's API");
  add("demo", DefineDemo,
      "Serve a generated layer, check the answers and show per-expert load");
  add_server("up", DefineUp,
             "Serve a model from this machine until interrupted");
  add_server("expert", DefineExpert, "Run one expert service");
  add_server("router", DefineRouter, "Run one router");
  add("forward", DefineForward, "Run one layer on the tokens in a file");
  add("status", DefineStatus,
      "Show services, coverage and load; succeed only if every expert is "
      "served");
  AddConfigFlag(add("health", DefineHealth,
                    "Succeed if the server that has these settings is ready: a "
                    "probe for containers"));
  add("inspect", DefineInspect,
      "Show a model's MoE layers and the memory that they need");
  add("bench", DefineBench,
      "Send random tokens to a router and time the calls");
  add_server("balance", DefineBalance,
             "Keep extra copies of hot and lost experts where they help most");
  add("certs", DefineCerts, "Make certificates and tokens for a small cluster");
  add(std::string(kGpuProbeCommand).c_str(), DefineProbeGpu,
      "Check and time the kernels for a service that is starting");

  EnableSettings(app);

  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return EXIT_FAILURE;
  }
  const CLI::App* command = app.get_subcommands().front();
  logging.Start();
  absl::Status status = LimitInstructionSets();
  if (status.ok()) status = actions[command]();
  if (status.ok()) return EXIT_SUCCESS;
  if (logging.is_json()) {
    LOG(ERROR) << status;
  } else {
    std::cerr << "moegate " << command->get_name() << ": " << status << "\n";
  }
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace moegate

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  // `bazel run` starts the program in its runfiles. Go back to the user's own
  // folder, so that relative paths work.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
      folder != nullptr && chdir(folder) != 0) {
    std::perror(folder);
    return EXIT_FAILURE;
  }
  moegate::ConfigureProcess();
  // Skip static destructors, because gRPC's threads may still be closing
  // streams.
  std::_Exit(moegate::Main(argc, argv));
}

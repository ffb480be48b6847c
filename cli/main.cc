#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "cli/commands.h"
#include "rpc/transport.h"

namespace moegate {
namespace {

int Main(int argc, char** argv) {
  CLI::App app(
      "Serves the experts of a Mixture-of-Experts model from a pool of "
      "machines.",
      "moegate");
  app.require_subcommand(0, 1);
  std::map<const CLI::App*, Action> actions;
  const auto add = [&](const char* name, Action (*define)(CLI::App&),
                       const char* description) {
    CLI::App* command = app.add_subcommand(name, description);
    actions[command] = define(*command);
  };
  add("demo", DefineDemo,
      "Serve a generated layer, check the answers and show per-expert load");
  add("up", DefineUp, "Serve a model from this machine until interrupted");
  add("expert", DefineExpert, "Run one expert service");
  add("router", DefineRouter, "Run one router");
  add("forward", DefineForward, "Run one layer on the tokens in a file");
  add("status", DefineStatus,
      "Show services, coverage and load; succeed only if every expert is "
      "served");
  add("inspect", DefineInspect,
      "Show a model's MoE layers and the memory that they need");
  add("bench", DefineBench,
      "Send random tokens to a router and time the calls");
  add("balance", DefineBalance,
      "Keep extra copies of hot and lost experts where they help most");
  add("certs", DefineCerts, "Make certificates and tokens for a small cluster");
  CLI11_PARSE(app, argc, argv);
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return EXIT_FAILURE;
  }

  const CLI::App* command = app.get_subcommands().front();
  const absl::Status status = actions[command]();
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "moegate " << command->get_name() << ": " << status << "\n";
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace moegate

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  // `bazel run` starts a program elsewhere than where the user typed its paths.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
      folder != nullptr && chdir(folder) != 0) {
    std::perror(folder);
    return EXIT_FAILURE;
  }
  moegate::ConfigureProcess();
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const int status = moegate::Main(argc, argv);
  std::cout.flush();
  // gRPC's threads may still be closing streams, so static objects are left
  // alone.
  std::_Exit(status);
}

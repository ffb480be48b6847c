// `moegate expert` on a simulated device, for tests and benchmarks that need
// services of a known speed. It takes that command's flags, and one more:
//
//   modelled_expert expert --model M --listen A --modelled-rates FILE
//
// FILE holds two numbers: the seconds to read one byte of weights, and the
// seconds for one floating-point operation. It is read again for each batch, so
// a test can change the speed of a running service.

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "CLI/CLI.hpp"
#include "base/clock.h"
#include "cli/commands/expert.h"
#include "cli/output/logging.h"
#include "kernels/testing/modelled_backend.h"
#include "rpc/transport.h"

namespace moegate {
namespace {

Rates ReadRates(const std::string& file) {
  Rates rates;
  std::ifstream(file) >> rates.seconds_per_byte >> rates.seconds_per_flop;
  return rates;
}

int Main(int argc, char** argv) {
  Logging logging;
  SystemClock clock;
  CLI::App app("Runs an expert service on a simulated device.");
  CLI::App& command = *app.require_subcommand(1)->add_subcommand("expert");
  std::string rates_file;
  command.add_option("--modelled-rates", rates_file)
      ->check(CLI::ExistingFile)
      ->required();
  logging.AddFlagsTo(command);
  const auto wrap = [&](std::unique_ptr<Backend> real) {
    return CreateModelledBackend(std::move(real),
                                 [&] { return ReadRates(rates_file); });
  };
  const Action run =
      DefineExpertWithHooks(command, clock, logging, {.wrap_backend = wrap});
  CLI11_PARSE(app, argc, argv);
  logging.Start();
  const absl::Status status = run();
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status << "\n";
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace moegate

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  moegate::ConfigureProcess();
  // Skip static destructors, because gRPC's threads may still be running.
  std::_Exit(moegate::Main(argc, argv));
}

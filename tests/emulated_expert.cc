// `moegate expert` with the GPU emulator as cuda:0. It starts as a real service
// does, with the probe's child processes and its cache:
//
//   emulated_expert expert --model M --listen A --device cuda:0
//
// The environment, which the children share, describes the GPU:
//
//   EMULATED_CUBLAS      "absent" or "broken", unless cuBLAS works
//   EMULATED_MEMORY      its memory in bytes
//   EMULATED_DRIVER      its driver's version
//   EMULATED_FAULTS      a list such as "mma 32x8=hang,cuBLAS=wrong", of
//                        methods that hang, crash, fail or give a wrong answer

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <variant>

#include "CLI/CLI.hpp"
#include "absl/strings/str_split.h"
#include "base/clock.h"
#include "cli/commands/expert.h"
#include "cli/commands/probe_gpu.h"
#include "cli/output/logging.h"
#include "kernels/cuda/methods.h"
#include "kernels/testing/emulated_gpu.h"
#include "launcher/gpu_probe.h"
#include "rpc/transport.h"

namespace moegate {
namespace {

std::string Setting(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : value;
}

absl::Status InjectFault(const Command& command) {
  const auto* product = std::get_if<GroupedProduct>(&command);
  const auto* gemm = std::get_if<Gemm>(&command);
  if (product == nullptr && gemm == nullptr) return absl::OkStatus();
  std::map<std::string, std::string> faults = absl::StrSplit(
      Setting("EMULATED_FAULTS"), absl::ByAnyChar(",="), absl::SkipEmpty());
  const std::string& fault =
      faults[MethodName(product != nullptr ? product->shape : kCublas)];
  if (fault == "crash") raise(SIGKILL);
  while (fault == "hang") pause();
  if (fault == "fail") return absl::InternalError("an illegal instruction");
  if (fault == "wrong") {
    // Sets the first input to 1024 or more, whether it is bf16 or f32.
    auto* input =
        product != nullptr
            ? product->input.values
            : reinterpret_cast<uint16_t*>(const_cast<std::byte*>(gemm->b));
    input[0] = input[1] = 0x4480;
  }
  return absl::OkStatus();
}

GpuProbeOptions EmulatedProbeOptions() {
  GpuProbeOptions options;
  options.identify = [](int) { return Setting("EMULATED_DRIVER"); };
  options.open = [](int,
                    bool with_cublas) -> absl::StatusOr<std::unique_ptr<Gpu>> {
    if (with_cublas && Setting("EMULATED_CUBLAS") == "broken")
      return absl::InternalError("cuBLAS failed while starting");
    return CreateEmulatedGpu(
        {.features = {90,
                      with_cublas && Setting("EMULATED_CUBLAS") != "absent"},
         .memory_bytes = std::stoll(Setting("EMULATED_MEMORY", "4000000000")),
         .before_command = InjectFault});
  };
  options.patience = absl::Seconds(10);
  return options;
}

int Main(int argc, char** argv) {
  Logging logging;
  SystemClock clock;
  CLI::App app("Runs an expert service on an emulated GPU.");
  CLI::App& expert = *app.require_subcommand(1)->add_subcommand("expert");
  logging.AddFlagsTo(expert);
  const GpuProbeOptions options = EmulatedProbeOptions();
  const Action serve =
      DefineExpertWithHooks(expert, clock, logging, {.gpu_probe = options});
  const Action probe = DefineProbeGpuWithOptions(
      *app.add_subcommand(std::string(kGpuProbeCommand)), options);
  CLI11_PARSE(app, argc, argv);
  logging.Start();
  const absl::Status status = expert.parsed() ? serve() : probe();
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

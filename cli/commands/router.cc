#include <iostream>

#include "base/idle_trimmer.h"
#include "base/status.h"
#include "base/stop_signal.h"
#include "cli/commands/commands.h"
#include "cli/flags/endpoints.h"
#include "cli/flags/router_flags.h"
#include "cli/flags/value_flags.h"
#include "router/router_server.h"
#include "telemetry/heap_metrics.h"

namespace moegate {
namespace {

struct RouterFlags {
  std::string model;
  Quantize quantize = Quantize::kNone;
  EndpointFlags endpoints = EndpointFlags::ForRouter();
  RouterOptions options;
  ExpertAccessFlags to_experts;
};

absl::Status RunRouter(const RouterFlags& flags, Clock& clock,
                       Logging& logging) {
  const StopSignal stop;
  logging.NeverBlock();
  const IdleTrimmer trimmer;
  ASSIGN_OR_RETURN(const Endpoints endpoints, Endpoints::Open(flags.endpoints));
  const auto heap_metrics = std::make_shared<HeapMetrics>();
  endpoints.registry->Include(heap_metrics);
  endpoints.registry->Include(logging.metrics());
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   Checkpoint::Open(flags.model, flags.quantize));
  RouterOptions options = flags.options;
  ASSIGN_OR_RETURN(options.expert_access,
                   flags.to_experts.Read(flags.endpoints));
  ASSIGN_OR_RETURN(
      const auto server,
      RouterServer::Start(checkpoint, options, endpoints.listen,
                          endpoints.access, clock, *endpoints.registry));
  std::cout << "Router listening on " << server->address().ToString()
            << ", metrics " << endpoints.metrics_url() << "\n"
            << std::flush;
  stop.Wait();
  server->Drain();
  return StopSignal::LimitShutdown(absl::OkStatus());
}

}  // namespace

Action DefineRouter(CLI::App& command, Clock& clock, Logging& logging) {
  const auto flags = std::make_shared<RouterFlags>();
  AddModelFlag(command, "--model", flags->model);
  AddQuantizeFlag(command, flags->quantize);
  AddExpertsFlag(command, flags->options)->required();
  flags->endpoints.AddTo(command);
  flags->to_experts.AddTo(command);
  AddRouterFlags(command, flags->options);
  return
      [flags, &clock, &logging] { return RunRouter(*flags, clock, logging); };
}

}  // namespace moegate

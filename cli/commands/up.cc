#include <iostream>

#include "base/idle_trimmer.h"
#include "base/status.h"
#include "base/stop_signal.h"
#include "cli/commands/commands.h"
#include "cli/flags/endpoints.h"
#include "cli/flags/local_pool_flags.h"
#include "cli/flags/router_flags.h"
#include "cli/flags/value_flags.h"
#include "cli/output/logging.h"
#include "cli/output/progress.h"
#include "cli/output/service_table.h"
#include "launcher/local_pool.h"
#include "telemetry/heap_metrics.h"

namespace moegate {
namespace {

struct UpFlags {
  std::string model;
  Quantize quantize = Quantize::kNone;
  LocalPoolOptions layout;
  EndpointFlags endpoints = EndpointFlags::ForRouter();
  RouterOptions router;
};

absl::Status RunUp(const UpFlags& flags,
                   const std::vector<std::string>& log_flags, Clock& clock,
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
  const LocalPoolConfig config = {
      .layout = flags.layout,
      .router = flags.router,
      .listen = endpoints.listen,
      .access = endpoints.access,
      .service_metrics = endpoints.metrics != nullptr,
      .service_flags = log_flags};
  std::unique_ptr<LocalPool> pool;
  {
    LoadingProgress progress;
    ASSIGN_OR_RETURN(
        pool,
        LocalPool::Start(checkpoint, config, stop, clock, *endpoints.registry,
                         [&](int64_t loaded_bytes, int64_t total_bytes) {
                           progress.Update(loaded_bytes, total_bytes);
                         }));
  }
  PrintServiceTable(pool->services());
  std::cout << "Router listening on " << pool->router_address().ToString()
            << ", metrics " << endpoints.metrics_url() << "\n"
            << std::flush;
  return StopSignal::LimitShutdown(pool->Supervise());
}

}  // namespace

Action DefineUp(CLI::App& command, Clock& clock, Logging& logging) {
  const auto flags = std::make_shared<UpFlags>();
  AddModelFlag(command, "--model", flags->model);
  AddQuantizeFlag(command, flags->quantize);
  AddLocalPoolFlags(command, flags->layout);
  flags->endpoints.AddTo(command);
  AddRouterFlags(command, flags->router);
  return [flags, &command, &clock, &logging] {
    return RunUp(*flags, Logging::FlagsOf(command), clock, logging);
  };
}

}  // namespace moegate

#include "cli/commands/expert.h"

#include <iostream>
#include <utility>

#include "base/host.h"
#include "base/idle_trimmer.h"
#include "base/status.h"
#include "base/stop_signal.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags/endpoints.h"
#include "cli/flags/value_flags.h"
#include "cli/output/progress.h"
#include "expert_service/expert_server.h"
#include "expert_service/expert_store.h"
#include "kernels/device.h"
#include "launcher/service_report.h"
#include "model/storage/checkpoint.h"
#include "placement/shard.h"
#include "telemetry/heap_metrics.h"

namespace moegate {
namespace {

struct ExpertFlags {
  std::string model;
  Quantize quantize = Quantize::kNone;
  EndpointFlags endpoints;
  Shard shard;
  LayerRange layers;
  Device device;
  int threads = AvailableCores();
  StoreOptions store;
  ExpertServerOptions server;
  TokenFlag admin_token = AdminToken();
  bool supervised = false;
  ExpertHooks hooks;
};

absl::StatusOr<std::unique_ptr<Backend>> CreateServiceBackend(
    const ModelProfile& model, const ExpertFlags& flags, const Clock& clock,
    const StopSignal& stop) {
  const auto probe = [&](int ordinal, const ModelProfile& profile) {
    return CreateProbedGpuBackend(ordinal, profile, flags.hooks.gpu_probe,
                                  clock, stop);
  };
  ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                   CreateBackend(flags.device, model, flags.threads, probe));
  if (!flags.hooks.wrap_backend) return backend;
  return flags.hooks.wrap_backend(std::move(backend));
}

absl::StatusOr<std::unique_ptr<ExpertStore>> LoadStore(
    const Checkpoint& checkpoint, const ExpertFlags& flags, const Clock& clock,
    const StopSignal& stop) {
  LoadingProgress progress;
  StoreOptions options = flags.store;
  options.holds_layer = [&](int index) { return flags.layers.Holds(index); };
  options.holds_expert = [&](int id) { return flags.shard.Holds(id); };
  options.create_backend = [&](const ModelProfile& model) {
    return CreateServiceBackend(model, flags, clock, stop);
  };
  options.progress = [&](int64_t loaded, int64_t total) {
    if (flags.supervised) {
      ReportLoading(loaded, total);
    } else {
      progress.Update(loaded, total);
    }
    return stop.Check();
  };
  return ExpertStore::Load(checkpoint.spec(), checkpoint.source(), options);
}

absl::Status RunExpert(const ExpertFlags& flags, Clock& clock,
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
  ExpertServerOptions options = flags.server;
  options.address = endpoints.listen;
  options.access = endpoints.access;
  ASSIGN_OR_RETURN(options.access.admin_token, flags.admin_token.Read());
  if (!options.access.token.empty() &&
      options.access.token == options.access.admin_token)
    return InvalidArgument(
        "the admin token must differ from the callers' token");
  ASSIGN_OR_RETURN(const auto server,
                   ExpertServer::Start(options, clock, *endpoints.registry));
  auto loaded = LoadStore(checkpoint, flags, clock, stop);
  if (!loaded.ok()) return StopSignal::LimitShutdown(loaded.status());
  std::unique_ptr<ExpertStore> store = *std::move(loaded);
  const std::string holdings =
      absl::StrCat(flags.shard.Size(checkpoint.spec().experts_per_layer()),
                   " experts in each of ", store->Holdings().layers_size(),
                   " layers, ", FormatBytes(store->resident_bytes()), " on ",
                   store->backend().description());
  server->Serve(std::move(store));
  const std::string address = server->address().ToString();
  if (flags.supervised) {
    ReportReady(address, endpoints.metrics_url());
  } else {
    std::cout << "Holding " << holdings << "\nExpert service listening on "
              << address << ", metrics " << endpoints.metrics_url() << "\n"
              << std::flush;
  }
  while (!stop.Wait(absl::Milliseconds(500))) server->ReadDevice();
  if (flags.supervised) {
    // If the parent is stopping too, its router needs this service until it has
    // drained. Otherwise the parent confirms the stop with a second signal.
    stop.Clear();
    ReportSignalled();
    stop.Wait();
  }
  server->Drain();
  return StopSignal::LimitShutdown(absl::OkStatus());
}

}  // namespace

Action DefineExpert(CLI::App& command, Clock& clock, Logging& logging) {
  return DefineExpertWithHooks(command, clock, logging, {});
}

Action DefineExpertWithHooks(CLI::App& command, Clock& clock, Logging& logging,
                             ExpertHooks hooks) {
  const auto flags = std::make_shared<ExpertFlags>();
  flags->hooks = std::move(hooks);
  AddModelFlag(command, "--model", flags->model);
  AddQuantizeFlag(command, flags->quantize);
  flags->endpoints.AddTo(command);
  AddParsedFlag(command, "--shard", flags->shard, Shard::Parse,
                "Hold expert e where e mod N = I; 0-2/10 is three shares of "
                "ten, and none is empty. Services that overlap are replicas")
      ->type_name("I/N")
      ->default_str("all");
  AddParsedFlag(command, "--layers", flags->layers, LayerRange::Parse,
                "Hold only these layers, both ends included")
      ->type_name("A-B");
  AddParsedFlag(command, "--device", flags->device, Device::Parse,
                "cpu, cuda:N, or auto for a GPU if there is one")
      ->type_name("D")
      ->default_str("auto");
  AddCountFlag(command, "--threads", flags->threads, 1024,
               "Compute threads on the CPU");
  AddParsedFlag(command, "--memory", flags->store.memory_budget, ParseBytes,
                "The most weights to hold, such as 24GiB; a balancer may fill "
                "what the shard leaves")
      ->type_name("SIZE");
  AddInFlightFlag(command, flags->server.service.max_in_flight_bytes);
  command.add_flag("--no-batching{false}", flags->server.service.batcher.merge,
                   "Run each request alone: a baseline for benchmarks");
  flags->admin_token.AddTo(
      command, "Let a balancer that has this token load and unload copies");
  // A hidden flag, which `up` and `demo` pass; see launcher/service_report.h.
  command.add_flag("--supervised", flags->supervised)->group("");
  return
      [flags, &clock, &logging] { return RunExpert(*flags, clock, logging); };
}

}  // namespace moegate

#include "embedded/embedded_pool.h"

#include <deque>
#include <utility>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "base/status.h"
#include "embedded/local_expert_channel.h"
#include "expert_service/expert_service.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_gpu.h"
#include "launcher/gpu_probe.h"
#include "launcher/this_machine.h"
#include "prometheus/text_serializer.h"
#include "router/gating/options.h"
#include "router/router.h"
#include "router/router_server.h"

namespace moegate {
namespace {

constexpr absl::Duration kInterruptCheckInterval = absl::Milliseconds(50);

// The result of a request, on its way to the thread that waits for it.
struct Outcome {
  absl::StatusOr<v1::ForwardResponse> result;
  absl::Notification ready;
};

}  // namespace

// Each member uses those before it.
struct EmbeddedPool::Servers {
  Endpoints endpoints;
  std::unique_ptr<Checkpoint> checkpoint;
  std::vector<std::shared_ptr<MetricsRegistry>> service_metrics;
  std::deque<ExpertService> services;
  std::shared_ptr<Router> router;
  std::unique_ptr<RouterServer> listener;
};

EmbeddedPool::EmbeddedPool(PoolFlags flags, std::shared_ptr<ThreadPool> threads)
    : flags_(std::move(flags)),
      threads_(std::move(threads)),
      thread_([this] { Run(); }) {}

void EmbeddedPool::Run() {
  Servers servers;
  const absl::Status started = StartServers(servers);
  if (started.ok()) {
    const absl::MutexLock lock(serving_mutex_);
    servers_ = &servers;
  }
  {
    const absl::MutexLock lock(progress_mutex_);
    progress_.outcome = started;
  }
  while (started.ok() && !stop_.Wait(absl::Milliseconds(500))) {
    for (ExpertService& service : servers.services) service.ReadDevice();
  }
  const absl::MutexLock lock(serving_mutex_);
  servers_ = nullptr;
}

absl::Status EmbeddedPool::StartServers(Servers& servers) {
  ASSIGN_OR_RETURN(servers.endpoints, Endpoints::Open(flags_.endpoints));
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   Checkpoint::Open(flags_.model, flags_.quantize));
  servers.checkpoint = std::make_unique<Checkpoint>(std::move(checkpoint));
  RouterOptions options = flags_.router;
  RETURN_IF_ERROR(CheckRoutingFlags(options.routing,
                                    servers.checkpoint->spec().layers.front()));
  options.gate_threads = threads_;
  if (flags_.holds_experts) RETURN_IF_ERROR(LoadServices(servers, options));
  absl::BitGen random;
  ASSIGN_OR_RETURN(servers.router,
                   Router::Create(*servers.checkpoint, options, clock_, random,
                                  *servers.endpoints.registry));
  servers.router->services().AwaitFirstContact(absl::Seconds(2));
  if (!flags_.endpoints.listens) return absl::OkStatus();
  ASSIGN_OR_RETURN(servers.listener,
                   RouterServer::Start(servers.router, servers.endpoints.listen,
                                       servers.endpoints.access, clock_));
  return absl::OkStatus();
}

absl::Status EmbeddedPool::LoadServices(Servers& servers,
                                        RouterOptions& router) {
  const ModelSpec& model = servers.checkpoint->spec();
  ASSIGN_OR_RETURN(
      const std::vector<PlannedService> plan,
      PlanForThisMachine(
          *servers.checkpoint, flags_.layout, GpuFreeBytes,
          flags_.model_on_cpu ? servers.checkpoint->ClientBytes() : 0));
  int64_t total_bytes = 0;
  for (const PlannedService& planned : plan)
    total_bytes += WeightBytes(model, planned);

  // Handing work to another thread costs two wake-ups in every layer. It is
  // needed if other services should work meanwhile, or if the request may have
  // come on one of gRPC's threads.
  const bool on_calling_thread =
      plan.size() == 1 && plan.front().device.kind == Device::Kind::kCpu &&
      !has_remote_services() && !flags_.endpoints.listens;
  if (on_calling_thread) router.threads = 0;

  for (int64_t earlier_bytes = 0; const PlannedService& planned : plan) {
    const std::string name =
        LocalPeer(servers.services.size()).address.ToString();
    StoreOptions store = {
        .holds_layer = [](int) { return true; },
        .holds_expert = [&](int id) { return planned.shard.Holds(id); }};
    store.create_backend = [&](const ModelProfile& profile) {
      return planned.device.kind == Device::Kind::kCpu
                 ? CreateCpuBackend(profile.limits(), threads_)
                 : CreateProbedGpuBackend(planned.device.ordinal, profile,
                                          {.program = flags_.program}, clock_,
                                          stop_);
    };
    store.progress = [&](int64_t loaded, int64_t total) {
      const double share =
          static_cast<double>(loaded) / static_cast<double>(total);
      const absl::MutexLock lock(progress_mutex_);
      progress_ = {earlier_bytes + static_cast<int64_t>(
                                       share * static_cast<double>(WeightBytes(
                                                   model, planned))),
                   total_bytes};
      return stop_.Check();
    };
    ASSIGN_OR_RETURN(
        std::unique_ptr<ExpertStore> loaded,
        ExpertStore::Load(model, servers.checkpoint->source(), store));
    earlier_bytes += WeightBytes(model, planned);

    const BatcherOptions batcher = {
        .inline_work = on_calling_thread ? BatcherOptions::Inline::kAll
                                         : BatcherOptions::Inline::kNone,
        .on_device_failure = [name](const absl::Status& cause) {
          LOG(ERROR) << "service " << name << " has stopped: " << cause;
        }};
    const auto& metrics = servers.service_metrics.emplace_back(
        std::make_shared<MetricsRegistry>());
    servers.endpoints.registry->Include(metrics, {{"service", name}});
    ExpertService& service = servers.services.emplace_back(
        ExpertServiceOptions{.batcher = batcher}, clock_, *metrics);
    service.Serve(std::move(loaded));
    router.local_services.push_back(LocalExpertChannelFactory(service, clock_));
  }
  return absl::OkStatus();
}

EmbeddedPool::Progress EmbeddedPool::AwaitStart(absl::Duration timeout) const {
  const absl::MutexLock lock(progress_mutex_);
  progress_mutex_.AwaitWithTimeout(
      absl::Condition(
          +[](const Progress* now) { return now->outcome.has_value(); },
          &progress_),
      timeout);
  return progress_;
}

void EmbeddedPool::Stop() {
  const absl::MutexLock lock(stop_mutex_);
  if (!thread_.joinable()) return;
  stop_.Raise();
  thread_.join();
}

absl::Status EmbeddedPool::CheckServing() const {
  return servers_ != nullptr ? absl::OkStatus()
                             : absl::UnavailableError("the pool has stopped");
}

absl::StatusOr<v1::ForwardResponse> EmbeddedPool::Forward(
    v1::ForwardRequest request, absl::Duration timeout,
    Interrupted interrupted) {
  const auto call = std::make_shared<Call>(clock_.Now() + timeout);
  const auto outcome = std::make_shared<Outcome>();
  Budget::Charge charge;
  {
    const absl::ReaderMutexLock lock(serving_mutex_);
    RETURN_IF_ERROR(CheckServing());
    Router& router = *servers_->router;
    const size_t bytes = request.hidden_states().data().size();
    const absl::StatusOr<Budget::Charge> admitted =
        router.Admit({bytes, static_cast<int64_t>(bytes)});
    if (!admitted.ok()) {
      router.RecordOutcome(admitted.status().code());
      return admitted.status();
    }
    charge = *admitted;
    router.Handle(
        std::move(request), call,
        [&router, call, outcome](absl::StatusOr<v1::ForwardResponse> result) {
          if (call->abandoned()) result = call->reason();
          router.RecordOutcome(result.status().code());
          outcome->result = std::move(result);
          outcome->ready.Notify();
        });
  }
  while (!outcome->ready.HasBeenNotified() &&
         !outcome->ready.WaitForNotificationWithDeadline(std::min(
             call->deadline(), clock_.Now() + kInterruptCheckInterval))) {
    if (clock_.Now() >= call->deadline()) {
      call->Abandon(absl::DeadlineExceededError("the deadline passed"));
    } else if (interrupted()) {
      call->Abandon(absl::CancelledError("the caller was interrupted"));
    }
    if (call->abandoned()) return call->reason();
  }
  return std::move(outcome->result);
}

absl::StatusOr<v1::DescribeResponse> EmbeddedPool::Describe() const {
  const absl::ReaderMutexLock lock(serving_mutex_);
  RETURN_IF_ERROR(CheckServing());
  return servers_->router->Describe();
}

absl::StatusOr<v1::IdentifyResponse> EmbeddedPool::Identify(
    const std::string& layer) const {
  const absl::ReaderMutexLock lock(serving_mutex_);
  RETURN_IF_ERROR(CheckServing());
  return servers_->router->Identify(layer);
}

absl::StatusOr<std::string> EmbeddedPool::Scrape() const {
  const absl::ReaderMutexLock lock(serving_mutex_);
  RETURN_IF_ERROR(CheckServing());
  return prometheus::TextSerializer().Serialize(
      servers_->endpoints.registry->Collect());
}

absl::StatusOr<EmbeddedPool::Summary> EmbeddedPool::Summarize() const {
  const absl::ReaderMutexLock lock(serving_mutex_);
  RETURN_IF_ERROR(CheckServing());
  const Servers& servers = *servers_;
  return Summary{
      servers.listener ? servers.listener->address().ToString() : "",
      servers.endpoints.metrics ? servers.endpoints.metrics->url() : "",
      servers.router->options().threads == 0};
}

}  // namespace moegate

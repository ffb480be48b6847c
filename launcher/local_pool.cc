#include "launcher/local_pool.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "base/status.h"
#include "kernels/cuda/cuda_gpu.h"
#include "launcher/this_machine.h"
#include "router/gating/options.h"

namespace moegate {
namespace {

SupervisedService::Command ServiceCommand(const Checkpoint& checkpoint,
                                          const LocalPoolConfig& config) {
  SupervisedService::Command command = {
      .flags = config.service_flags,
      .environment = {"MOEGATE_TOKEN=" + config.router.expert_access.token},
      .serves_metrics = config.service_metrics};
  command.flags.push_back("--model=" + checkpoint.folder().string());
  if (checkpoint.quantize() != Quantize::kNone)
    command.flags.push_back(
        absl::StrCat("--quantize=", Name(checkpoint.quantize())));
  if (const int64_t limit = config.router.max_in_flight_bytes;
      limit != RouterOptions().max_in_flight_bytes)
    command.flags.push_back(absl::StrCat("--max-in-flight=", limit));
  // Settings such as MOEGATE_TLS_CERT are meant for the router alone.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("MOEGATE_"))
      command.environment.emplace_back(*entry);
  }
  return command;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalPool>> LocalPool::Start(
    const Checkpoint& checkpoint, LocalPoolConfig config,
    const StopSignal& stop, Clock& clock, MetricsRegistry& registry,
    ProgressCallback on_progress) {
  RETURN_IF_ERROR(CheckRoutingFlags(config.router.routing,
                                    checkpoint.spec().layers.front()));
  ASSIGN_OR_RETURN(
      const std::vector<PlannedService> plan,
      PlanForThisMachine(checkpoint, config.layout, ProbeFreeBytes));
  // Only this router may call the services, even if anybody may call the
  // router.
  config.router.expert_access.token = RandomToken();
  const SupervisedService::Command command = ServiceCommand(checkpoint, config);
  const int experts = checkpoint.spec().experts_per_layer();
  auto pool = absl::WrapUnique(new LocalPool(experts, stop, clock));
  for (const PlannedService& planned : plan) {
    const int64_t bytes = WeightBytes(checkpoint.spec(), planned);
    RETURN_IF_ERROR(
        pool->services_.emplace_back(planned, command, bytes, clock).Start());
  }
  RETURN_IF_ERROR(pool->WaitUntilLoaded(on_progress));
  for (const SupervisedService& service : pool->services_) {
    ASSIGN_OR_RETURN(config.router.experts.emplace_back(),
                     Address::Parse(service.report().address));
  }
  ASSIGN_OR_RETURN(pool->router_,
                   RouterServer::Start(checkpoint, config.router, config.listen,
                                       config.access, clock, registry));
  return pool;
}

absl::Status LocalPool::WaitUntilLoaded(ProgressCallback on_progress) {
  for (bool all_ready = false; !all_ready;) {
    const std::vector<SupervisedService*> readable = WaitForOutput();
    RETURN_IF_ERROR(stop_.Check());
    for (SupervisedService* service : readable)
      RETURN_IF_ERROR(service->ReadOutput());
    all_ready = true;
    int64_t loaded_bytes = 0;
    int64_t total_bytes = 0;
    for (const SupervisedService& service : services_) {
      all_ready = all_ready && service.report().ready;
      loaded_bytes += service.report().loaded_bytes;
      total_bytes += service.report().total_bytes;
    }
    on_progress(loaded_bytes, total_bytes);
  }
  return absl::OkStatus();
}

absl::Status LocalPool::Supervise() {
  while (true) {
    const std::vector<SupervisedService*> readable = WaitForOutput();
    if (!stop_.Check().ok()) break;
    for (SupervisedService* service : readable)
      RETURN_IF_ERROR(RestartOnFailure(*service, service->ReadOutput()));
    for (SupervisedService& service : services_) {
      if (service.restart_time() <= clock_.Now())
        RETURN_IF_ERROR(RestartOnFailure(service, service.Start()));
    }
  }
  router_->Drain();
  return absl::OkStatus();
}

std::vector<SupervisedService*> LocalPool::WaitForOutput() {
  std::vector<pollfd> watched = {{stop_.descriptor(), POLLIN}};
  absl::Time next_restart = absl::InfiniteFuture();
  for (SupervisedService& service : services_) {
    // Ctrl-C signals the whole process group, and the router then needs its
    // services until it has drained. So a signalled service stops only if no
    // signal reaches this process too.
    if (service.report().signalled && !stop_.Wait(absl::Milliseconds(500)))
      service.ConfirmStop();
    watched.push_back({service.output(), POLLIN});
    next_restart = std::min(next_restart, service.restart_time());
  }
  const timespec timeout = absl::ToTimespec(
      std::max(next_restart - clock_.Now(), absl::ZeroDuration()));
  TEMP_FAILURE_RETRY(ppoll(
      watched.data(), watched.size(),
      next_restart == absl::InfiniteFuture() ? nullptr : &timeout, nullptr));
  std::vector<SupervisedService*> readable;
  for (size_t i = 0; i < services_.size(); ++i) {
    if (watched[i + 1].revents != 0) readable.push_back(&services_[i]);
  }
  return readable;
}

absl::Status LocalPool::RestartOnFailure(SupervisedService& service,
                                         const absl::Status& outcome) {
  if (outcome.ok()) return absl::OkStatus();
  const absl::Status scheduled = service.ScheduleRestart(outcome);
  if (scheduled.ok()) return absl::OkStatus();
  if (!CanServeEveryExpert()) {
    return absl::UnavailableError(absl::StrCat(
        scheduled.message(), ". No other service holds its experts"));
  }
  LOG(ERROR) << scheduled.message() << ". Other replicas hold its experts";
  return absl::OkStatus();
}

bool LocalPool::CanServeEveryExpert() const {
  for (int expert = 0; expert < experts_per_layer_; ++expert) {
    const auto holds_expert = [expert](const SupervisedService& service) {
      return !service.has_given_up() && service.plan().shard.Holds(expert);
    };
    if (std::ranges::none_of(services_, holds_expert)) return false;
  }
  return true;
}

}  // namespace moegate

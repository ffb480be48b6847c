#include "expert_service/expert_service.h"

#include <utility>

#include "base/status.h"
#include "expert_service/work.h"
#include "telemetry/request_log.h"

namespace moegate {

ExpertService::ExpertService(ExpertServiceOptions options, Clock& clock,
                             prometheus::Registry& registry)
    : options_(std::move(options)),
      clock_(clock),
      budget_(options_.max_in_flight_bytes),
      metrics_(registry, clock) {}

void ExpertService::Serve(std::unique_ptr<ExpertStore> store) {
  store_ = std::move(store);
  metrics_.AddExpertCounters(store_->Holdings());
  BatcherOptions options = options_.batcher;
  // A device does not recover from an error. A service that failed every
  // request at once would look idle and attract all the work.
  options.on_device_failure = [this](const absl::Status& cause) {
    StartDraining();
    options_.batcher.on_device_failure(cause);
  };
  batcher_ = std::make_unique<Batcher>(store_->backend(), store_->hidden(),
                                       clock_, metrics_, std::move(options));
  ReadDevice();
  state_ = v1::SERVICE_STATE_READY;
}

void ExpertService::ReadDevice() {
  free_bytes_ = store_->backend().FreeBytes().value_or(0);
  utilization_ = store_->backend().Utilization().value_or(-1);
  metrics_.SetDeviceGauges(Load(), store_->resident_bytes());
}

absl::Status ExpertService::SetCopy(std::string_view layer, int32_t expert,
                                    bool held) {
  return batcher_->RunBetweenBatches(
      [&] { return store_->SetCopy(layer, expert, held); });
}

void ExpertService::Handle(v1::Work work, std::shared_ptr<Call> call,
                           Done<v1::PartialSums> done) {
  done = [this, id = work.request_id(), layer = work.layer(),
          arrival = clock_.Now(), reply = std::move(done)](
             absl::StatusOr<v1::PartialSums> result) mutable {
    LogRequest(id, layer, clock_.Now() - arrival, result.status());
    reply(std::move(result));
  };
  if (state_ == v1::SERVICE_STATE_LOADING)
    return done(absl::UnavailableError("the weights are still loading"));
  absl::StatusOr<CheckedWork> checked = CheckWork(std::move(work), *store_);
  if (!checked.ok()) return done(checked.status());
  batcher_->Submit(*std::move(checked), std::move(call), std::move(done));
}

absl::StatusOr<Budget::Charge> ExpertService::Admit(
    const RequestSize& size) const {
  if (size.payload_bytes > kMaxWorkBytes)
    return InvalidArgument("the work has ", size.payload_bytes,
                           " bytes; the limit is ", kMaxWorkBytes);
  return budget_.Admit(size.held_bytes, size.missing_bytes);
}

void ExpertService::AddStatus(v1::ComputeResponse& response,
                              uint64_t& sent_version) const {
  const v1::ServiceState state = state_;
  const bool loading = state == v1::SERVICE_STATE_LOADING;
  // This grows with every change of the state or of the store.
  const uint64_t version =
      loading ? 1
              : store_->version() + (state == v1::SERVICE_STATE_READY ? 2 : 3);
  if (std::exchange(sent_version, version) != version) {
    if (!loading) *response.mutable_holdings() = store_->Holdings();
    response.mutable_holdings()->set_state(state);
  }
  if (!loading) *response.mutable_load() = Load();
}

v1::Load ExpertService::Load() const {
  v1::Load load = batcher_->load();
  load.set_free_memory_bytes(free_bytes_);
  if (const double utilization = utilization_; utilization >= 0)
    load.set_utilization(utilization);
  return load;
}

}  // namespace moegate

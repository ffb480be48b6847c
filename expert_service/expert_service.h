#ifndef MOEGATE_EXPERT_SERVICE_EXPERT_SERVICE_H_
#define MOEGATE_EXPERT_SERVICE_EXPERT_SERVICE_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "expert_service/batcher.h"
#include "expert_service/expert_store.h"
#include "expert_service/metrics.h"
#include "moegate/v1/expert_service.pb.h"
#include "prometheus/registry.h"
#include "rpc/budget.h"
#include "rpc/call.h"

namespace moegate {

// The limit on one message from a router. It exceeds the largest batch in f32.
inline constexpr int64_t kMaxWorkBytes = 256 << 20;

struct ExpertServiceOptions {
  // The limit on the memory of work that is arriving, waiting, running or being
  // answered. See Budget.
  int64_t max_in_flight_bytes = int64_t{512} << 20;
  BatcherOptions batcher;
};

// What an expert service does, whether its routers reach it over gRPC or run in
// the same process. It tells them that it is loading until Serve is called.
// Thread-safe.
class ExpertService final : public Handler<v1::Work, v1::PartialSums> {
 public:
  // `clock` and `registry` must outlive it.
  ExpertService(ExpertServiceOptions options, Clock& clock,
                prometheus::Registry& registry);

  // Starts to accept work for these experts. Call it once, before ReadDevice,
  // StartDraining or SetCopy.
  void Serve(std::unique_ptr<ExpertStore> store);
  // Reads the device's free memory and utilisation again, for load reports and
  // metrics. It may block, and only one thread at a time may call it.
  void ReadDevice();
  // Tells routers to send no more work.
  void StartDraining() { state_ = v1::SERVICE_STATE_DRAINING; }
  // Calls ExpertStore::SetCopy between two batches, and waits for it.
  absl::Status SetCopy(std::string_view layer, int32_t expert, bool held);

  void Handle(v1::Work work, std::shared_ptr<Call> call,
              Done<v1::PartialSums> done) override;
  absl::StatusOr<Budget::Charge> Admit(const RequestSize& size) const override;
  void RecordOutcome(absl::StatusCode code) override {
    metrics_.outcomes.Record(code);
  }

  // Adds the load to a response, and the holdings too if they have changed
  // since `sent_version`, which is 0 for a new channel. A router therefore has
  // the new holdings by the time it is told that an expert is not held.
  void AddStatus(v1::ComputeResponse& response, uint64_t& sent_version) const;

  v1::ServiceState state() const { return state_; }
  const Budget& budget() const { return budget_; }

 private:
  v1::Load Load() const;

  const ExpertServiceOptions options_;
  Clock& clock_;
  const Budget budget_;
  ServiceMetrics metrics_;
  std::atomic<v1::ServiceState> state_ = v1::SERVICE_STATE_LOADING;
  std::atomic<int64_t> free_bytes_ = 0;
  std::atomic<double> utilization_ = -1;  // negative if it is unknown
  // These two are set before the state leaves LOADING, and read only after.
  std::unique_ptr<ExpertStore> store_;
  std::unique_ptr<Batcher> batcher_;
};

}  // namespace moegate

#endif  // MOEGATE_EXPERT_SERVICE_EXPERT_SERVICE_H_

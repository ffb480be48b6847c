#ifndef MOEGATE_ROUTER_ROUTER_H_
#define MOEGATE_ROUTER_ROUTER_H_

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/random/bit_gen_ref.h"
#include "absl/synchronization/mutex.h"
#include "base/clock.h"
#include "model/fingerprint.h"
#include "model/storage/checkpoint.h"
#include "router/dispatch/dispatcher.h"
#include "router/gating/gate.h"
#include "router/metrics.h"
#include "router/pool/expert_channel.h"
#include "router/pool/pool_threads.h"
#include "router/pool/service_pool.h"
#include "router/reply.h"
#include "router/router_options.h"
#include "router/routing_stats_collector.h"
#include "router/task_queue.h"
#include "rpc/call.h"
#include "telemetry/request_log.h"

namespace moegate {

// Takes each request through three stages. Route checks it and chooses its
// experts, the Dispatcher has the services compute them, and Combine sums their
// answers into the reply. It does not know which kind of RPC brought the
// request; router_server.h does. Thread-safe.
class Router final : public Handler<v1::ForwardRequest, v1::ForwardResponse> {
 public:
  // Reads the gates, and starts to connect. `clock` and `registry` must outlive
  // the result; `random` is used only during the call, for seeds.
  static absl::StatusOr<std::unique_ptr<Router>> Create(
      const Checkpoint& checkpoint, RouterOptions options, Clock& clock,
      absl::BitGenRef random, MetricsRegistry& registry);

  Router(const Checkpoint& checkpoint, RouterOptions options,
         ExpertChannelFactory make_channel, std::vector<Gate> gates,
         std::vector<Fingerprint> fingerprints, Clock& clock,
         absl::BitGenRef random, MetricsRegistry& registry);
  // Fails the requests that are left, and waits until each `done` has returned.
  // Nobody may call Handle once this has begun.
  ~Router() override;

  void Handle(v1::ForwardRequest request, std::shared_ptr<Call> call,
              Done<v1::ForwardResponse> done) override;
  absl::StatusOr<Budget::Charge> Admit(const RequestSize& size) const override;
  void RecordOutcome(absl::StatusCode code) override {
    metrics_.outcomes.Record(code);
  }

  v1::DescribeResponse Describe() const;
  absl::StatusOr<v1::IdentifyResponse> Identify(
      const std::string& layer_name) const;

  const RouterOptions& options() const { return options_; }
  ServicePool& services() { return services_; }

  // Refuses new requests, and returns when the others have been answered.
  void Drain();

 private:
  // What a request carries from one stage to the next.
  struct RequestState {
    std::string id;
    int layer = 0;
    ReplyForm form;
    std::shared_ptr<Call> call;
    Done<v1::ForwardResponse> done;
    absl::Time arrival;
    absl::Time stage_start;
    std::shared_ptr<const RoutedBatch> routed;
  };

  absl::StatusOr<int> FindLayer(const std::string& name) const;
  void Route(v1::ForwardRequest request, RequestState state);
  void Combine(std::vector<Part> parts, RequestState state);
  // Once it has returned, the router may be gone.
  void Finish(RequestState& state, absl::StatusOr<v1::ForwardResponse> result);

  Clock& clock_;
  RequestIdGenerator request_ids_;
  const Checkpoint checkpoint_;
  const RouterOptions options_;
  const std::vector<Gate> gates_;
  const std::vector<Fingerprint> fingerprints_;
  const std::string checkpoint_id_;
  absl::flat_hash_map<std::string, int> layer_numbers_;
  const RouterMetrics metrics_;
  const std::shared_ptr<RoutingStatsCollector> routing_stats_;
  const Budget budget_;
  std::atomic<bool> draining_ = false;
  const std::shared_ptr<ThreadPool> gate_threads_;
  ServicePool services_;
  TaskQueue tasks_;
  Dispatcher dispatcher_;
  std::unique_ptr<PoolThreads> pool_threads_;

  absl::Mutex mutex_;
  int64_t unfinished_requests_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace moegate

#endif  // MOEGATE_ROUTER_ROUTER_H_

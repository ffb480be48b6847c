#ifndef MOEGATE_EMBEDDED_EMBEDDED_POOL_H_
#define MOEGATE_EMBEDDED_EMBEDDED_POOL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "base/clock.h"
#include "base/stop_request.h"
#include "embedded/pool_flags.h"
#include "kernels/cpu/thread_pool.h"
#include "moegate/v1/router.pb.h"

namespace moegate {

// A router and its local expert services, inside a process that is not ours.
// It never exits, handles a signal or resets a device. One thread of its own
// loads and frees the weights, so no caller's current GPU changes. Thread-safe.
class EmbeddedPool {
 public:
  // A call that has to wait asks this every 50 ms, and is cancelled on true.
  using Interrupted = absl::FunctionRef<bool()>;

  struct Progress {
    int64_t loaded_bytes = 0;
    int64_t total_bytes = 0;
    // Set once the pool serves, or has failed to start.
    std::optional<absl::Status> outcome;
  };

  // Starts to load, and returns. Services on the CPU compute on `threads`.
  EmbeddedPool(PoolFlags flags, std::shared_ptr<ThreadPool> threads);
  ~EmbeddedPool() { Stop(); }

  // Waits until the start has an outcome, or for `timeout`.
  Progress AwaitStart(absl::Duration timeout) const;

  // Fails the calls in flight, and returns when the weights have been freed.
  // The methods below then fail with UNAVAILABLE, as they do before the start.
  void Stop();

  // As the RPCs of the same names. Forward computes on the calling thread if
  // the pool is a single service on the CPU, and cannot be interrupted then.
  absl::StatusOr<v1::ForwardResponse> Forward(v1::ForwardRequest request,
                                              absl::Duration timeout,
                                              Interrupted interrupted);
  absl::StatusOr<v1::DescribeResponse> Describe() const;
  absl::StatusOr<v1::IdentifyResponse> Identify(const std::string& layer) const;

  // The metrics of the router and the services, in Prometheus's text format.
  absl::StatusOr<std::string> Scrape() const;

  struct Summary {
    // Either may be empty.
    std::string router_address;
    std::string metrics_url;
    bool computes_on_calling_thread = false;
  };
  absl::StatusOr<Summary> Summarize() const;

  // Whether a request's bytes may go to a socket, which can keep them for long
  // after the call has ended.
  bool has_remote_services() const { return !flags_.router.experts.empty(); }

 private:
  struct Servers;

  // The whole life of `thread_`.
  void Run();
  absl::Status StartServers(Servers& servers);
  absl::Status LoadServices(Servers& servers, RouterOptions& router);
  absl::Status CheckServing() const ABSL_SHARED_LOCKS_REQUIRED(serving_mutex_);

  const PoolFlags flags_;
  const std::shared_ptr<ThreadPool> threads_;
  SystemClock clock_;
  StopFlag stop_;

  mutable absl::Mutex progress_mutex_;
  Progress progress_ ABSL_GUARDED_BY(progress_mutex_);

  // Callers hold it shared for as long as they use the router.
  mutable absl::Mutex serving_mutex_;
  Servers* servers_ ABSL_GUARDED_BY(serving_mutex_) = nullptr;

  absl::Mutex stop_mutex_;
  std::thread thread_ ABSL_GUARDED_BY(stop_mutex_);
};

}  // namespace moegate

#endif  // MOEGATE_EMBEDDED_EMBEDDED_POOL_H_

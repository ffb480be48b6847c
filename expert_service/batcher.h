#ifndef MOEGATE_EXPERT_SERVICE_BATCHER_H_
#define MOEGATE_EXPERT_SERVICE_BATCHER_H_

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/log/log.h"
#include "absl/synchronization/mutex.h"
#include "base/clock.h"
#include "expert_service/metrics.h"
#include "expert_service/rate_meter.h"
#include "expert_service/sweep_queue.h"

namespace moegate {

struct BatcherOptions {
  // Which work runs on the thread that submits it, if the backend is idle.
  // kTiny is work that takes about as long as waking another thread would.
  enum class Inline : uint8_t { kNone, kTiny, kAll };

  // Whether waiting requests for one layer are merged into one batch.
  bool merge = true;
  Inline inline_work = Inline::kTiny;
  // Called when the backend fails. If it returns, the batch's requests fail
  // with UNAVAILABLE.
  std::function<void(const absl::Status&)> on_device_failure =
      [](const absl::Status& cause) { LOG(QFATAL) << cause; };
};

// Feeds a backend one batch at a time, merging the waiting requests for a layer
// into one pass over its weights.
//
// A request of up to kMaxShortRows rows is short, and any other is long. The
// two kinds have separate queues, and short requests run between the experts of
// a long batch, so that decoding does not wait for a prefill. Abandoned
// requests are not computed. Thread-safe.
class Batcher {
 public:
  // The references must outlive it.
  Batcher(Backend& backend, int64_t hidden, Clock& clock,
          ServiceMetrics& metrics, BatcherOptions options = {});
  // Waits until every `done` has been called. No other call may be in progress.
  ~Batcher();

  // Queues the work and returns. If it runs on this thread instead (see
  // BatcherOptions), `done` is called before this returns.
  void Submit(CheckedWork work, std::shared_ptr<Call> call,
              Done<v1::PartialSums> done);

  // Runs `task` on the batcher's thread while no batch is running, and returns
  // its result. Use it for anything else that needs the backend.
  absl::Status RunBetweenBatches(absl::FunctionRef<absl::Status()> task);

  // The backlog and the measured speed, as they are reported to routers.
  v1::Load load() const;

 private:
  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !short_.empty() || !long_.empty() || !tasks_.empty();
  }
  bool CanStartRound() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !backend_in_use_ && HasWork();
  }
  bool ExpectsNoCallers() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || expected_callers_ <= 0 || !long_.empty();
  }
  bool CanStopWaiting() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return ExpectsNoCallers() || timer_ended_;
  }

  bool MayRunInline(const Job& job) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Runs at most one task, one short batch and one long batch. Returns false
  // when the batcher is stopping and nothing is left.
  bool RunRound();
  void ReleaseBackend();
  std::vector<Job> TakeBatch(bool long_jobs);
  void RunBatch(std::vector<Job> jobs);
  // Runs `work`. While it is far past `expected_seconds`, load() reports that
  // the device has stalled.
  void RunWithStallCheck(double expected_seconds,
                         absl::FunctionRef<void()> work);
  // Called during a long batch. Runs a batch of short jobs unless they have had
  // their share of the time, and returns how long that took.
  absl::Duration RunShortJobs();
  // After a short batch, decides whether the next round should wait for the
  // callers just served to send their next layer.
  void PlanWaitForNextLayer(const std::vector<Job>& served,
                            absl::Duration batch_time)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Does that waiting, with the lock released.
  void WaitForNextLayer() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Finish(Job& job, absl::StatusOr<v1::PartialSums> result);

  Backend& backend_;
  const int64_t hidden_;
  Clock& clock_;
  ServiceMetrics& metrics_;
  const BatcherOptions options_;
  // When short jobs may next interrupt a long batch. Only the thread that has
  // the backend uses it.
  absl::Time next_short_jobs_ = absl::InfinitePast();

  mutable absl::Mutex mutex_;
  SweepQueue short_ ABSL_GUARDED_BY(mutex_);
  SweepQueue long_ ABSL_GUARDED_BY(mutex_);
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  RateMeter meter_ ABSL_GUARDED_BY(mutex_);
  // The jobs that are waiting or running.
  v1::Load load_ ABSL_GUARDED_BY(mutex_);
  // The share of the time that merging has recently saved, in short batches and
  // in long ones.
  std::array<double, 2> savings_ ABSL_GUARDED_BY(mutex_) = {};
  // When the running work will count as stalled.
  absl::Time stalled_at_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  // The next round waits for this many more requests, but not past
  // `wait_until_`.
  int64_t expected_callers_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time wait_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // Whether the timer for `wait_until_` has fired or been cancelled.
  bool timer_ended_ ABSL_GUARDED_BY(mutex_) = true;
  double last_batch_seconds_ ABSL_GUARDED_BY(mutex_) = 1;
  bool backend_in_use_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  // Declared last so that it is joined first: it uses all the other members.
  std::jthread thread_;
};

}  // namespace moegate

#endif  // MOEGATE_EXPERT_SERVICE_BATCHER_H_

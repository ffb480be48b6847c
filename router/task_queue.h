#ifndef MOEGATE_ROUTER_TASK_QUEUE_H_
#define MOEGATE_ROUTER_TASK_QUEUE_H_

#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "router/executor.h"

namespace moegate {

// A FIFO thread pool that keeps long computations, such as routing a large
// request, off gRPC's threads. The queue is unbounded. Thread-safe.
class TaskQueue final : public Executor {
 public:
  explicit TaskQueue(int threads);
  // Waits until all the queued tasks have run.
  ~TaskQueue() override;

  // Runs `task`, whose `cost` is in the units of ThreadPool::ParallelFor. A
  // task that takes less time than waking a thread runs on the calling thread,
  // before Run returns. Any other is queued, unless there are no threads.
  void Run(int64_t cost, absl::AnyInvocable<void()> task) override;

 private:
  bool ShouldWake() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !tasks_.empty();
  }
  // Waits for a task. Returns null once the queue is empty and stopping.
  absl::AnyInvocable<void()> Take();

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace moegate

#endif  // MOEGATE_ROUTER_TASK_QUEUE_H_

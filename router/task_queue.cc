#include "router/task_queue.h"

#include <utility>

namespace moegate {

TaskQueue::TaskQueue(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (absl::AnyInvocable<void()> task = Take()) task();
    });
  }
}

TaskQueue::~TaskQueue() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void TaskQueue::Run(int64_t cost, absl::AnyInvocable<void()> task) {
  constexpr int64_t kMaxInlineCost = 4 << 20;
  if (cost <= kMaxInlineCost || threads_.empty()) return task();
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
}

absl::AnyInvocable<void()> TaskQueue::Take() {
  const absl::MutexLock lock(mutex_,
                             absl::Condition(this, &TaskQueue::ShouldWake));
  if (tasks_.empty()) return nullptr;
  absl::AnyInvocable<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace moegate

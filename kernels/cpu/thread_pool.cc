#include "kernels/cpu/thread_pool.h"

#include <chrono>

#include "hwy/cache_control.h"

namespace moegate {
namespace {

using Clock = std::chrono::steady_clock;

// A loop of this cost takes about as long as waking a thread does.
constexpr int64_t kMinSharedCost = 1 << 20;

}  // namespace

ThreadPool::ThreadPool(int threads, std::chrono::microseconds spin_time)
    : spin_time_(spin_time), threads_(threads), queues_(2 * threads - 1) {
  for (int self = 1; self < threads; ++self) {
    workers_.emplace_back([this, self] { WorkerLoop(self); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++loops_started_;
  loops_started_.notify_all();
}

void ThreadPool::ParallelFor(int64_t count, int64_t cost,
                             absl::FunctionRef<void(int64_t)> body) {
  if (count < 2 || cost < kMinSharedCost || workers_.empty() ||
      in_use_.exchange(true)) {
    for (int64_t tile = 0; tile < count; ++tile) body(tile);
    return;
  }
  body_ = &body;
  unfinished_ = static_cast<int32_t>(count);
  queues_[0].range = {0, static_cast<uint32_t>(count)};
  if (!RunOnTeam()) {
    ++loops_started_;
    loops_started_.notify_all();
  }

  Clock::time_point park_at;
  while (const int32_t left = unfinished_) {
    if (RunTiles(0) || park_at == Clock::time_point()) {
      park_at = Clock::now() + spin_time_;
    } else if (Clock::now() > park_at) {
      unfinished_.wait(left);
    }
    hwy::Pause();
  }
  in_use_ = false;
}

void ThreadPool::UseTeamOnThisThread(RunTeam run_team) {
  const absl::MutexLock lock(team_mutex_);
  team_ = {std::this_thread::get_id(), run_team};
}

bool ThreadPool::RunOnTeam() {
  absl::ReleasableMutexLock lock(team_mutex_);
  const Team team = team_;
  lock.Release();
  if (team.run == nullptr || team.caller != std::this_thread::get_id())
    return false;
  struct Members {
    ThreadPool& pool;
    std::atomic<int> count = 0;
  } members = {*this};
  team.run(
      [](void* data) {
        auto& [pool, count] = *static_cast<Members*>(data);
        if (const int member = count++; member < pool.threads())
          pool.RunTiles(member == 0 ? 0 : pool.threads() - 1 + member);
      },
      &members, 0, 0);
  return true;
}

void ThreadPool::WorkerLoop(int self) {
  for (uint32_t seen = 0;; loops_started_.wait(seen)) {
    const auto has_worked = [&] {
      seen = loops_started_;
      return unfinished_ > 0 && RunTiles(self);
    };
    has_worked();
    for (auto park_at = Clock::now() + spin_time_; Clock::now() < park_at;
         hwy::Pause()) {
      if (has_worked()) park_at = Clock::now() + spin_time_;
    }
    if (stopping_) return;
  }
}

bool ThreadPool::RunTiles(int self) {
  std::atomic<Range>& own = queues_[self].range;
  int32_t done = 0;
  do {
    for (Range range = own; range.begin < range.end;) {
      if (!own.compare_exchange_weak(range, {range.begin + 1, range.end}))
        continue;
      (*body_)(range.begin);
      ++done;
      range = own;
    }
  } while (Steal(self));
  if (done > 0 && unfinished_.fetch_sub(done) == done) unfinished_.notify_one();
  return done > 0;
}

bool ThreadPool::Steal(int self) {
  for (size_t step = 1; step < queues_.size(); ++step) {
    std::atomic<Range>& other = queues_[(self + step) % queues_.size()].range;
    for (Range range = other; range.begin < range.end;) {
      const uint32_t middle = range.begin + (range.end - range.begin) / 2;
      if (other.compare_exchange_weak(range, {range.begin, middle})) {
        queues_[self].range = {middle, range.end};
        return true;
      }
    }
  }
  return false;
}

}  // namespace moegate

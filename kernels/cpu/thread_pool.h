#ifndef MOEGATE_KERNELS_CPU_THREAD_POOL_H_
#define MOEGATE_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace moegate {

// A work-stealing pool that runs the iterations ("tiles") of a parallel loop.
// Thread-safe.
//
// The calling thread starts with all the tiles, and an idle thread steals the
// later half of another's. Each thread therefore works through consecutive
// tiles, and a loop never waits for a thread that has not woken yet. A thread
// with no work spins for a short while, and then sleeps.
class ThreadPool {
 public:
  // `threads` includes the calling thread, so 1 starts no workers.
  explicit ThreadPool(int threads, std::chrono::microseconds spin_time =
                                       std::chrono::microseconds(40));
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls `body` on every tile in [0, count), and returns when all are done.
  // `cost` estimates the whole loop's work, as the bytes that could be read
  // from memory in the same time. The loop runs on the calling thread alone if
  // it is too cheap to share, or if another loop is using the pool.
  void ParallelFor(int64_t count, int64_t cost,
                   absl::FunctionRef<void(int64_t)> body);

  // Runs `member(data)` on every thread of another library's pool, the caller
  // included, and waits for them. This is the signature of OpenMP's
  // GOMP_parallel, for which the last two arguments are 0.
  using RunTeam = void (*)(void (*member)(void*), void* data, unsigned,
                           unsigned);

  // Has the loops that this thread starts use that pool in place of the
  // workers, until the next call on any thread. Its idle threads would
  // otherwise spin on the workers' cores. Null goes back to the workers.
  void UseTeamOnThisThread(RunTeam run_team);

 private:
  struct Team {
    std::thread::id caller;
    RunTeam run = nullptr;
  };
  struct Range {
    uint32_t begin = 0;
    uint32_t end = 0;
  };
  // The tiles that one thread has yet to start.
  struct alignas(64) TileQueue {
    std::atomic<Range> range;
  };

  // Runs the current loop on the calling thread's team, if it has one.
  bool RunOnTeam();
  void WorkerLoop(int self);
  // Runs tiles until none can be claimed. Returns whether there were any.
  bool RunTiles(int self);
  // Moves half of another thread's tiles to this one. Returns false if no
  // thread has any.
  bool Steal(int self);

  const std::chrono::microseconds spin_time_;
  const int threads_;
  // The caller's, the workers' and then those of a team's further members,
  // since a worker that is still spinning may join a team's loop.
  std::vector<TileQueue> queues_;
  // A thread may read this only after claiming a tile. ParallelFor cannot
  // return before that tile is finished, so the pointer is still valid.
  const absl::FunctionRef<void(int64_t)>* body_ = nullptr;
  alignas(64) std::atomic<int32_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> loops_started_ = 0;
  std::atomic<bool> in_use_ = false;
  std::atomic<bool> stopping_ = false;
  absl::Mutex team_mutex_;
  Team team_ ABSL_GUARDED_BY(team_mutex_);
  std::vector<std::jthread> workers_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_THREAD_POOL_H_

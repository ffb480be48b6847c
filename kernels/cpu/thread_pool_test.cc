#include "kernels/cpu/thread_pool.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace moegate {
namespace {

// A cost at which a loop is always shared between threads.
constexpr int64_t kWorthSharing = 1 << 30;

TEST(ThreadPoolTest, RunsEveryTileOnceWithCallersCompeting) {
  ThreadPool pool(5);
  const auto call = [&] {
    for (int loop = 0; loop < 3000; ++loop) {
      std::vector<int> runs(loop % 67);
      pool.ParallelFor(std::ssize(runs), kWorthSharing, [&](int64_t tile) {
        if (tile == loop % 200) std::this_thread::yield();
        ++runs[tile];
      });
      ASSERT_THAT(runs, testing::Each(1));
    }
  };
  const std::jthread other(call);
  call();
}

TEST(ThreadPoolTest, ATeamOfAnySizeRunsEveryTileOnce) {
  const ThreadPool::RunTeam five_threads = [](void (*member)(void*), void* data,
                                              unsigned, unsigned) {
    std::vector<std::jthread> others(4);
    for (std::jthread& other : others) other = std::jthread(member, data);
    member(data);
  };
  for (const int threads : {2, 8}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 300; ++loop) {
      // Workers that are still spinning after one loop meet the team in the
      // next.
      pool.UseTeamOnThisThread(loop % 2 == 0 ? five_threads : nullptr);
      std::vector<int> runs(loop);
      pool.ParallelFor(loop, kWorthSharing,
                       [&](int64_t tile) { ++runs[tile]; });
      ASSERT_THAT(runs, testing::Each(1));
    }
  }
}

TEST(ThreadPoolTest, ParkedThreadsAllWake) {
  ThreadPool pool(4);
  for (int loop = 0; loop < 50; ++loop) {
    std::this_thread::sleep_for(std::chrono::microseconds(loop * 10));
    std::atomic<int> arrived = 0;
    // It ends only if four threads each hold a tile at once.
    pool.ParallelFor(4, kWorthSharing, [&](int64_t) {
      for (++arrived; arrived < 4;) std::this_thread::yield();
    });
    EXPECT_EQ(arrived, 4);
  }
}

}  // namespace
}  // namespace moegate

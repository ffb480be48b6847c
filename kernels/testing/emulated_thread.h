#ifndef MOEGATE_KERNELS_TESTING_EMULATED_THREAD_H_
#define MOEGATE_KERNELS_TESTING_EMULATED_THREAD_H_

// One CUDA thread of an emulated kernel, with the interface of CudaThread
// (cuda/device/instructions.h). It is a fiber, which stops at each instruction
// that involves other threads. EmulatedBlock then carries the instruction out.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <source_location>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cuda/device/values.h"
#include "kernels/testing/access_rules.h"

namespace moegate {

// A cp.async that has been issued and has not landed.
struct PendingCopy {
  Chunk* to;
  Chunk value;
  // How many groups the thread had committed before it.
  int group;
};

// What the threads of a block share.
struct BlockState {
  struct Barrier {
    void Arrive();

    int arrivals = 0;
    int missing = 0;
    int phase = 0;
  };
  // An arrival that happens once some copies have landed.
  struct LateArrival {
    std::deque<PendingCopy> copies;
    Barrier* barrier;
  };

  int block = 0;
  int blocks = 0;
  std::span<std::byte> shared;
  AccessRules* rules = nullptr;
  std::map<const uint64_t*, Barrier> barriers;
  std::deque<LateArrival> late_arrivals;
  // The first rule that a thread broke.
  absl::Status failure;
};

class EmulatedThread {
 public:
  using Site = std::source_location;

  // Why the fiber has stopped.
  enum class Stop : uint8_t {
    // It has not started, or the block's barrier has just opened.
    kReady,
    kShuffle,
    kLoadMatrices,
    kMma,
    kFinishWgmma,
    kPhase,
    kSyncBlock,
    kEnded,
  };

  // `suspend` switches to the scheduler, and returns when the fiber is resumed.
  EmulatedThread(BlockState& block, int thread,
                 absl::FunctionRef<void()> suspend)
      : block_(block), thread_(thread), suspend_(suspend) {}

  uint32_t thread() const { return thread_; }
  int block() const { return block_.block; }
  int blocks() const { return block_.blocks; }

  void AllowNextKernel() {}
  void WaitForPreviousKernel() { previous_kernel_ended_ = true; }
  void SyncBlock(Site site = Site::current()) {
    StopAt(Stop::kSyncBlock, site);
  }

  template <typename T>
  T Load(const T* from) {
    CheckLoad(from, sizeof(T), alignof(T));
    T value;
    std::memcpy(&value, from, sizeof(T));
    return value;
  }
  template <typename T>
  void StoreIf(bool wanted, const T& value, T* to) {
    if (!wanted) return;
    CheckStore(to, sizeof(T), alignof(T));
    std::memcpy(to, &value, sizeof(T));
  }

  void CopyAsync(bool inside, const std::byte* from, Chunk* to);
  void CommitCopies() { ++committed_groups_; }
  template <int kPending>
  void WaitForCopies() {
    // CuTe's wait for no pending groups also covers uncommitted copies.
    if (kPending == 0) CommitCopies();
    LandCopies(committed_groups_ - kPending);
  }

  static uint32_t MultiplyPairs(uint32_t a, uint32_t b);

  float FromNeighborLane(float value, Site site = Site::current());
  Chunk LoadMatrices(const Chunk* row, Site site = Site::current());
  void Mma(const Chunk& a, uint32_t b0, uint32_t b1, Sums& sums,
           Site site = Site::current());

  template <int kRegisters>
  void ShrinkRegisters() {}
  template <int kRegisters>
  void GrowRegisters() {}

  void InitBarrier(uint64_t* barrier, int arrivals);
  void Arrive(uint64_t* barrier) { FindBarrier(barrier).Arrive(); }
  void ArriveAfterCopies(uint64_t* barrier);
  void WaitForPhase(uint64_t* barrier, int parity, Site site = Site::current());

  template <typename Weights, typename AllSums>
  void BeginWgmma(Weights& /*weights*/, AllSums& /*sums*/) {
    in_wgmma_batch_ = true;
  }
  // The instruction runs as late as it can, in FinishWgmma.
  template <int kFragments>
  void Wgmma(const Chunk& a, const Chunk* b, bool accumulate,
             Sums (&sums)[kFragments]) {
    QueueWgmma({a, b, kFragments, accumulate, sums});
  }
  template <typename AllSums>
  void FinishWgmma(AllSums& /*sums*/, Site site = Site::current()) {
    StopAt(Stop::kFinishWgmma, site);
    in_wgmma_batch_ = false;
  }

  // Called when the kernel's code returns.
  void End();

 private:
  friend class EmulatedBlock;

  struct PendingWgmma {
    Chunk a;
    const Chunk* b;
    int fragments;
    bool accumulate;
    Sums* sums;
  };

  void StopAt(Stop stop, Site site) {
    stop_ = stop;
    line_ = site.line();
    suspend_();
  }
  // Unless `ok`, this records the failure and never returns.
  void Require(bool ok, std::string_view problem);
  bool InShared(const void* start, int64_t bytes) const;
  void CheckAligned(const void* address, int64_t alignment);
  void CheckLoad(const void* from, int64_t bytes, int64_t alignment);
  void CheckStore(const void* to, int64_t bytes, int64_t alignment);
  // Lands the copies of the groups before `end_group`.
  void LandCopies(int end_group);
  BlockState::Barrier& FindBarrier(const uint64_t* barrier);
  void QueueWgmma(const PendingWgmma& wgmma);

  BlockState& block_;
  const int thread_;
  const absl::FunctionRef<void()> suspend_;

  Stop stop_ = Stop::kReady;
  uint32_t line_ = 0;
  // The operands of the instruction at which it has stopped. `a_` also receives
  // the result of a shuffle or of an ldmatrix.
  Chunk a_ = {};
  Chunk b_ = {};
  Sums* sums_ = nullptr;
  const BlockState::Barrier* barrier_ = nullptr;
  int parity_ = 0;

  bool previous_kernel_ended_ = false;
  std::deque<PendingCopy> copies_;
  int committed_groups_ = 0;
  bool in_wgmma_batch_ = false;
  std::vector<PendingWgmma> wgmmas_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_EMULATED_THREAD_H_

#include "kernels/testing/emulated_block.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/testing/warp_instructions.h"

namespace moegate {
namespace {

using Stop = EmulatedThread::Stop;

// The odd size keeps the stacks from competing for the same cache sets.
constexpr size_t kStackBytes = (64 << 10) + 320;
constexpr size_t kSharedAlignment = 1024;

// A stack allocator, in Boost's sense, that lends one existing stack.
struct LentStack {
  boost::context::stack_context allocate() const {
    boost::context::stack_context context;
    context.size = kStackBytes;
    context.sp = bottom + kStackBytes;
    return context;
  }
  void deallocate(boost::context::stack_context& /*context*/) const {}

  std::byte* bottom;
};

}  // namespace

struct EmulatedBlock::Fiber {
  Fiber(BlockState& block, int index) : thread(block, index, *this) {}

  // Switches to the scheduler.
  void operator()() const { scheduler = std::move(scheduler).resume(); }

  EmulatedThread thread;
  mutable boost::context::fiber scheduler;
  // Destroying this unwinds a fiber that has not ended.
  boost::context::fiber self;
};

EmulatedBlock::EmulatedBlock(uint64_t seed) : random_(seed), lane_order_(32) {
  std::iota(lane_order_.begin(), lane_order_.end(), 0);
}

EmulatedBlock::~EmulatedBlock() = default;

absl::Status EmulatedBlock::Run(const EmulatedKernel& kernel,
                                const GroupedProduct& product,
                                AccessRules& rules, int block, int blocks) {
  shared_memory_.resize(kernel.shared_bytes + kSharedAlignment);
  std::memset(shared_memory_.data(), 0xff, shared_memory_.size());
  void* shared = shared_memory_.data();
  size_t space = shared_memory_.size();
  std::align(kSharedAlignment, kernel.shared_bytes, shared, space);
  state_ = {block, blocks,
            std::span(static_cast<std::byte*>(shared), kernel.shared_bytes),
            &rules};
  while (std::ssize(stacks_) < kernel.threads)
    stacks_.push_back(std::make_unique_for_overwrite<std::byte[]>(kStackBytes));
  for (int index = 0; index < kernel.threads; ++index) {
    Fiber* fiber =
        fibers_.emplace_back(std::make_unique<Fiber>(state_, index)).get();
    fiber->self = {std::allocator_arg, LentStack{stacks_[index].get()},
                   [&, fiber](boost::context::fiber&& scheduler) {
                     fiber->scheduler = std::move(scheduler);
                     kernel.run(fiber->thread, product, state_.shared.data());
                     fiber->thread.End();
                     return std::move(fiber->scheduler);
                   }};
  }
  Schedule();
  fibers_.clear();
  return state_.failure;
}

void EmulatedBlock::Schedule() {
  std::vector<size_t> warps(fibers_.size() / 32);
  std::iota(warps.begin(), warps.end(), 0);
  bool moved = true;
  while (state_.failure.ok() && (moved || Unblock())) {
    std::ranges::shuffle(warps, random_);
    std::ranges::shuffle(lane_order_, random_);
    moved = false;
    for (const size_t warp : warps) moved |= Advance(WarpAt(warp));
  }
}

bool EmulatedBlock::Advance(Warp warp) {
  const EmulatedThread& first = warp.front()->thread;
  for (bool moved = false;; moved = true) {
    if (!state_.failure.ok() || first.stop_ == Stop::kSyncBlock ||
        first.stop_ == Stop::kEnded ||
        (first.stop_ == Stop::kPhase && first.barrier_->phase == first.parity_))
      return moved;
    // The other warps get a turn while a wgmma is in flight.
    if (first.stop_ == Stop::kFinishWgmma && moved) return true;
    Execute(warp);
    Resume(warp);
  }
}

void EmulatedBlock::Resume(Warp warp) {
  for (const int lane : lane_order_) {
    warp[lane]->self = std::move(warp[lane]->self).resume();
    if (!state_.failure.ok()) return;
  }
  if (StoppedTogether(warp)) return;
  state_.failure = absl::InternalError(
      absl::StrCat("the lanes of a warp in block ", state_.block,
                   " stopped at different instructions"));
}

void EmulatedBlock::Execute(Warp warp) const {
  const auto each = [warp](const auto& get) {
    PerLane<std::decay_t<decltype(std::invoke(get, warp[0]->thread))>> values;
    for (int lane = 0; lane < 32; ++lane)
      values[lane] = std::invoke(get, warp[lane]->thread);
    return values;
  };
  const EmulatedThread& first = warp.front()->thread;
  if (first.stop_ == Stop::kShuffle) {
    for (int lane = 0; lane < 32; lane += 2)
      std::swap(warp[lane]->thread.a_, warp[lane + 1]->thread.a_);
  } else if (first.stop_ == Stop::kLoadMatrices) {
    for (int lane = 0;
         const Chunk& result : EmulateLoadMatrices(each(&EmulatedThread::a_)))
      warp[lane++]->thread.a_ = result;
  } else if (first.stop_ == Stop::kMma) {
    EmulateMma(each(&EmulatedThread::a_), each(&EmulatedThread::b_),
               each(&EmulatedThread::sums_));
  } else if (first.stop_ == Stop::kFinishWgmma) {
    for (size_t i = 0; const auto& wgmma : first.wgmmas_) {
      EmulateWgmma(
          each([i](const EmulatedThread& lane) { return lane.wgmmas_[i].a; }),
          state_.shared.data(),
          reinterpret_cast<const std::byte*>(wgmma.b) - state_.shared.data(),
          wgmma.fragments, wgmma.accumulate,
          each([i](const EmulatedThread& lane) {
            return lane.wgmmas_[i].sums;
          }));
      ++i;
    }
    for (const auto& fiber : warp) fiber->thread.wgmmas_.clear();
  }
}

bool EmulatedBlock::Unblock() {
  if (!state_.late_arrivals.empty()) {
    // They land in order, until one of them completes a phase.
    for (bool completed = false; !completed && !state_.late_arrivals.empty();
         state_.late_arrivals.pop_front()) {
      const auto& [copies, barrier] = state_.late_arrivals.front();
      for (const PendingCopy& copy : copies) *copy.to = copy.value;
      const int phase = barrier->phase;
      barrier->Arrive();
      completed = barrier->phase != phase;
    }
    return true;
  }
  const Stop stop = fibers_.front()->thread.stop_;
  if (!StoppedTogether(fibers_) || stop == Stop::kPhase) {
    state_.failure = absl::InternalError(
        absl::StrCat("block ", state_.block,
                     " hangs at a barrier that not all its threads reach"));
    return false;
  }
  if (stop == Stop::kEnded) return false;
  for (const auto& fiber : fibers_) fiber->thread.stop_ = Stop::kReady;
  return true;
}

bool EmulatedBlock::StoppedTogether(Warp threads) const {
  const EmulatedThread& first = threads.front()->thread;
  return std::ranges::all_of(threads, [&](const auto& fiber) {
    return fiber->thread.stop_ == first.stop_ &&
           fiber->thread.line_ == first.line_;
  });
}

EmulatedBlock::Warp EmulatedBlock::WarpAt(size_t index) const {
  return Warp(fibers_).subspan(32 * index, 32);
}

}  // namespace moegate

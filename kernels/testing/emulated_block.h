#ifndef MOEGATE_KERNELS_TESTING_EMULATED_BLOCK_H_
#define MOEGATE_KERNELS_TESTING_EMULATED_BLOCK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cuda/commands.h"
#include "kernels/testing/access_rules.h"
#include "kernels/testing/emulated_thread.h"

namespace moegate {

// One instance of a fused kernel's template, compiled for the CPU.
struct EmulatedKernel {
  // `Kernel` is MmaKernel<Config> or WgmmaKernel<Config>.
  template <typename Config, typename Kernel>
  static constexpr EmulatedKernel Of() {
    using Shared = typename Kernel::Shared;
    return {Config::kThreads, sizeof(Shared), Config::kWgmma,
            [](EmulatedThread& thread, const GroupedProduct& product,
               std::byte* shared) {
              Kernel::Run(thread, product, *reinterpret_cast<Shared*>(shared));
            }};
  }

  int threads;
  int64_t shared_bytes;
  // Whether it has a block for each SM, instead of one for each tile.
  bool persistent;
  void (*run)(EmulatedThread&, const GroupedProduct&, std::byte* shared);
};

// Runs thread blocks on the CPU, with a fiber for each CUDA thread. The
// schedule is as hostile as CUDA allows, so that a race gives a wrong answer:
//
// - Shared memory starts as NaN.
// - Warps and lanes start in a random order, and each warp runs alone for as
//   long as it can. In lockstep, warps would hide each other's races.
// - Asynchronous copies and wgmma take effect as late as possible.
class EmulatedBlock {
 public:
  explicit EmulatedBlock(uint64_t seed);
  ~EmulatedBlock();

  // Fails with INTERNAL if a thread breaks `rules`, if the threads of a warp or
  // a block do not all reach an instruction that needs them, or on a deadlock.
  absl::Status Run(const EmulatedKernel& kernel, const GroupedProduct& product,
                   AccessRules& rules, int block, int blocks);

 private:
  struct Fiber;
  using Warp = std::span<const std::unique_ptr<Fiber>>;

  void Schedule();
  // Runs the warp until it must wait for another. Returns false if it could not
  // move at all.
  bool Advance(Warp warp);
  // Runs each lane to its next stop.
  void Resume(Warp warp);
  // Carries out the instruction at which the warp has stopped.
  void Execute(Warp warp) const;
  // Called when no warp can move. Lands some copies, or opens the block's
  // barrier. Returns false if the block has ended.
  bool Unblock();
  bool StoppedTogether(Warp threads) const;
  Warp WarpAt(size_t index) const;

  std::mt19937_64 random_;
  std::vector<int> lane_order_;
  std::vector<std::byte> shared_memory_;
  // The fibers' stacks, which are kept from block to block.
  std::vector<std::unique_ptr<std::byte[]>> stacks_;
  BlockState state_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_EMULATED_BLOCK_H_

#include "kernels/testing/emulated_gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/synchronization/mutex.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/cuda/device/steps.h"
#include "kernels/testing/access_rules.h"

namespace moegate {
namespace {

// So few that a persistent kernel's blocks each get several tiles.
constexpr int kMultiprocessors = 3;
// This is a multiple of any page size.
constexpr int64_t kGuardBytes = 1 << 20;
// The rest of an allocation is left alone, so that it takes no real memory.
constexpr int64_t kPoisonedBytes = 256 << 10;

// The live allocations of one kind of memory: device or pinned. Thread-safe.
class Allocations {
 public:
  Gpu::Memory Allocate(int64_t bytes) {
    // An allocation ends as near the guard as CUDA's alignment allows.
    const int64_t aligned = RoundUp(bytes, 256);
    const int64_t usable = RoundUp(aligned, kGuardBytes);
    void* const mapping =
        mmap(nullptr, usable + kGuardBytes, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    PCHECK(mapping != MAP_FAILED &&
           mprotect(mapping, usable, PROT_READ | PROT_WRITE) == 0);
    std::byte* const start =
        static_cast<std::byte*>(mapping) + usable - aligned;
    const int64_t poisoned = std::min(bytes, kPoisonedBytes);
    std::memset(start, 0xff, poisoned);
    std::memset(start + bytes - poisoned, 0xff, poisoned);
    const absl::MutexLock lock(mutex_);
    ranges_.Add(start, bytes);
    total_ += bytes;
    return {start, [=, this](const std::byte* memory) {
              const absl::MutexLock release_lock(mutex_);
              ranges_.Remove(memory);
              total_ -= bytes;
              munmap(mapping, usable + kGuardBytes);
            }};
  }

  // Takes the arguments of AddressRanges::Contains.
  template <typename... Range>
  absl::Status Check(const Range&... range) const {
    const absl::MutexLock lock(mutex_);
    return ranges_.Contains(range...)
               ? absl::OkStatus()
               : absl::InternalError("a command reaches outside its memory");
  }

  int64_t total() const {
    const absl::MutexLock lock(mutex_);
    return total_;
  }

 private:
  mutable absl::Mutex mutex_;
  AddressRanges ranges_ ABSL_GUARDED_BY(mutex_);
  int64_t total_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A step's threads never interact, so they need no fibers.
struct StepThread {
  void AllowNextKernel() {}
  void WaitForPreviousKernel() {}
};

class EmulatedStream final : public GpuStream {
 public:
  EmulatedStream(const EmulatorOptions& options, const Allocations& device,
                 const Allocations& pinned)
      : options_(options),
        device_(device),
        pinned_(pinned),
        random_(options.seed),
        block_(options.seed) {}

  void Enqueue(std::span<const Command> commands) override {
    queue_.insert(queue_.end(), commands.begin(), commands.end());
    busy_polls_ = 2;
  }
  void EnqueueRecurring(std::span<const Command> commands) override {
    Enqueue(commands);
  }

  bool Idle() override { return --busy_polls_ < 0; }

  absl::Status Finish() override {
    for (const Command& command : std::exchange(queue_, {})) {
      if (options_.before_command)
        RETURN_IF_ERROR(options_.before_command(command));
      RETURN_IF_ERROR(
          std::visit([this](const auto& each) { return Run(each); }, command));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> TimedSeconds() override {
    return std::chrono::duration<double>(stop_ - start_).count();
  }

 private:
  absl::Status Run(const Upload& copy) {
    RETURN_IF_ERROR(pinned_.Check(copy.host, copy.bytes));
    RETURN_IF_ERROR(device_.Check(copy.device, copy.bytes));
    std::memcpy(copy.device, copy.host, copy.bytes);
    return absl::OkStatus();
  }

  absl::Status Run(const Download& copy) {
    RETURN_IF_ERROR(pinned_.Check(copy.host, copy.bytes));
    RETURN_IF_ERROR(device_.Check(copy.device, copy.bytes));
    std::memcpy(copy.host, copy.device, copy.bytes);
    return absl::OkStatus();
  }

  absl::Status Run(const Zero& zero) {
    RETURN_IF_ERROR(device_.Check(zero.device, zero.bytes));
    std::memset(zero.device, 0, zero.bytes);
    return absl::OkStatus();
  }

  absl::Status Run(StartTimer /*start*/) {
    start_ = std::chrono::steady_clock::now();
    return absl::OkStatus();
  }

  absl::Status Run(StopTimer /*stop*/) {
    stop_ = std::chrono::steady_clock::now();
    return absl::OkStatus();
  }

  absl::Status Run(const GroupedProduct& product) {
    const std::optional<EmulatedKernel> kernel = options_.find_kernel(product);
    if (!kernel ||
        (kernel->persistent && options_.features.compute_capability != 90))
      return absl::InternalError("the GPU has no such kernel");
    RETURN_IF_ERROR(
        device_.Check(product.tiles, product.tile_count * sizeof(Tile)));
    AccessRules rules(product);
    for (const AddressRanges* ranges :
         {&rules.weights(), &rules.biases(), &rules.inputs(), &rules.outputs()})
      RETURN_IF_ERROR(device_.Check(*ranges));
    std::vector<int> blocks(kernel->persistent
                                ? std::min(product.tile_count, kMultiprocessors)
                                : product.tile_count);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random_);
    for (const int block : blocks) {
      RETURN_IF_ERROR(block_.Run(*kernel, product, rules, block,
                                 static_cast<int>(blocks.size())));
    }
    return absl::OkStatus();
  }

  absl::Status Run(const Gemm& gemm) {
    if (!options_.features.has_cublas)
      return absl::InternalError("cuBLAS is not loaded");
    CHECK(gemm.m > 0 && gemm.n > 0 && gemm.k > 0 && gemm.ldb >= gemm.k);
    const int64_t size = ByteSize(gemm.dtype);
    RETURN_IF_ERROR(device_.Check(gemm.a, gemm.k * gemm.m * size));
    RETURN_IF_ERROR(
        device_.Check(gemm.b, ((gemm.n - 1) * gemm.ldb + gemm.k) * size));
    RETURN_IF_ERROR(device_.Check(gemm.c, gemm.n * gemm.m * 4));
    for (int64_t j = 0; j < gemm.n; ++j) {
      for (int64_t i = 0; i < gemm.m; ++i) {
        float sum = 0;
        for (int64_t l = 0; l < gemm.k; ++l) {
          sum += LoadValue(gemm.dtype, gemm.a, l + i * gemm.k) *
                 LoadValue(gemm.dtype, gemm.b, l + j * gemm.ldb);
        }
        gemm.c[i + j * gemm.m] = sum;
      }
    }
    return absl::OkStatus();
  }

  static absl::Status Run(const Step& step) {
    std::visit(
        [](const auto& arguments) {
          CHECK(arguments.rows > 0 && arguments.columns > 0);
          StepThread thread;
          for (int64_t row = 0; row < arguments.rows; ++row) {
            for (int64_t column = 0; column < arguments.columns; ++column)
              RunStep(thread, arguments, row, column);
          }
        },
        step);
    return absl::OkStatus();
  }

  const EmulatorOptions& options_;
  const Allocations& device_;
  const Allocations& pinned_;
  std::mt19937_64 random_;
  EmulatedBlock block_;
  std::vector<Command> queue_;
  // Idle returns false this many more times.
  int busy_polls_ = 0;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point stop_;
};

class EmulatedGpu final : public Gpu {
 public:
  explicit EmulatedGpu(EmulatorOptions options)
      : options_(std::move(options)) {}

  std::string description() const override { return "an emulated GPU"; }
  GpuFeatures features() const override { return options_.features; }
  absl::StatusOr<int64_t> FreeBytes() override {
    return options_.memory_bytes - device_.total();
  }
  std::optional<double> Utilization() override { return std::nullopt; }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    if (device_.total() + bytes > options_.memory_bytes)
      return absl::ResourceExhaustedError("the emulated GPU is out of memory");
    return device_.Allocate(bytes);
  }
  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    return pinned_.Allocate(bytes);
  }

  absl::StatusOr<std::unique_ptr<GpuStream>> CreateStream(
      bool /*urgent*/) override {
    return std::make_unique<EmulatedStream>(options_, device_, pinned_);
  }

 private:
  const EmulatorOptions options_;
  Allocations device_;
  Allocations pinned_;
};

}  // namespace

std::unique_ptr<Gpu> CreateEmulatedGpu(EmulatorOptions options) {
  return std::make_unique<EmulatedGpu>(std::move(options));
}

}  // namespace moegate

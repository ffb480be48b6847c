#include "benchmarks/cpu_floors.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <utility>

#include "absl/log/check.h"
#include "base/host.h"
#include "benchmarks/timing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/cpu_floors.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moegate::HWY_NAMESPACE {
namespace {

// Reads `bytes` as `streams` runs side by side, prefetching `ahead` in each
// unless that is zero.
void ReadRuns(const std::byte* start, int64_t bytes, int64_t streams,
              int64_t ahead) {
  const int64_t run = bytes / streams / 256 * 256;
  Floats seen = hn::Zero(kFloats);
  for (int64_t offset = 0; offset < run; offset += 256) {
    for (const std::byte* at = start + offset; at < start + streams * run;
         at += run) {
      HWY_UNROLL(4)
      for (int64_t line = 0; line < 256; line += 64) {
        if (ahead > 0) __builtin_prefetch(at + line + ahead, 0, 2);
        seen = hn::Or(seen, LoadFloats<float>(at + line));
      }
    }
  }
  hwy::PreventElision(hn::ReduceMax(kFloats, seen));
}

// Returns the operations done.
template <bool kPairs>
double MultiplyAdd(int64_t steps) {
  // Enough independent sums to hide the latency, in the registers that there
  // are.
  constexpr size_t kSums = kLanes == 16 ? 24 : 12;
  const hn::Repartition<hwy::bfloat16_t, FloatTag> pairs;
  const Floats factor = hn::Mul(hn::Iota(kFloats, steps % 7), Splat(0x1p-10F));
  Floats sums[kSums];
  HWY_UNROLL(24)
  for (size_t i = 0; i < kSums; ++i) sums[i] = Splat(static_cast<float>(i));
  for (int64_t step = 0; step < steps; ++step) {
    HWY_UNROLL(24)
    for (Floats& sum : sums) {
      Floats unused = hn::Zero(kFloats);
      sum = kPairs ? hn::ReorderWidenMulAccumulate(
                         kFloats, hn::BitCast(pairs, factor),
                         hn::BitCast(pairs, factor), sum, unused)
                   : hn::MulAdd(factor, factor, sum);
    }
  }
  Floats total = hn::Zero(kFloats);
  HWY_UNROLL(24)
  for (const Floats sum : sums) total = hn::Add(total, sum);
  hwy::PreventElision(hn::ReduceSum(kFloats, total));
  return static_cast<double>(steps * kSums * kLanes) * (kPairs ? 4 : 2);
}

double Operate(DType operand, int64_t steps) {
  return operand == DType::kBf16 ? MultiplyAdd<true>(steps)
                                 : MultiplyAdd<false>(steps);
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {
namespace {

HWY_EXPORT(ReadRuns);
HWY_EXPORT(Operate);

constexpr int64_t kMemoryBytes = int64_t{1} << 30;
constexpr int64_t kProbeBytes = 128 << 20;
constexpr int64_t kTileBytes = 1 << 20;

}  // namespace

CpuFloors::CpuFloors()
    : pool_(AvailableCores()),
      memory_(OrDie(MapPages(kMemoryBytes + kTileBytes))) {
  std::memset(memory_.get(), 1, kMemoryBytes);
}

double CpuFloors::ReadRate() {
  struct Way {
    int64_t streams;
    int64_t ahead;
  };
  const auto rate = [this](Way way, int64_t bytes) {
    const int64_t first = std::exchange(next_, (next_ + bytes) % kMemoryBytes);
    return static_cast<double>(bytes) / Seconds([&] {
             pool_.ParallelFor(bytes / kTileBytes, bytes, [&](int64_t tile) {
               HWY_DYNAMIC_DISPATCH(ReadRuns)(
                   memory_.get() + (first + tile * kTileBytes) % kMemoryBytes,
                   kTileBytes, way.streams, way.ahead);
             });
           });
  };
  // The winner is timed again, since the best of many short trials is partly
  // luck.
  std::map<double, Way> trials;
  for (const int64_t streams : {1, 2, 4, 8}) {
    for (const int64_t ahead : {0, 4096})
      trials[rate({streams, ahead}, kProbeBytes)] = {streams, ahead};
  }
  return rate(trials.rbegin()->second, kMemoryBytes);
}

double CpuFloors::PeakRate(DType operand) {
  std::atomic<double> operations = 0;
  const double seconds = Seconds([&] {
    pool_.ParallelFor(
        int64_t{200} * pool_.threads(), kProbeBytes, [&](int64_t /*tile*/) {
          operations += HWY_DYNAMIC_DISPATCH(Operate)(operand, 10'000);
        });
  });
  return operations / seconds;
}

}  // namespace moegate
#endif  // HWY_ONCE

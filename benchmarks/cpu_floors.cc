#include "benchmarks/cpu_floors.h"

#include <algorithm>
#include <cstring>
#include <utility>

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

// Reads `bytes` as `streams` interleaved sequential streams. Each prefetches
// `prefetch_bytes` ahead, unless that is zero.
void ReadStreams(const std::byte* start, int64_t bytes, int64_t streams,
                 int64_t prefetch_bytes) {
  const int64_t stream_bytes = bytes / streams / 256 * 256;
  Floats seen = hn::Zero(kFloats);
  for (int64_t offset = 0; offset < stream_bytes; offset += 256) {
    for (const std::byte* at = start + offset;
         at < start + streams * stream_bytes; at += stream_bytes) {
      HWY_UNROLL(4)
      for (int64_t line = 0; line < 256; line += 64) {
        if (prefetch_bytes > 0)
          __builtin_prefetch(at + line + prefetch_bytes, 0, 2);
        seen = hn::Or(seen, LoadFloats<float>(at + line));
      }
    }
  }
  hwy::PreventElision(hn::ReduceMax(kFloats, seen));
}

// Runs `steps` rounds of multiply-adds, and returns the number of
// floating-point operations.
template <bool kBf16>
double MultiplyAdd(int64_t steps) {
  // Enough independent sums to hide the instruction's latency, and few enough
  // to stay in registers.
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
      sum = kBf16 ? hn::ReorderWidenMulAccumulate(
                        kFloats, hn::BitCast(pairs, factor),
                        hn::BitCast(pairs, factor), sum, unused)
                  : hn::MulAdd(factor, factor, sum);
    }
  }
  Floats total = hn::Zero(kFloats);
  HWY_UNROLL(24)
  for (const Floats sum : sums) total = hn::Add(total, sum);
  hwy::PreventElision(hn::ReduceSum(kFloats, total));
  return static_cast<double>(steps * kSums * kLanes) * (kBf16 ? 4 : 2);
}

// The same for bytes. Without an instruction that adds products to 32 bits, it
// counts only the one that multiplies.
double MultiplyAddBytes(int64_t steps) {
  constexpr size_t kSums = kLanes == 16 ? 24 : 12;
  const hn::RebindToSigned<FloatTag> ints;
  const hn::Repartition<uint8_t, FloatTag> codes;
  const auto factor = hn::Iota(hn::Repartition<int8_t, FloatTag>(), steps % 7);
  hn::Vec<decltype(ints)> sums[kSums];
  HWY_UNROLL(24)
  for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Set(ints, i);
  // GCC copies and spills the sums at the end of each pass through this loop,
  // which halves the rate unless a pass is long.
  HWY_UNROLL(16)
  for (int64_t step = 0; step < steps; ++step) {
    HWY_UNROLL(24)
    for (auto& sum : sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
      sum = hn::SumOfMulQuadAccumulate(ints, hn::BitCast(codes, factor), factor,
                                       sum);
#else
      sum = hn::BitCast(
          ints, hn::SatWidenMulPairwiseAdd(hn::Repartition<int16_t, FloatTag>(),
                                           hn::BitCast(codes, sum), factor));
#endif
    }
  }
  auto total = hn::Zero(ints);
  HWY_UNROLL(24)
  for (const auto sum : sums) total = hn::Add(total, sum);
  hwy::PreventElision(hn::ReduceSum(ints, total));
  return static_cast<double>(steps * kSums * kLanes) * 8;
}

double RunMultiplyAdds(std::optional<DType> operand, int64_t steps) {
  if (!operand) return MultiplyAddBytes(steps);
  return operand == DType::kBf16 ? MultiplyAdd<true>(steps)
                                 : MultiplyAdd<false>(steps);
}

}  // namespace
}  // namespace moegate::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moegate {
namespace {

HWY_EXPORT(ReadStreams);
HWY_EXPORT(RunMultiplyAdds);

// Probes read successive parts of a buffer that is far larger than any cache.
constexpr int64_t kMemoryBytes = int64_t{1} << 30;
// One probe takes about a millisecond, so that some are not interrupted.
constexpr int64_t kProbeBytesPerThread = 32 << 20;
constexpr int64_t kTileBytes = 1 << 20;

}  // namespace

CpuFloors::CpuFloors()
    : pool_(AvailableCores()),
      memory_(OrDie(MapPages(kMemoryBytes + kTileBytes))) {
  std::memset(memory_.get(), 1, kMemoryBytes);
}

double CpuFloors::ProbeReadRate(int64_t streams, int64_t prefetch_bytes) {
  const int64_t bytes =
      std::min(kProbeBytesPerThread * pool_.threads(), kMemoryBytes);
  const int64_t first =
      std::exchange(next_offset_, (next_offset_ + bytes) % kMemoryBytes);
  const double seconds = Seconds([&] {
    pool_.ParallelFor(bytes / kTileBytes, bytes, [&](int64_t tile) {
      HWY_DYNAMIC_DISPATCH(ReadStreams)(
          memory_.get() + (first + tile * kTileBytes) % kMemoryBytes,
          kTileBytes, streams, prefetch_bytes);
    });
  });
  return static_cast<double>(bytes) / seconds;
}

double CpuFloors::ReadRate() {
  double best = 0;
  for (int repeat = 0; repeat < 2; ++repeat) {
    for (const int64_t streams : {1, 2, 4, 8}) {
      for (const int64_t prefetch_bytes : {0, 1 << 10, 4 << 10, 32 << 10})
        best = std::max(best, ProbeReadRate(streams, prefetch_bytes));
    }
  }
  return best;
}

double CpuFloors::PeakRate(std::optional<DType> operand) {
  constexpr int64_t kStepsPerTile = 2500;
  const int64_t tiles = int64_t{200} * pool_.threads();
  double best = 0;
  for (int repeat = 0; repeat < 8; ++repeat) {
    double operations_per_tile = 0;
    const double seconds = Seconds([&] {
      // The cost is only there to make the pool use every thread.
      pool_.ParallelFor(tiles, /*cost=*/kMemoryBytes, [&](int64_t tile) {
        const double operations =
            HWY_DYNAMIC_DISPATCH(RunMultiplyAdds)(operand, kStepsPerTile);
        if (tile == 0) operations_per_tile = operations;
      });
    });
    best = std::max(best,
                    operations_per_tile * static_cast<double>(tiles) / seconds);
  }
  return best;
}

}  // namespace moegate
#endif  // HWY_ONCE

#ifndef MOEGATE_BENCHMARKS_CPU_FLOORS_H_
#define MOEGATE_BENCHMARKS_CPU_FLOORS_H_

#include <cstdint>
#include <optional>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/dtype.h"

namespace moegate {

// Measures the CPU's memory bandwidth and arithmetic throughput, on all its
// cores and its best enabled instruction set. They give a kernel's floor: the
// least time in which it could read its weights, or do its arithmetic.
//
// Each rate is the best of many short probes. The mean of one long probe would
// not be a bound, because it includes interruptions that the median call of a
// kernel does not suffer. A machine's speed drifts, so each call measures
// again, which takes some tens of milliseconds.
class CpuFloors {
 public:
  CpuFloors();

  // Bytes a second read from memory, with the best of several access patterns.
  // The memory is on the same kind of pages as the experts' weights.
  double ReadRate();
  // Floating-point operations a second on registers alone. `operand` is f32, or
  // bf16 if the CPU has a bf16 dot product, or nothing for bytes.
  double PeakRate(std::optional<DType> operand);

 private:
  // Times one read of memory that is not in any cache.
  double ProbeReadRate(int64_t streams, int64_t prefetch_bytes);

  ThreadPool pool_;
  Pages memory_;
  int64_t next_offset_ = 0;
};

}  // namespace moegate

#endif  // MOEGATE_BENCHMARKS_CPU_FLOORS_H_

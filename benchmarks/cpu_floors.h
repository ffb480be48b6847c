#ifndef MOEGATE_BENCHMARKS_CPU_FLOORS_H_
#define MOEGATE_BENCHMARKS_CPU_FLOORS_H_

#include <cstdint>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/dtype.h"

namespace moegate {

// What this CPU can do at best, on all its cores and its best enabled
// instruction set. A machine's speed drifts, so each call measures anew, in
// some tens of milliseconds.
class CpuFloors {
 public:
  CpuFloors();

  // Bytes a second from memory, by the best of several ways to read.
  double ReadRate();
  // Floating-point operations a second on registers alone. `operand` is f32, or
  // bf16 where the CPU has that product.
  double PeakRate(DType operand);

 private:
  ThreadPool pool_;
  Pages memory_;
  int64_t next_ = 0;
};

}  // namespace moegate

#endif  // MOEGATE_BENCHMARKS_CPU_FLOORS_H_

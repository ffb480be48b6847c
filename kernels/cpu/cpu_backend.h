#ifndef MOEGATE_KERNELS_CPU_CPU_BACKEND_H_
#define MOEGATE_KERNELS_CPU_CPU_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"

namespace moegate {

// Creates a backend that uses the best instruction set of this CPU, on
// `threads`, which others may use too. A row's output is bitwise the same
// whatever the other rows of its batch and the number of threads.
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(
    const BackendLimits& limits, std::shared_ptr<ThreadPool> threads);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CPU_CPU_BACKEND_H_

#ifndef MOEGATE_KERNELS_TESTING_EMULATED_KERNELS_H_
#define MOEGATE_KERNELS_TESTING_EMULATED_KERNELS_H_

#include <optional>

#include "kernels/cuda/commands.h"
#include "kernels/testing/emulated_block.h"

namespace moegate {

// Returns the kernel that a GPU would launch for `product`, built for the CPU
// from the same source, or nullopt if there is none.
std::optional<EmulatedKernel> FindEmulatedKernel(const GroupedProduct& product);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_EMULATED_KERNELS_H_

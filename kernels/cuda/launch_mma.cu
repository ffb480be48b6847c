#include "kernels/cuda/device/enqueue.h"
#include "kernels/cuda/launch.h"

namespace moegate {

cudaError_t LaunchMma(const GroupedProduct& product,
                      const LaunchContext& context) {
  return EnqueueProduct</*kWgmma=*/false>(product, context);
}

}  // namespace moegate

// These kernels are compiled for sm_90a alone. They serve only bf16 requests,
// so they are also compiled with approximate exp and division, which halves the
// time that the tensor cores wait for an epilogue.

#include "kernels/cuda/device/enqueue.h"
#include "kernels/cuda/launch.h"

namespace moegate {

cudaError_t LaunchWgmma(const GroupedProduct& product,
                        const LaunchContext& context) {
  return EnqueueProduct</*kWgmma=*/true>(product, context);
}

}  // namespace moegate

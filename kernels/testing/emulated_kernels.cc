#include "kernels/testing/emulated_kernels.h"

#include "kernels/cuda/device/kernels.h"

namespace moegate {

std::optional<EmulatedKernel> FindEmulatedKernel(
    const GroupedProduct& product) {
  std::optional<EmulatedKernel> kernel;
  const auto take = [&]<typename Config>(Config /*config*/) {
    kernel = EmulatedKernel::Of<Config, KernelFor<Config>>();
  };
  VisitKernel</*kWgmma=*/false>(product, take);
  VisitKernel</*kWgmma=*/true>(product, take);
  return kernel;
}

}  // namespace moegate

#ifndef MOEGATE_KERNELS_CUDA_DEVICE_KERNELS_H_
#define MOEGATE_KERNELS_CUDA_DEVICE_KERNELS_H_

// Maps a product's encoding and tile shape to the kernel compiled for them.

#include <type_traits>
#include <utility>

#include "kernels/cuda/commands.h"
#include "kernels/cuda/device/mma_kernel.h"
#include "kernels/cuda/device/tile.h"
#include "kernels/cuda/device/wgmma_kernel.h"
#include "kernels/cuda/tile_shapes.h"

namespace moegate {

template <typename Config>
using KernelFor =
    typename std::conditional_t<Config::kWgmma,
                                std::type_identity<WgmmaKernel<Config>>,
                                std::type_identity<MmaKernel<Config>>>::type;

// Calls `visit` with a value of the TileConfig for `product`, and returns true.
// Returns false if there is no such kernel among those that use wgmma, or among
// those that do not.
template <bool kWgmma, int kIndex = 0, typename Visitor>
bool VisitKernel(const GroupedProduct& product, const Visitor& visit) {
  constexpr int kShape = kIndex / kEncodings;
  constexpr auto kEncoding = static_cast<Encoding>(kIndex % kEncodings);
  if constexpr (kShape == kTileShapes.size()) {
    return false;
  } else {
    if constexpr (kTileShapes[kShape].wgmma == kWgmma &&
                  kTileShapes[kShape].Reads(kEncoding)) {
      if (product.shape == kShape && product.encoding == kEncoding) {
        visit(TileConfig<kEncoding, kShape>());
        return true;
      }
    }
    return VisitKernel<kWgmma, kIndex + 1>(product, visit);
  }
}

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_DEVICE_KERNELS_H_

#ifndef MOEGATE_KERNELS_CUDA_METHODS_H_
#define MOEGATE_KERNELS_CUDA_METHODS_H_

// A method is one way to compute a batch on a GPU: the fused kernels with one
// tile shape, or cuBLAS. This file says which methods can run a batch, and
// picks the fastest of them from measured times.

#include <array>
#include <bitset>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/tile_shapes.h"
#include "kernels/expert.h"
#include "kernels/expert_groups.h"

namespace moegate {

// A method's number is an index into kTileShapes, or else kCublas.
inline constexpr int kCublas = kTileShapes.size();
inline constexpr int kMethods = kCublas + 1;
using MethodSet = std::bitset<kMethods>;

// Such as "mma 32x8", "wgmma 256x128" or "cuBLAS".
std::string MethodName(int method);

// The methods that can run such an expert, for a request of that type.
MethodSet SupportedMethods(const GpuFeatures& gpu, const ExpertShape& shape,
                           DType request);

// Element i is the seconds that one expert adds to a batch if it has 2^i rows.
inline constexpr int kTimedSizes = 11;
using ExpertSeconds = std::array<double, kTimedSizes>;

// How long each method takes. One that has no entry is never chosen.
class MethodTimes {
 public:
  // Returns times that choose `method` wherever it is supported, and otherwise
  // the first method that is.
  static MethodTimes Preferring(int method);

  void Set(DType request, int method, const ExpertSeconds& seconds) {
    seconds_[{request, method}] = seconds;
  }

  // Returns the method among `allowed` that should finish `groups` soonest, or
  // nullopt if none of them has times.
  std::optional<int> Choose(DType request, MethodSet allowed,
                            std::span<const ExpertGroup> groups) const;

  // Whether `method` is the fastest for some size and some type of request.
  bool IsEverFastest(int method) const;

  // Names the fastest method by the rows that an expert has, such as "mma 32x8
  // up to 16 rows, then cuBLAS".
  std::string Describe(DType request) const;

 private:
  // Element i counts the experts that have about 2^i rows.
  using Histogram = std::array<double, kTimedSizes>;

  std::optional<int> Fastest(DType request, MethodSet allowed,
                             const Histogram& experts) const;
  std::optional<int> FastestAt(DType request, int size) const;

  std::map<std::pair<DType, int>, ExpertSeconds> seconds_;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_METHODS_H_

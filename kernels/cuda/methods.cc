#include "kernels/cuda/methods.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace moegate {
namespace {

bool Supports(const TileShape& tile, const GpuFeatures& gpu,
              const ExpertShape& shape, DType request) {
  if (!tile.Reads(EncodingOf(shape.formats.up)) ||
      !tile.Reads(EncodingOf(shape.formats.down)))
    return false;
  if (!tile.wgmma) return request != DType::kF32 || tile.SumsByPanel();
  return gpu.compute_capability == 90 && request == DType::kBf16 &&
         shape.gated &&
         (shape.activation == Activation::kSilu ||
          (shape.activation == Activation::kClampedSwiglu &&
           !shape.weighs_input));
}

}  // namespace

std::string MethodName(int method) {
  if (method == kCublas) return "cuBLAS";
  const TileShape& tile = kTileShapes[method];
  return absl::StrCat(tile.wgmma ? "wgmma " : "mma ", tile.rows, "x",
                      tile.columns);
}

MethodSet SupportedMethods(const GpuFeatures& gpu, const ExpertShape& shape,
                           DType request) {
  MethodSet methods;
  for (int method = 0; method < kCublas; ++method)
    methods[method] = Supports(kTileShapes[method], gpu, shape, request);
  methods[kCublas] = gpu.has_cublas;
  return methods;
}

MethodTimes MethodTimes::Preferring(int method) {
  MethodTimes times;
  for (const DType request : kDTypes) {
    for (int each = 0; each < kMethods; ++each)
      times.seconds_[{request, each}].fill(each == method ? 1 : 2);
  }
  return times;
}

std::optional<int> MethodTimes::Choose(
    DType request, MethodSet allowed,
    std::span<const ExpertGroup> groups) const {
  constexpr int64_t kLargest = 1 << (kTimedSizes - 1);
  Histogram experts = {};
  for (const ExpertGroup& group : groups) {
    if (group.size > kLargest) {
      experts.back() += static_cast<double>(group.size) / kLargest;
    } else {
      ++experts[std::bit_width<uint64_t>(group.size - 1)];
    }
  }
  return Fastest(request, allowed, experts);
}

bool MethodTimes::IsEverFastest(int method) const {
  for (const DType request : kDTypes) {
    for (int size = 0; size < kTimedSizes; ++size) {
      if (FastestAt(request, size) == method) return true;
    }
  }
  return false;
}

std::string MethodTimes::Describe(DType request) const {
  std::string text;
  for (int size = 0; size < kTimedSizes; ++size) {
    const std::optional<int> method = FastestAt(request, size);
    if (!method) return "none";
    if (size + 1 == kTimedSizes) {
      absl::StrAppend(&text, text.empty() ? "" : "then ", MethodName(*method));
    } else if (FastestAt(request, size + 1) != method) {
      const char* unit = size == 0 ? " row, " : " rows, ";
      absl::StrAppend(&text, MethodName(*method), " up to ", 1 << size,
                      text.empty() ? unit : ", ");
    }
  }
  return text;
}

std::optional<int> MethodTimes::Fastest(DType request, MethodSet allowed,
                                        const Histogram& experts) const {
  std::optional<int> fastest;
  double least = std::numeric_limits<double>::infinity();
  for (const auto& [key, seconds] : seconds_) {
    if (key.first != request || !allowed[key.second]) continue;
    const double total = std::inner_product(experts.begin(), experts.end(),
                                            seconds.begin(), 0.0);
    if (total < least) {
      least = total;
      fastest = key.second;
    }
  }
  return fastest;
}

std::optional<int> MethodTimes::FastestAt(DType request, int size) const {
  Histogram experts = {};
  experts[size] = 1;
  return Fastest(request, MethodSet().set(), experts);
}

}  // namespace moegate

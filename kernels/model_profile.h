#ifndef MOEGATE_KERNELS_MODEL_PROFILE_H_
#define MOEGATE_KERNELS_MODEL_PROFILE_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "kernels/expert.h"

namespace moegate {

// What a backend is told about a model before any of its experts is loaded. It
// sizes the backend's buffers, and a GPU is checked and timed on these shapes.
struct ModelProfile {
  BackendLimits limits() const {
    // A shared expert may come after the routed ones.
    return {shapes.front().hidden,
            std::ranges::max(shapes, {}, &ExpertShape::width).width,
            experts + 1};
  }

  // Each shape that an expert has, once. The first is a routed expert's.
  std::vector<ExpertShape> shapes;
  // The routed experts in a layer, and how many of them a token usually has.
  int64_t experts = 1;
  int64_t top_k = 1;
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_MODEL_PROFILE_H_

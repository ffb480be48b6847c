#ifndef MOEGATE_KERNELS_TESTING_PLANTED_KERNELS_H_
#define MOEGATE_KERNELS_TESTING_PLANTED_KERNELS_H_

// Copies of the fused kernels' source, each with one bug from planted_bugs.txt.

#include <string_view>
#include <vector>

#include "kernels/cuda/layout.h"
#include "kernels/testing/emulated_block.h"

namespace moegate {

struct PlantedKernel {
  std::string_view bug;
  // Part of the error that the bug must cause, or empty if there is no bug.
  std::string_view symptom;
  Encoding encoding;
  // An index into kTileShapes.
  int shape;
  EmulatedKernel kernel;
};

std::vector<PlantedKernel> PlantedKernels();

}  // namespace moegate

#endif  // MOEGATE_KERNELS_TESTING_PLANTED_KERNELS_H_

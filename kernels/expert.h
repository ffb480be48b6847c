#ifndef MOEGATE_KERNELS_EXPERT_H_
#define MOEGATE_KERNELS_EXPERT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/activation.h"
#include "kernels/weight_type.h"

namespace moegate {

// Where one linear map, y = W x + bias, can be read from. W is [rows, columns].
// Loaders read a few rows at a time, so only a matrix that is stored transposed
// is ever in memory twice.
struct MatrixSource {
  WeightType type;
  int64_t rows = 0;
  int64_t columns = 0;
  // Copies `count` rows to `out`. Safe to call from several threads.
  std::function<absl::Status(int64_t first_row, int64_t count, std::byte* out)>
      read;
  // [rows], or empty for none.
  std::vector<float> bias;

  int64_t row_bytes() const { return type.RowBytes(columns); }
};

// An expert computes down(act(up(x))) or, if gated, down(act(gate(x)) * up(x)).
struct ExpertShape {
  WeightType type;
  int64_t hidden = 0;
  int64_t width = 0;
  bool gated = false;
  Activation activation = Activation::kRelu;
  // See ActivateGated.
  float limit = 0;
  // Whether the routing weight scales x in place of the result. Such an expert
  // has no biases.
  bool weighs_input = false;

  // The size of the matrices.
  int64_t bytes() const {
    return (gated ? 2 : 1) * width * type.RowBytes(hidden) +
           hidden * type.RowBytes(width);
  }
};

struct ExpertSource {
  ExpertShape shape;
  MatrixSource gate;  // [width, hidden]; unset unless gated
  MatrixSource up;    // [width, hidden]
  MatrixSource down;  // [hidden, width]
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_EXPERT_H_

#ifndef MOEGATE_KERNELS_EXPERT_H_
#define MOEGATE_KERNELS_EXPERT_H_

// Describes an expert's feed-forward network, and how to read its weights,
// independently of any file format or device.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/activation.h"
#include "kernels/weight_format.h"

namespace moegate {

// A readable linear layer, y = W x + bias, where W is [rows, columns]: that is,
// [outputs, inputs]. Backends read a few rows at a time, so loading needs no
// second copy of a matrix unless the checkpoint stores it transposed.
struct MatrixSource {
  WeightFormat format;
  int64_t rows = 0;
  int64_t columns = 0;
  // Copies `count` rows, of row_bytes() each, to `out`. Thread-safe.
  std::function<absl::Status(int64_t first_row, int64_t count, std::byte* out)>
      read;
  // [rows], or empty if there is no bias.
  std::vector<float> bias;
  // Empty, or a permutation: column j of a row multiplies x[input_order[j]].
  // It keeps each group's columns together where a checkpoint scatters them.
  std::vector<int32_t> input_order;

  int64_t row_bytes() const { return format.RowBytes(columns); }
};

// The formats of an expert's matrices. The gate projection has that of `up`.
struct ExpertFormats {
  constexpr ExpertFormats() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): most experts have one format.
  constexpr ExpertFormats(WeightFormat all) : up(all), down(all) {}
  constexpr ExpertFormats(WeightFormat first, WeightFormat second)
      : up(first), down(second) {}
  bool operator==(const ExpertFormats&) const = default;

  WeightFormat up;
  WeightFormat down;
};

// An expert's architecture. It computes down(act(up(x))) or, if it is gated,
// down(act(gate(x)) * up(x)).
struct ExpertShape {
  bool operator==(const ExpertShape&) const = default;

  ExpertFormats formats;
  // The model's hidden size: the length of the input and of the output.
  int64_t hidden = 0;
  // The intermediate size: the length of up(x).
  int64_t width = 0;
  bool gated = false;
  Activation activation = Activation::kRelu;
  // The clamp of Activation::kClampedSwiglu. See ActivateGated.
  float limit = 0;
  // Whether the routing weight multiplies the input instead of the output, as
  // in Llama 4. Such an expert has no biases.
  bool weighs_input = false;
  // Whether the gate and up projections have an `input_order`, which is the
  // same for both. The down projection never has one.
  bool reorders_input = false;

  // The size of the weight matrices, without biases or a backend's padding.
  int64_t bytes() const {
    return (gated ? 2 : 1) * width * formats.up.RowBytes(hidden) +
           hidden * formats.down.RowBytes(width);
  }
};

// All that a backend needs to load one expert.
struct ExpertSource {
  ExpertShape shape;
  MatrixSource gate;  // [width, hidden]; unset unless gated
  MatrixSource up;    // [width, hidden]
  MatrixSource down;  // [hidden, width]
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_EXPERT_H_

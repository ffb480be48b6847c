#ifndef MOEGATE_KERNELS_QUANTIZER_H_
#define MOEGATE_KERNELS_QUANTIZER_H_

// Quantises weights as they load, for --quantize. It needs no calibration data.
//
// A group of 32 weights shares a signed 8-bit scale, which multiplies an f32
// for the whole row. For each group, several scales are tried, and the one with
// the least squared error is kept. The codes are the same on every host.

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/expert.h"

namespace moegate {

enum class Quantize : uint8_t { kNone, kInt8, kInt4 };

// Reads "int8" or "int4".
absl::StatusOr<Quantize> ParseQuantize(std::string_view text);

// The name is empty for kNone.
constexpr std::string_view Name(Quantize mode) {
  if (mode == Quantize::kNone) return "";
  return mode == Quantize::kInt8 ? "int8" : "int4";
}

// The formats that an expert gets under a mode other than kNone. Under kInt4,
// the down projection has five bits, because an error in one of its weights
// changes a model's output about twice as much. In a `sensitive` layer, all the
// projections have.
constexpr ExpertFormats QuantizedFormats(Quantize mode,
                                         bool sensitive = false) {
  if (mode == Quantize::kInt8) return WeightFormat::Quantized(Code::kQ8);
  if (sensitive) return WeightFormat::Quantized(Code::kQ5);
  return {WeightFormat::Quantized(Code::kQ4),
          WeightFormat::Quantized(Code::kQ5)};
}

// The format of weights outside the experts under either mode. Every token uses
// each of them, so they matter far more than an expert's.
inline constexpr WeightFormat kQuantizedDenseFormat =
    WeightFormat::Quantized(Code::kQ8);

// Returns the same linear layer in `format`, one of WeightFormat::Quantized.
// Its rows are quantised as they are read. One that is not finite becomes NaN.
MatrixSource QuantizeMatrix(MatrixSource source, WeightFormat format);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_QUANTIZER_H_

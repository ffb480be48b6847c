#ifndef MOEGATE_MODEL_FAMILIES_QUANTIZATION_H_
#define MOEGATE_MODEL_FAMILIES_QUANTIZATION_H_

// What a checkpoint's configuration says about its quantised weights.

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "kernels/weight_format.h"

namespace moegate {

// A convention for naming and packing the tensors of a quantised matrix.
enum class Container : uint8_t {
  kNone,
  // The methods fp8, mxfp8 and mxfp4 of transformers.
  kBlockFp8,
  kMxfp8,
  kMxfp4,
  kCompressedTensors,
  kModelOpt,
  kAwq,
  // Version 1 stores each zero point less one.
  kGptqV1,
  kGptqV2,
};

// One way in which a checkpoint's matrices may be quantised.
struct WeightScheme {
  bool operator==(const WeightScheme&) const = default;

  Code code = Code::kFp8;
  // The rows and the columns that share a scale. kWholeRow means all of them.
  int64_t rows_per_scale = 1;
  int32_t group = kWholeRow;
  // Whether every zero point is expected to be the middle code.
  bool symmetric = true;
  // Whether a tensor must say which group each column is in.
  bool activation_order = false;
};

// A matrix has the scheme that its tensors fit, or is stored unquantised. The
// patterns with which a configuration assigns schemes to modules are not read.
struct Quantization {
  Container container = Container::kNone;
  std::vector<WeightScheme> schemes;
};

// Reads the quantization_config of config.json. It refuses, by name, any scheme
// or setting that changes the arithmetic in a way that is not implemented.
absl::StatusOr<Quantization> ParseQuantization(const JsonObject& json);

// Does the same for the contents of ModelOpt's hf_quant_config.json.
absl::StatusOr<Quantization> ParseModelOptQuantization(const JsonObject& json);

}  // namespace moegate

#endif  // MOEGATE_MODEL_FAMILIES_QUANTIZATION_H_

#ifndef MOEGATE_EMBEDDED_POOL_FLAGS_H_
#define MOEGATE_EMBEDDED_POOL_FLAGS_H_

// The arguments of `moegate.up`, which are the flags of `moegate up`.

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/endpoints.h"
#include "kernels/quantizer.h"
#include "launcher/local_plan.h"
#include "router/router_options.h"

namespace moegate {

struct PoolFlags {
  // Reads flags such as "--top-k=2". The environment supplies only tokens.
  static absl::StatusOr<PoolFlags> Parse(std::vector<std::string> arguments);

  std::string model;
  Quantize quantize = Quantize::kNone;
  // False after --devices=none. All the experts are then in `router.experts`.
  bool holds_experts = true;
  LocalPoolOptions layout;
  // Whether the plan leaves host memory for the rest of the model.
  bool model_on_cpu = false;
  // Nothing listens unless it is given an address.
  EndpointFlags endpoints;
  RouterOptions router;
  // The moegate program, which checks a GPU's kernels in a child process.
  std::filesystem::path program;
};

}  // namespace moegate

#endif  // MOEGATE_EMBEDDED_POOL_FLAGS_H_

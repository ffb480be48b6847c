#ifndef MOEGATE_LAUNCHER_GPU_VERDICT_H_
#define MOEGATE_LAUNCHER_GPU_VERDICT_H_

// What the start-up probe found out about each GPU method, and the JSON in
// which the probe's two processes exchange it and in which it is cached.

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/cuda/calibration.h"
#include "kernels/model_profile.h"

namespace moegate {

// Both maps are keyed by MethodName. A method with no times and no failure
// cannot run this model on this GPU.
struct GpuVerdict {
  // Fails unless `text` is what ToJson returns, in the same format version.
  static absl::StatusOr<GpuVerdict> Parse(std::string_view text);
  // The result is one line.
  std::string ToJson() const;

  bool Covers(int method) const;

  std::map<std::string, MethodResult> times;
  // Why a method must not be used.
  std::map<std::string, std::string> failures;
};

// The JSON form of a profile, which is never stored.
std::string ToJson(const ModelProfile& model);
absl::StatusOr<ModelProfile> ParseModelProfile(std::string_view text);

}  // namespace moegate

#endif  // MOEGATE_LAUNCHER_GPU_VERDICT_H_

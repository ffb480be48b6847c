#ifndef MOEGATE_CLI_WORKLOAD_H_
#define MOEGATE_CLI_WORKLOAD_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/dtype.h"
#include "rpc/router_client.h"

namespace moegate {

struct WorkloadOptions {
  // Empty for all, which each caller walks in order from a random start, as a
  // model does.
  std::string layer;
  DType dtype = DType::kBf16;
  bool unary = false;
  // A caller's own work between its calls.
  absl::Duration think;
  absl::Duration timeout = absl::Minutes(10);
  // Calls a second between all callers. Zero is as fast as they are answered.
  double rate = 0;
  // Above zero, callers choose the experts: the one of rank r in proportion to
  // r^-zipf.
  double zipf = 0;
  uint64_t seed = 0;
  // Whether each reply is compared with the one that its request got before the
  // run.
  bool verify = false;
};

struct Outcomes {
  void Add(const Outcomes& other);

  // Of the calls that succeeded.
  std::vector<double> milliseconds;
  // By status code, or "WRONG".
  std::map<std::string, int64_t> failures;
  absl::Status first_failure;
};

// Random requests of one size. Calls take turns through them, so that weights
// come from memory and not from cache.
class Workload {
 public:
  Workload(RouterClient& client, const WorkloadOptions& options,
           const v1::DescribeResponse& model, int64_t tokens);

  // Makes a first call, and records the answers to compare with, if they are to
  // be.
  absl::Status Prepare();

  // One caller's run. Any number may run at once.
  Outcomes CallUntil(absl::Time start, absl::Time end);

 private:
  absl::StatusOr<v1::ForwardResponse> Call(size_t layer, size_t input) const;
  bool IsRight(const v1::ForwardResponse& reply, size_t layer,
               size_t input) const;

  RouterClient& client_;
  const WorkloadOptions options_;
  std::vector<std::string> layers_;
  std::vector<v1::ForwardRequest> inputs_;
  std::vector<v1::Tensor> answers_;  // [layer][input]
  std::atomic<uint64_t> callers_ = 0;
  std::atomic<uint64_t> turns_ = 0;
};

}  // namespace moegate

#endif  // MOEGATE_CLI_WORKLOAD_H_

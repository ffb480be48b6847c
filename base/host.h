#ifndef MOEGATE_BASE_HOST_H_
#define MOEGATE_BASE_HOST_H_

#include <cstdint>
#include <filesystem>
#include <optional>

namespace moegate {

// What this process may use of the machine. `root` is where /proc and /sys are.

// The cores that its affinity and its cgroups' quotas allow; at least 1.
int AvailableCores(const std::filesystem::path& root = "/");

// The bytes that it could allocate without swapping or passing a cgroup's
// limit.
int64_t AvailableMemory(const std::filesystem::path& root = "/");

// How busy all processes keep the machine's cores.
class CpuMeter {
 public:
  // From 0 to 1, since the call before or since boot. Empty if no time has been
  // counted.
  std::optional<double> Read(const std::filesystem::path& root = "/");

 private:
  int64_t idle_ = 0;
  int64_t total_ = 0;
};

}  // namespace moegate

#endif  // MOEGATE_BASE_HOST_H_

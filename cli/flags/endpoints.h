#ifndef MOEGATE_CLI_FLAGS_ENDPOINTS_H_
#define MOEGATE_CLI_FLAGS_ENDPOINTS_H_

#include <memory>
#include <optional>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "cli/flags/access_flags.h"
#include "telemetry/metrics.h"

namespace moegate {

// The flags that say where a server listens, and whom it serves.
struct EndpointFlags {
  // Has a router's default addresses.
  static EndpointFlags ForRouter();

  // If `listen` is empty, it has no default and --listen is required.
  void AddTo(CLI::App& command);

  // False for a router that has callers only in its own process.
  bool listens = true;
  std::string listen;
  std::optional<std::string> metrics;
  std::string default_metrics = "off";
  bool insecure = false;
  ServerAccess access;
  std::optional<TokenFlag> token;
};

// Adds --max-in-flight. The current value of `bytes` is its default.
void AddInFlightFlag(CLI::App& command, int64_t& bytes);

// What a server needs in order to listen: a checked address, its credentials,
// and a metrics registry.
struct Endpoints {
  // Reads the token, checks that the gRPC address is free and allowed, and
  // starts to serve metrics. It does not bind the gRPC address.
  static absl::StatusOr<Endpoints> Open(const EndpointFlags& flags);

  // A URL, or "off".
  std::string metrics_url() const { return metrics ? metrics->url() : "off"; }

  Address listen;
  ServerAccess access;
  std::shared_ptr<MetricsRegistry> registry =
      std::make_shared<MetricsRegistry>();
  std::unique_ptr<MetricsEndpoint> metrics;  // null if they are off
};

}  // namespace moegate

#endif  // MOEGATE_CLI_FLAGS_ENDPOINTS_H_

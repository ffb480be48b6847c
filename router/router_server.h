#ifndef MOEGATE_ROUTER_ROUTER_SERVER_H_
#define MOEGATE_ROUTER_ROUTER_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "model/storage/checkpoint.h"
#include "router/router.h"
#include "router/router_options.h"
#include "telemetry/metrics.h"

namespace moegate {

// Serves a Router over gRPC. It accepts calls even while some experts have no
// service, so that callers learn which are missing. Destroying it cancels the
// requests in flight.
class RouterServer {
 public:
  // `clock` and `registry` must outlive the result.
  static absl::StatusOr<std::unique_ptr<RouterServer>> Start(
      const Checkpoint& checkpoint, const RouterOptions& options,
      const Address& address, const ServerAccess& access, Clock& clock,
      MetricsRegistry& registry);

  // The same, for a router that also has callers in this process.
  static absl::StatusOr<std::unique_ptr<RouterServer>> Start(
      std::shared_ptr<Router> router, const Address& address,
      const ServerAccess& access, Clock& clock);

  virtual ~RouterServer() = default;

  // The address has the port that was bound, even if port 0 was requested.
  virtual Address address() const = 0;

  // Starts to fail the health check and to refuse new requests. Returns when
  // the requests in flight have been answered, or after 20 s.
  virtual void Drain() = 0;
};

}  // namespace moegate

#endif  // MOEGATE_ROUTER_ROUTER_SERVER_H_

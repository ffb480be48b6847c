#ifndef MOEGATE_EXPERT_SERVICE_EXPERT_SERVER_H_
#define MOEGATE_EXPERT_SERVICE_EXPERT_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/clock.h"
#include "expert_service/expert_service.h"
#include "expert_service/expert_store.h"
#include "prometheus/registry.h"
#include "rpc/security/access.h"

namespace moegate {

struct ExpertServerOptions {
  Address address;
  ServerAccess access;
  ExpertServiceOptions service;
};

// The gRPC side of an ExpertService. It listens from the start, and tells
// routers that it is loading until Serve is called. Destroying it cancels the
// work in flight.
class ExpertServer {
 public:
  // `clock` and `registry` must outlive the result.
  static absl::StatusOr<std::unique_ptr<ExpertServer>> Start(
      const ExpertServerOptions& options, Clock& clock,
      prometheus::Registry& registry);

  virtual ~ExpertServer() = default;

  // The address has the port that was bound, even if port 0 was requested.
  virtual Address address() const = 0;

  // As in ExpertService.
  virtual void Serve(std::unique_ptr<ExpertStore> store) = 0;
  virtual void ReadDevice() = 0;
  // Tells routers to send no more work. Returns when the work in flight has
  // been answered, or after 20 s.
  virtual void Drain() = 0;
};

}  // namespace moegate

#endif  // MOEGATE_EXPERT_SERVICE_EXPERT_SERVER_H_

#ifndef MOEGATE_ROUTER_ROUTER_OPTIONS_H_
#define MOEGATE_ROUTER_ROUTER_OPTIONS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "base/address.h"
#include "kernels/cpu/thread_pool.h"
#include "moegate/v1/router.pb.h"
#include "placement/replica_choice.h"
#include "router/pool/expert_channel.h"
#include "rpc/security/access.h"

namespace moegate {

struct RouterOptions {
  // Addresses and DNS names.
  std::vector<Address> experts;
  ClientAccess expert_access;
  // Services in this process. Number i is known as LocalPeer(i).
  std::vector<ExpertChannelFactory> local_services;
  ReplicaPolicy replica_policy = ReplicaPolicy::kSoonestFinish;
  // For what a request leaves unset.
  v1::RoutingOptions routing;
  // The limits on one request's activations, and on those of all that are not
  // yet answered.
  int64_t max_request_bytes = int64_t{512} << 20;
  int64_t max_in_flight_bytes = int64_t{2} << 30;
  // The threads for large requests. With none, every request is routed on the
  // thread that brings it.
  int threads = 1;
  // If it is null, the router starts as many threads again for its gates.
  std::shared_ptr<ThreadPool> gate_threads;
};

// No address that DNS gives can be mistaken for one of these.
inline Peer LocalPeer(size_t number) {
  return {{"local", static_cast<int>(number)}, "local"};
}

}  // namespace moegate

#endif  // MOEGATE_ROUTER_ROUTER_OPTIONS_H_

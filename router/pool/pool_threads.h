#ifndef MOEGATE_ROUTER_POOL_POOL_THREADS_H_
#define MOEGATE_ROUTER_POOL_POOL_THREADS_H_

#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "base/address.h"
#include "router/pool/membership.h"
#include "router/pool/service_pool.h"

namespace moegate {

// Runs a ServicePool in real time: one thread ticks it, and another feeds it
// the addresses that DNS gives. A simulation does both itself.
class PoolThreads {
 public:
  // The pool gets the `fixed` peers, and then those of `entries`, which are
  // addresses and DNS names. `pool` must outlive this.
  PoolThreads(ServicePool& pool, std::vector<Peer> fixed,
              std::vector<Address> entries)
      : membership_(std::move(fixed), std::move(entries),
                    std::bind_front(&ServicePool::SetPeers, &pool)),
        ticker_([this, &pool] {
          do {
            pool.Tick();
          } while (!stopping_.WaitForNotificationWithTimeout(
              FailureDetector::kTick));
        }) {}

  // When it returns, neither thread will touch the pool again.
  ~PoolThreads() { stopping_.Notify(); }

 private:
  Membership membership_;
  absl::Notification stopping_;
  std::jthread ticker_;
};

}  // namespace moegate

#endif  // MOEGATE_ROUTER_POOL_POOL_THREADS_H_

#ifndef MOEGATE_ROUTER_POOL_MEMBERSHIP_H_
#define MOEGATE_ROUTER_POOL_MEMBERSHIP_H_

#include <functional>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "base/address.h"

namespace moegate {

// Turns the addresses and DNS names of --experts into one peer for each
// address, and looks the names up again every second. If DNS says that a name
// has no addresses, its peers leave. If the look-up itself fails, they stay.
class Membership {
 public:
  // `observer` is given the `fixed` peers and then the others, in the order of
  // `entries`: first from the constructor, and then on another thread after
  // each change.
  Membership(std::vector<Peer> fixed, std::vector<Address> entries,
             std::function<void(const std::vector<Peer>&)> observer);
  ~Membership() { stopping_.Notify(); }

 private:
  void Refresh();

  const std::vector<Peer> fixed_;
  const std::vector<Address> entries_;
  const std::function<void(const std::vector<Peer>&)> observer_;
  // The latest addresses of each entry.
  std::vector<std::vector<Address>> resolved_;
  std::vector<Peer> peers_;
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace moegate

#endif  // MOEGATE_ROUTER_POOL_MEMBERSHIP_H_

#include "router/pool/membership.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"

namespace moegate {

Membership::Membership(std::vector<Peer> fixed, std::vector<Address> entries,
                       std::function<void(const std::vector<Peer>&)> observer)
    : fixed_(std::move(fixed)),
      entries_(std::move(entries)),
      observer_(std::move(observer)),
      resolved_(entries_.size()) {
  Refresh();
  thread_ = std::jthread([this] {
    while (!stopping_.WaitForNotificationWithTimeout(absl::Seconds(1)))
      Refresh();
  });
}

void Membership::Refresh() {
  std::vector<Peer> peers = fixed_;
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    absl::StatusOr<std::vector<Address>> found = Resolve(entries_[entry]);
    if (!found.ok()) LOG_EVERY_N_SEC(WARNING, 60) << found.status().message();
    if (found.ok() || absl::IsNotFound(found.status()))
      resolved_[entry] = std::move(found).value_or(std::vector<Address>());
    for (const Address& address : resolved_[entry]) {
      if (std::ranges::count(peers, address, &Peer::address) == 0)
        peers.push_back({address, entries_[entry].host});
    }
  }
  if (peers == peers_) return;
  peers_ = std::move(peers);
  observer_(peers_);
}

}  // namespace moegate

#ifndef MOEGATE_EMBEDDED_LOCAL_EXPERT_CHANNEL_H_
#define MOEGATE_EMBEDDED_LOCAL_EXPERT_CHANNEL_H_

#include <memory>

#include "base/clock.h"
#include "expert_service/expert_service.h"
#include "router/pool/expert_channel.h"

namespace moegate {

// Makes channels to a service in this process. Work and sums pass by reference,
// and the service may compute inside Send. `service` and `clock` must outlive
// the channels' use.
ExpertChannelFactory LocalExpertChannelFactory(ExpertService& service,
                                               Clock& clock);

}  // namespace moegate

#endif  // MOEGATE_EMBEDDED_LOCAL_EXPERT_CHANNEL_H_

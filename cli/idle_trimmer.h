#ifndef MOEGATE_CLI_IDLE_TRIMMER_H_
#define MOEGATE_CLI_IDLE_TRIMMER_H_

#include <thread>

#include "absl/synchronization/notification.h"

namespace moegate {

// The allocator, TCMalloc, keeps freed activations for the next request, since
// faulting in fresh pages would double the time of a large one. While this
// exists, a process that has been idle for some seconds gives them back.
class IdleTrimmer {
 public:
  IdleTrimmer();
  ~IdleTrimmer() { stopping_.Notify(); }

 private:
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace moegate

#endif  // MOEGATE_CLI_IDLE_TRIMMER_H_

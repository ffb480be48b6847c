#ifndef MOEGATE_CLI_STOP_SIGNAL_H_
#define MOEGATE_CLI_STOP_SIGNAL_H_

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace moegate {

// Turns SIGINT and SIGTERM into a request to stop. Create it before any thread,
// since threads inherit the blocking of those signals.
class StopSignal {
 public:
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  // Whether a stop has been requested, waiting up to `timeout` for one.
  bool Wait(absl::Duration timeout = absl::InfiniteDuration()) const;
  // CANCELLED once a stop has been requested.
  absl::Status Check() const;
  // Takes back a request, which must have come.
  void Forget() const;

  // Gives the process two seconds to stop, and then ends it with `outcome`,
  // which it returns. gRPC would wait for ever on a peer that has stopped
  // reading, and no state is lost.
  static absl::Status LimitShutdown(absl::Status outcome);

  // It is readable once a stop has been requested.
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

}  // namespace moegate

#endif  // MOEGATE_CLI_STOP_SIGNAL_H_

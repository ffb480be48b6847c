#ifndef MOEGATE_BASE_STOP_SIGNAL_H_
#define MOEGATE_BASE_STOP_SIGNAL_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/stop_request.h"

namespace moegate {

// Turns SIGINT and SIGTERM into a request to stop. Create it before any thread,
// since threads inherit the blocking of those signals.
class StopSignal final : public StopRequest {
 public:
  StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal() override;

  bool Wait(absl::Duration timeout) const override;
  void Wait() const { Wait(absl::InfiniteDuration()); }
  // Discards the stop request, so that Wait() waits for another. There must be
  // one.
  void Clear() const;

  // Returns `outcome`, and forces the process to exit with it if it is still
  // running two seconds later. gRPC's shutdown can wait for ever on a peer that
  // has stopped reading, and a server has no state to lose.
  static absl::Status LimitShutdown(absl::Status outcome);

  // A file descriptor that is readable once a stop has been requested.
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

}  // namespace moegate

#endif  // MOEGATE_BASE_STOP_SIGNAL_H_

#ifndef MOEGATE_BASE_STOP_REQUEST_H_
#define MOEGATE_BASE_STOP_REQUEST_H_

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace moegate {

// Tells long work, such as loading a model, that it should stop. Thread-safe.
class StopRequest {
 public:
  virtual ~StopRequest() = default;

  // Waits up to `timeout` for a stop request, and returns whether there is one.
  virtual bool Wait(absl::Duration timeout) const = 0;

  // Returns CANCELLED once a stop has been requested.
  absl::Status Check() const {
    return Wait(absl::ZeroDuration()) ? absl::CancelledError("interrupted")
                                      : absl::OkStatus();
  }
};

// A request that another thread makes. See StopSignal for one from a signal.
class StopFlag final : public StopRequest {
 public:
  // Call it at most once.
  void Raise() { raised_.Notify(); }

  bool Wait(absl::Duration timeout) const override {
    return raised_.WaitForNotificationWithTimeout(timeout);
  }

 private:
  absl::Notification raised_;
};

}  // namespace moegate

#endif  // MOEGATE_BASE_STOP_REQUEST_H_

#include "base/stop_signal.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/log/log_sink_registry.h"
#include "absl/time/clock.h"

namespace moegate {

StopSignal::StopSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  CHECK_EQ(pthread_sigmask(SIG_BLOCK, &signals, nullptr), 0);
  descriptor_ = signalfd(-1, &signals, SFD_CLOEXEC);
  PCHECK(descriptor_ >= 0);
  // A server must keep running if the reader of its log goes away.
  std::signal(SIGPIPE, SIG_IGN);
}

StopSignal::~StopSignal() { close(descriptor_); }

bool StopSignal::Wait(absl::Duration timeout) const {
  pollfd watched = {descriptor_, POLLIN};
  const int milliseconds = timeout == absl::InfiniteDuration()
                               ? -1
                               : static_cast<int>(absl::ToInt64Milliseconds(
                                     std::min(timeout, absl::Hours(24 * 24))));
  return TEMP_FAILURE_RETRY(poll(&watched, 1, milliseconds)) > 0;
}

void StopSignal::Clear() const {
  signalfd_siginfo signal = {};
  PCHECK(read(descriptor_, &signal, sizeof(signal)) > 0);
}

absl::Status StopSignal::LimitShutdown(absl::Status outcome) {
  std::thread([outcome] {
    absl::SleepFor(absl::Seconds(2));
    LOG_IF(ERROR, !outcome.ok()) << outcome;
    absl::FlushLogSinks();
    _exit(outcome.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  }).detach();
  return outcome;
}

}  // namespace moegate

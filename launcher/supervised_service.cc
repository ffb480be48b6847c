#include "launcher/supervised_service.h"

#include <string_view>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace moegate {
namespace {

constexpr std::string_view kAnyPort = "127.0.0.1:0";

// Returns HOST:PORT, given http://HOST:PORT/metrics.
std::string_view AddressOfUrl(std::string_view url) {
  url = absl::StripPrefix(url, "http://");
  return url.substr(0, url.find('/'));
}

}  // namespace

SupervisedService::SupervisedService(PlannedService plan, Command command,
                                     int64_t expected_bytes, const Clock& clock)
    : plan_(plan),
      command_(std::move(command)),
      clock_(clock),
      restart_policy_(clock),
      report_{.total_bytes = expected_bytes} {}

absl::Status SupervisedService::Start() {
  restart_time_ = absl::InfiniteFuture();
  std::string_view listen = kAnyPort;
  std::string_view metrics = kAnyPort;
  if (!report_.address.empty()) {
    listen = report_.address;
    metrics = AddressOfUrl(report_.metrics_url);
  }
  std::vector<std::string> arguments = {
      "expert",
      "--supervised",
      "--shard=" + plan_.shard.ToString(),
      "--device=" + plan_.device.ToString(),
      absl::StrCat("--threads=", plan_.threads),
      absl::StrCat("--listen=", listen),
      absl::StrCat("--metrics=", command_.serves_metrics ? metrics : "off")};
  arguments.insert(arguments.end(), command_.flags.begin(),
                   command_.flags.end());
  ASSIGN_OR_RETURN(process_,
                   WithContext(ChildProcess::Start(kThisProgram, arguments,
                                                   command_.environment),
                               Name()));
  return absl::OkStatus();
}

absl::Status SupervisedService::ReadOutput() {
  const bool was_ready = report_.ready;
  const bool is_restart = !report_.address.empty();
  for (const std::string& line : process_->ReadLines()) report_.Update(line);
  if (report_.ready && !was_ready) {
    restart_policy_.OnReady();
    LOG_IF(INFO, is_restart) << Name() << " is serving again at "
                             << report_.address << ", with pid " << pid();
  }
  if (process_->output() >= 0) return absl::OkStatus();
  const std::unique_ptr<ChildProcess> exited = std::move(process_);
  report_.ready = report_.signalled = false;
  return absl::FailedPreconditionError(
      absl::StrCat(Name(), " ", exited->exit_description()));
}

absl::Status SupervisedService::ScheduleRestart(const absl::Status& failure) {
  if (const std::optional<absl::Duration> delay = restart_policy_.OnExit()) {
    LOG(WARNING) << failure.message() << "; restarting it in " << *delay;
    restart_time_ = clock_.Now() + *delay;
    return absl::OkStatus();
  }
  has_given_up_ = true;
  return absl::UnavailableError(absl::StrCat(
      failure.message(), "; giving up on it, because none of its last ",
      RestartPolicy::kMaxRestarts, " restarts served for ",
      RestartPolicy::kRecoveryTime));
}

void SupervisedService::ConfirmStop() {
  if (std::exchange(report_.signalled, false)) process_->Terminate();
}

std::string SupervisedService::Name() const {
  return absl::StrCat("the service of shard ", plan_.shard.ToString(), " on ",
                      plan_.device.ToString());
}

}  // namespace moegate

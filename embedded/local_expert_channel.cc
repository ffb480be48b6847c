#include "embedded/local_expert_channel.h"

#include <utility>

#include "absl/container/btree_map.h"
#include "absl/synchronization/mutex.h"

namespace moegate {
namespace {

class LocalExpertChannel final
    : public ExpertChannel,
      public std::enable_shared_from_this<LocalExpertChannel> {
 public:
  LocalExpertChannel(ExpertService& service, Clock& clock, Observers observers)
      : service_(service), clock_(clock), observers_(std::move(observers)) {}

  void Start() override { Report(); }
  void SendHeartbeat() override { Report(); }

  // The service's own budget is not charged, since the router's covers the same
  // bytes.
  uint64_t Send(v1::Work work, absl::Duration time_left,
                Done<v1::PartialSums> done) override {
    const auto call = std::make_shared<Call>(clock_.Now() + time_left);
    absl::ReleasableMutexLock lock(mutex_);
    if (closed_) {
      lock.Release();
      done(absl::UnavailableError("the channel has closed"));
      return 0;
    }
    const uint64_t id = ++requests_sent_;
    Request& request = in_flight_[id] = {call, std::move(done)};
    // While the service computes inside this call, the router cannot cancel.
    if (time_left != absl::InfiniteDuration()) {
      request.timer =
          clock_.SetTimer(call->deadline(), [self = shared_from_this(), id] {
            self->End(id, absl::DeadlineExceededError("the deadline passed"));
          });
    }
    lock.Release();
    service_.Handle(std::move(work), call,
                    [self = shared_from_this(),
                     id](absl::StatusOr<v1::PartialSums> result) {
                      self->service_.RecordOutcome(result.status().code());
                      self->Report();
                      self->End(id, std::move(result));
                    });
    return id;
  }

  void Cancel(uint64_t id) override { End(id, absl::CancelledError()); }

  void Close(std::string_view cause) override {
    const absl::Status status = absl::UnavailableError(cause);
    absl::ReleasableMutexLock lock(mutex_);
    if (std::exchange(closed_, true)) return;
    observers_.closed(status);
    auto failed = std::exchange(in_flight_, {});
    lock.Release();
    for (auto& [id, request] : failed) Answer(request, status);
  }

 private:
  struct Request {
    std::shared_ptr<Call> call;
    Done<v1::PartialSums> done;
    Clock::TimerId timer;
  };

  void Report() {
    const absl::MutexLock lock(mutex_);
    if (closed_) return;
    v1::ComputeResponse response;
    service_.AddStatus(response, sent_version_);
    observers_.received(response);
  }

  void End(uint64_t id, absl::StatusOr<v1::PartialSums> result) {
    absl::ReleasableMutexLock lock(mutex_);
    auto ended = in_flight_.extract(id);
    lock.Release();
    if (!ended.empty()) Answer(ended.mapped(), std::move(result));
  }

  void Answer(Request& request, absl::StatusOr<v1::PartialSums> result) {
    clock_.CancelTimer(request.timer);
    if (!result.ok()) request.call->Abandon(result.status());
    request.done(std::move(result));
  }

  ExpertService& service_;
  Clock& clock_;
  const Observers observers_;

  // The observers run under it, and so one at a time.
  absl::Mutex mutex_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t sent_version_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t requests_sent_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::btree_map<uint64_t, Request> in_flight_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

ExpertChannelFactory LocalExpertChannelFactory(ExpertService& service,
                                               Clock& clock) {
  return [&service, &clock](const Peer& /*peer*/,
                            ExpertChannel::Observers observers) {
    return std::make_shared<LocalExpertChannel>(service, clock,
                                                std::move(observers));
  };
}

}  // namespace moegate

#include "router/pool/service_pool.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "base/text.h"
#include "rpc/load.h"

namespace moegate {
namespace {

void LogChange(const v1::ServiceStatus& status) {
  const std::string start = absl::StrCat("service ", status.address(), " is ",
                                         StateName(status.state()));
  if (status.state() == v1::SERVICE_STATE_READY) {
    LOG(INFO) << start << " with " << status.experts_held() << " experts on "
              << status.device();
  } else if (status.problem().empty()) {
    LOG(INFO) << start;
  } else {
    LOG(WARNING) << start << ": " << status.problem();
  }
}

}  // namespace

ServicePool::ServicePool(std::vector<LayerIdentity> layers,
                         ExpertChannelFactory make_channel, const Clock& clock,
                         prometheus::Registry& registry)
    : layers_(std::move(layers)),
      make_channel_(std::move(make_channel)),
      clock_(clock),
      ready_gauges_(prometheus::BuildGauge()
                        .Name("moegate_router_service_ready")
                        .Help("1 while the service is given work.")
                        .Register(registry)) {
  for (const LayerIdentity& layer : layers_) {
    layer_numbers_.emplace(layer.name, layer_numbers_.size());
    const prometheus::Labels labels = {{"layer", layer.name}};
    layer_gauges_.push_back(
        {&AddGauge(registry, "moegate_router_missing_experts",
                   "Experts that no ready service holds.", labels),
         &AddGauge(registry, "moegate_router_single_replica_experts",
                   "Experts that only one ready service holds.", labels)});
  }
  PublishView();
}

void ServicePool::Close() {
  absl::ReleasableMutexLock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  const std::vector<std::shared_ptr<ServiceLink>> all = AllLinks();
  lock.Release();
  for (const auto& link : all) link->Close();
  PublishView();  // This ends the waits for outages that had already begun.
}

void ServicePool::SetPeers(const std::vector<Peer>& peers) {
  {
    const absl::MutexLock lock(mutex_);
    std::vector<std::shared_ptr<ServiceLink>> old = std::exchange(links_, {});
    for (const Peer& peer : peers) {
      const auto known = std::ranges::find(old, peer, &ServiceLink::peer);
      links_.push_back(known != old.end() ? *known
                                          : std::make_shared<ServiceLink>(
                                                peer, make_channel_, clock_,
                                                [this] { PublishView(); }));
      if (known != old.end()) old.erase(known);
    }
    for (const auto& link : old) {
      LOG(INFO) << "service " << link->peer().address.ToString() << " has left "
                << link->peer().name;
      ready_gauges_.Remove(
          &ready_gauges_.Add({{"service", link->peer().address.ToString()}}));
      leaving_.push_back(link);
    }
  }
  PublishView();
}

void ServicePool::Tick() {
  absl::ReleasableMutexLock lock(mutex_);
  const auto finished = std::ranges::partition(
      leaving_, [](const auto& link) { return link->has_work_in_flight(); });
  const std::vector left(finished.begin(), finished.end());
  leaving_.erase(finished.begin(), finished.end());
  const std::vector<std::shared_ptr<ServiceLink>> all = AllLinks();
  lock.Release();
  for (const auto& link : left) link->Close();
  for (const auto& link : all) link->Tick();
}

std::shared_ptr<const PoolView> ServicePool::view() const {
  const absl::MutexLock lock(mutex_);
  return view_;
}

void ServicePool::AwaitFirstContact(absl::Duration timeout) const {
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(this, &ServicePool::AllContacted),
                          timeout);
}

bool ServicePool::AllContacted() const {
  return std::ranges::none_of(
      view_->services, [](const PoolView::Service& service) {
        return service.status.state() == v1::SERVICE_STATE_UNREACHABLE &&
               service.status.problem().empty();
      });
}

void ServicePool::WatchCoverage(std::function<void(bool)> observer) {
  const absl::MutexLock lock(mutex_);
  coverage_observer_ = std::move(observer);
  if (coverage_observer_) coverage_observer_(view_->covered);
}

v1::ServiceStatus ServicePool::StatusOf(
    const ServiceLink& link, const ServiceLink::Connection& connection) const {
  v1::ServiceStatus status;
  status.set_address(link.peer().address.ToString());
  status.set_name(link.peer().name);
  if (connection.holdings == nullptr) {
    status.set_state(v1::SERVICE_STATE_UNREACHABLE);
    status.set_problem(absl::CHexEscape(connection.problem.substr(0, 300)));
    return status;
  }
  const v1::Holdings& holdings = *connection.holdings;
  status.set_state(holdings.state());
  status.set_device(absl::CHexEscape(holdings.device()));
  status.set_kernels(absl::CHexEscape(holdings.kernels()));
  status.set_resident_bytes(holdings.resident_bytes());
  for (const v1::LayerHoldings& held : holdings.layers()) {
    const auto number = layer_numbers_.find(held.layer());
    const LayerIdentity* layer =
        number == layer_numbers_.end() ? nullptr : &layers_[number->second];
    const bool agrees =
        layer != nullptr && layer->fingerprint == held.fingerprint() &&
        std::ranges::all_of(held.experts(), [&](int32_t id) {
          return id >= 0 &&
                 id < layer->routed_experts + (layer->has_shared ? 1 : 0);
        });
    status.set_experts_held(
        status.experts_held() +
        std::ranges::count_if(held.experts(), [&](int32_t id) {
          return layer == nullptr || id < layer->routed_experts;
        }));
    if (!agrees && status.problem().empty()) {
      status.set_state(v1::SERVICE_STATE_REFUSED);
      status.set_problem(absl::StrCat(
          "it holds a different checkpoint: the weights or "
          "configuration of layer ",
          Quote(held.layer()), " do not match, or it has another --quantize"));
    }
  }
  return status;
}

void ServicePool::PublishView() {
  const absl::MutexLock lock(mutex_);
  auto view = std::make_shared<PoolView>();
  view->routed_experts = layers_.front().routed_experts;
  for (const LayerIdentity& layer : layers_) {
    const int experts = layer.routed_experts + (layer.has_shared ? 1 : 0);
    view->layers.push_back(
        {.holders = std::vector<std::vector<int>>(experts),
         .wait_until = std::vector(experts, absl::InfinitePast())});
  }
  for (const auto& link : links_) AddService(link, *view);

  view->covered = true;
  for (int number = 0; number < std::ssize(layers_); ++number) {
    PoolView::Layer& layer = view->layers[number];
    for (int32_t expert = 0; expert < std::ssize(layer.holders); ++expert) {
      if (!layer.holders[expert].empty()) continue;
      layer.wait_until[expert] = WaitUntil(number, expert);
      if (expert < view->routed_experts) layer.missing.push_back(expert);
    }
    const LayerGauges& gauges = layer_gauges_[number];
    gauges.missing_experts->Set(static_cast<double>(layer.missing.size()));
    gauges.single_replica_experts->Set(static_cast<double>(
        std::ranges::count(std::span(layer.holders).first(view->routed_experts),
                           1, &std::vector<int>::size)));
    view->covered = view->covered && layer.missing.empty();
  }
  if (coverage_observer_) coverage_observer_(view->covered);
  view_ = std::move(view);
}

void ServicePool::AddService(const std::shared_ptr<ServiceLink>& link,
                             PoolView& view) {
  const ServiceLink::Connection connection = link->connection();
  const auto index = static_cast<int>(view.services.size());
  view.services.push_back(
      {link, connection.channel, StatusOf(*link, connection)});
  const v1::ServiceStatus& status = view.services.back().status;
  const auto before =
      std::ranges::find(view_->services, link, &PoolView::Service::link);
  if (!closed_ && before != view_->services.end() &&
      (status.state() != before->status.state() ||
       status.problem().empty() != before->status.problem().empty()))
    LogChange(status);
  const bool ready = status.state() == v1::SERVICE_STATE_READY;
  ready_gauges_.Add({{"service", status.address()}}).Set(ready ? 1 : 0);
  if (!ready) return;
  for (const v1::LayerHoldings& held : connection.holdings->layers()) {
    PoolView::Layer& layer = view.layers[layer_numbers_.at(held.layer())];
    for (const int32_t expert : held.experts())
      layer.holders[expert].push_back(index);
  }
}

absl::Time ServicePool::WaitUntil(int layer, int expert) const {
  if (view_ == nullptr || closed_) return absl::InfinitePast();
  const PoolView::Layer& before = view_->layers[layer];
  absl::Time until = before.wait_until[expert];
  // The outage began when a holder fell silent, which may be a while ago.
  for (const int holder : before.holders[expert]) {
    until = std::max(until, clock_.Now() + kOutageWait -
                                view_->services[holder].link->silence());
  }
  return until;
}

std::vector<std::shared_ptr<ServiceLink>> ServicePool::AllLinks() const {
  std::vector<std::shared_ptr<ServiceLink>> all = links_;
  all.insert(all.end(), leaving_.begin(), leaving_.end());
  return all;
}

}  // namespace moegate

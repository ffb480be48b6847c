#include "placement/balancer.h"

#include <algorithm>
#include <cmath>

#include "absl/log/log.h"
#include "base/status.h"
#include "moegate/v1/expert_service.grpc.pb.h"
#include "rpc/load.h"
#include "rpc/transport.h"

namespace moegate {
namespace {

// The weight that the past keeps in each round.
constexpr double kMemory = 0.7;
constexpr absl::Duration kReadTimeout = absl::Seconds(5);

double Blend(double past, double present) {
  return std::pow(past, kMemory) * std::pow(present, 1 - kMemory);
}

// Also notes each layer's cost. A service that has other weights than its
// router knows is never ready.
PoolService ReadHoldings(const v1::Holdings& holdings,
                         std::vector<PoolLayer>& layers) {
  PoolService service = {.spare_bytes = holdings.spare_bytes()};
  for (PoolLayer& layer : layers) {
    PoolService::Holding& holding = service.layers.emplace_back();
    const auto held = std::ranges::find(holdings.layers(), layer.name,
                                        &v1::LayerHoldings::layer);
    if (held == holdings.layers().end() || held->expert_bytes() <= 0) continue;
    holding = {.open = true, .bytes_per_expert = held->expert_bytes()};
    layer.cost = {static_cast<double>(held->expert_bytes()),
                  held->expert_flops()};
    for (const int32_t expert : held->experts()) {
      if (expert < 0 || expert >= std::ssize(layer.rows)) continue;
      (std::ranges::binary_search(held->copies(), expert) ? holding.extra
                                                          : holding.own)
          .insert(expert);
    }
  }
  return service;
}

// Stands for the services that cannot be asked: they hold what is served, and
// by none of the others.
PoolService Unmanaged(const v1::DescribeResponse& pool,
                      const std::vector<PoolService>& others) {
  PoolService service;
  for (const v1::LayerStatus& layer : pool.layers()) {
    const size_t index = service.layers.size();
    std::set<int>& own = service.layers.emplace_back().own;
    for (int expert = 0; expert < layer.num_experts(); ++expert)
      own.insert(expert);
    for (const int32_t expert : layer.missing_experts()) own.erase(expert);
    for (const PoolService& other : others) {
      std::erase_if(own, [&](int expert) {
        return other.layers[index].own.contains(expert) ||
               other.layers[index].extra.contains(expert);
      });
    }
  }
  return service;
}

void AddDifference(const std::string& layer, const std::set<int>& of,
                   const std::set<int>& without,
                   google::protobuf::RepeatedPtrField<v1::LayerExperts>& list) {
  v1::LayerExperts entry;
  entry.set_layer(layer);
  for (const int expert : of) {
    if (!without.contains(expert)) entry.add_experts(expert);
  }
  if (!entry.experts().empty()) list.Add(std::move(entry));
}

}  // namespace

absl::StatusOr<v1::DescribeResponse> Balancer::ReadRouters() {
  absl::StatusOr<v1::DescribeResponse> pool =
      absl::UnavailableError("no router was given");
  for (size_t router = 0; router < routers_.size(); ++router) {
    const absl::StatusOr<v1::DescribeResponse> now =
        routers_[router]->Describe(kReadTimeout);
    if (!now.ok()) {
      if (!pool.ok()) pool = now;
      if (routers_.size() > 1) LOG(WARNING) << now.status();
      continue;
    }
    if (pool.ok()) {
      if (now->checkpoint_id() != checkpoint_id_)
        return absl::FailedPreconditionError(
            "the routers serve different checkpoints");
      pool->mutable_services()->MergeFrom(now->services());
    } else {
      pool = now;
      if (std::exchange(checkpoint_id_, now->checkpoint_id()) !=
          now->checkpoint_id()) {
        last_descriptions_.clear();
        traffic_.assign(now->layers_size(), {});
      }
      for (Traffic& traffic : traffic_) {
        traffic.calls *= kMemory;
        for (double& tokens : traffic.tokens) tokens *= kMemory;
      }
    }

    v1::DescribeResponse& before = last_descriptions_[router];
    for (int index = 0; index < now->layers_size(); ++index) {
      const v1::LayerStatus& layer = now->layers(index);
      // Counters that have fallen belong to a router that restarted.
      const bool continues =
          index < before.layers_size() &&
          before.layers(index).requests() <= layer.requests();
      Traffic& traffic = traffic_[index];
      traffic.calls += static_cast<double>(
          layer.requests() - (continues ? before.layers(index).requests() : 0));
      traffic.tokens.resize(layer.stats().served_size());
      for (int expert = 0; expert < layer.stats().served_size(); ++expert) {
        const int64_t added =
            layer.stats().served(expert) -
            (continues ? before.layers(index).stats().served(expert) : 0);
        traffic.tokens[expert] +=
            static_cast<double>(std::max<int64_t>(added, 0));
      }
    }
    before = *now;
  }
  return pool;
}

absl::StatusOr<Balancer::Round> Balancer::Plan() {
  ASSIGN_OR_RETURN(const v1::DescribeResponse pool, ReadRouters());
  std::vector<PoolLayer> layers;
  for (const Traffic& traffic : traffic_) {
    PoolLayer& layer = layers.emplace_back(
        pool.layers(static_cast<int>(layers.size())).name());
    for (const double tokens : traffic.tokens)
      layer.rows.push_back(traffic.calls > 0 ? tokens / traffic.calls : 0);
  }

  Round round;
  std::vector<Change>& changes = round.changes;
  std::vector<PoolService> services;
  std::map<std::string, Rates> rates;
  for (const v1::ServiceStatus& status : pool.services()) {
    if (status.state() != v1::SERVICE_STATE_READY ||
        rates.contains(status.address()))
      continue;
    ASSIGN_OR_RETURN(const Address address, Address::Parse(status.address()));
    const Peer peer = {address, status.name()};
    const absl::StatusOr<v1::ManageResponse> state =
        Manage(peer, {}, kReadTimeout);
    round.problem.Update(state.status());
    if (!state.ok()) continue;
    const Rates measured = RatesOf(state->load());
    const Rates past =
        rates_.try_emplace(status.address(), measured).first->second;
    services.push_back(ReadHoldings(state->holdings(), layers));
    services.back().rates = rates[status.address()] = {
        Blend(past.seconds_per_byte, measured.seconds_per_byte),
        Blend(past.seconds_per_flop, measured.seconds_per_flop)};
    changes.push_back({peer});
  }
  rates_ = std::move(rates);

  if (!round.problem.ok()) services.push_back(Unmanaged(pool, services));
  const CopyPlan plan = PlanCopies(layers, services);
  for (size_t service = 0; service < changes.size(); ++service) {
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      const std::set<int>& held = services[service].layers[layer].extra;
      AddDifference(layers[layer].name, plan[layer][service], held,
                    *changes[service].request.mutable_load());
      AddDifference(layers[layer].name, held, plan[layer][service],
                    *changes[service].request.mutable_unload());
    }
  }
  std::erase_if(changes, [](const Change& change) {
    return change.request.load().empty() && change.request.unload().empty();
  });
  return round;
}

// A service that freezes holds up only this round. What it had loaded stays,
// and the next goes on from there.
absl::Status Balancer::Apply(const Change& change) const {
  return Manage(change.service, change.request, absl::Seconds(60)).status();
}

absl::StatusOr<v1::ManageResponse> Balancer::Manage(
    const Peer& service, const v1::ManageRequest& request,
    absl::Duration timeout) const {
  ASSIGN_OR_RETURN(const Dialer dialer, Dialer::Create(service_access_));
  RETURN_IF_ERROR(service_access_.CheckSafeFor(service.address));
  grpc::ClientContext context;
  dialer.Authorize(context);
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  v1::ManageResponse response;
  const grpc::Status status = v1::ExpertService::Stub(dialer.Open(service))
                                  .Manage(&context, request, &response);
  RETURN_IF_ERROR(
      WithContext(FromGrpc(status), "service " + service.address.ToString()));
  return response;
}

}  // namespace moegate

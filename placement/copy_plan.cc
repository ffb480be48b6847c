#include "placement/copy_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "placement/replica_choice.h"

namespace moegate {
namespace {

using Copies = std::vector<std::set<int>>;  // by service

// How much sooner a call must finish: for one more copy, and to disturb a
// layer.
constexpr double kWorthACopy = 0.9999;
constexpr double kWorthFirstCopies = 0.97;
constexpr double kWorthAChange = 0.9;
// The experts of the slowest service, and the services to take them, that each
// step tries.
constexpr size_t kTries = 4;

// Predicts an average call on one layer.
class LayerModel {
 public:
  LayerModel(const PoolLayer& layer, const std::vector<PoolService>& services,
             size_t index)
      : cost_(layer.cost), holders_(layer.rows.size()) {
    // In small calls an expert rarely has two rows, so each costs a whole read
    // of its weights. Many such calls are then like one large one at that price
    // for a row.
    const double mean = std::reduce(layer.rows.begin(), layer.rows.end()) /
                        static_cast<double>(layer.rows.size());
    const bool sparse = mean < 1;
    for (const double rows : layer.rows)
      rows_.push_back(std::llround(
          std::ceil(sparse && mean > 0 ? rows * 256 / mean : rows)));
    if (sparse) cost_ = {0, layer.cost.bytes};
    for (const PoolService& service : services) {
      for (const int expert : service.layers[index].own)
        holders_[expert].push_back(static_cast<int>(states_.size()));
      states_.push_back({.rates = {service.rates.seconds_per_byte,
                                   sparse ? service.rates.seconds_per_byte
                                          : service.rates.seconds_per_flop}});
    }
  }

  bool Holds(int service, int expert) const {
    return std::ranges::count(holders_[expert], service) > 0;
  }
  bool IsHeld(int expert) const { return !holders_[expert].empty(); }
  void Add(int service, int expert) { holders_[expert].push_back(service); }
  void Undo(int expert) { holders_[expert].pop_back(); }
  void Add(const Copies& copies) {
    for (int service = 0; service < std::ssize(copies); ++service) {
      for (const int expert : copies[service]) Add(service, expert);
    }
  }

  ReplicaChoice Place() const {
    return ChooseReplicas({rows_, holders_, cost_}, states_, 0);
  }
  double Finish() const { return std::ranges::max(Place().seconds); }
  // Near Finish, but it also falls when the second slowest service speeds up.
  double SmoothFinish() const {
    double sum = 0;
    for (const double seconds : Place().seconds) sum += std::pow(seconds, 8);
    return std::pow(sum, 1.0 / 8);
  }

 private:
  ExpertCost cost_;
  std::vector<int64_t> rows_;
  std::vector<std::vector<int>> holders_;
  std::vector<ServiceState> states_;
};

// Copies of the experts that are in no shard. Those that exist stay where they
// are, and are charged to `spare` in every layer before any is added.
CopyPlan Restore(const std::vector<PoolLayer>& layers,
                 const std::vector<PoolService>& services,
                 std::vector<int64_t>& spare) {
  CopyPlan plan(layers.size(), Copies(services.size()));
  const auto place = [&](size_t index, int expert, size_t service) {
    plan[index][service].insert(expert);
    spare[service] -= services[service].layers[index].bytes_per_expert;
  };
  std::vector<std::pair<size_t, int>> missing;
  for (size_t index = 0; index < layers.size(); ++index) {
    const LayerModel shards(layers[index], services, index);
    for (int expert = 0; expert < std::ssize(layers[index].rows); ++expert) {
      if (shards.IsHeld(expert)) continue;
      const auto holder =
          std::ranges::find_if(services, [&](const PoolService& service) {
            return service.layers[index].extra.contains(expert);
          });
      holder == services.end()
          ? missing.push_back({index, expert})
          : place(index, expert, holder - services.begin());
    }
  }
  for (const auto& [index, expert] : missing) {
    const auto room = [&](size_t service) {
      const PoolService::Holding& holding = services[service].layers[index];
      return holding.open ? spare[service] - holding.bytes_per_expert : -1;
    };
    size_t roomiest = 0;
    for (size_t service = 1; service < services.size(); ++service)
      roomiest = room(service) > room(roomiest) ? service : roomiest;
    if (room(roomiest) >= 0) place(index, expert, roomiest);
  }
  return plan;
}

// Adds the copy that helps most, if any does. `room` counts experts.
bool AddBestCopy(LayerModel& model, std::vector<int64_t>& room,
                 Copies& copies) {
  ReplicaChoice now = model.Place();
  std::vector<int> by_time(room.size());
  std::iota(by_time.begin(), by_time.end(), 0);
  std::ranges::stable_sort(by_time, {},
                           [&](int service) { return now.seconds[service]; });
  std::vector<int> takers;
  std::ranges::copy_if(by_time, std::back_inserter(takers),
                       [&](int service) { return room[service] > 0; });
  takers.resize(std::min(takers.size(), kTries));
  std::ranges::stable_sort(now.shares, std::greater(), &Share::rows);

  double best = model.SmoothFinish() * kWorthACopy;
  // The slowest may have nothing that can move, and the next may.
  for (auto giver = by_time.rbegin();
       giver != by_time.rend() && giver - by_time.rbegin() < 3; ++giver) {
    Share found = {.service = -1};
    for (size_t tried = 0; const Share& share : now.shares) {
      if (share.service != *giver || tried++ >= kTries) continue;
      for (const int taker : takers) {
        if (model.Holds(taker, share.expert)) continue;
        model.Add(taker, share.expert);
        if (const double finish = model.SmoothFinish(); finish < best) {
          best = finish;
          found = {share.expert, taker};
        }
        model.Undo(share.expert);
      }
    }
    if (found.service < 0) continue;
    model.Add(found.service, found.expert);
    copies[found.service].insert(found.expert);
    --room[found.service];
    return true;
  }
  return false;
}

}  // namespace

CopyPlan PlanCopies(const std::vector<PoolLayer>& layers,
                    const std::vector<PoolService>& services) {
  if (services.empty()) return CopyPlan(layers.size());
  std::vector<int64_t> spare;
  spare.reserve(services.size());
  for (const PoolService& service : services)
    spare.push_back(service.spare_bytes);
  CopyPlan plan = Restore(layers, services, spare);

  for (size_t index = 0; index < layers.size(); ++index) {
    const Copies restored = plan[index];
    Copies current = restored;
    std::vector<int64_t> room(services.size());
    bool current_fits = true;
    for (size_t service = 0; service < services.size(); ++service) {
      const auto& holdings = services[service].layers;
      if (!holdings[index].open) continue;
      const int64_t layers_left =
          std::count_if(holdings.begin() + index, holdings.end(),
                        [](const auto& holding) { return holding.open; });
      const int64_t pieces = std::max<int64_t>(spare[service], 0) /
                             holdings[index].bytes_per_expert;
      room[service] = (pieces + layers_left - 1) / layers_left;
      current[service].insert(holdings[index].extra.begin(),
                              holdings[index].extra.end());
      current_fits = current_fits && std::ssize(current[service]) -
                                             std::ssize(restored[service]) <=
                                         room[service];
    }

    LayerModel kept(layers[index], services, index);
    LayerModel fresh = kept;
    kept.Add(current);
    fresh.Add(restored);
    while (AddBestCopy(fresh, room, plan[index])) {
    }
    if (current_fits &&
        fresh.Finish() >=
            kept.Finish() *
                (current == restored ? kWorthFirstCopies : kWorthAChange))
      plan[index] = current;
    for (size_t service = 0; service < services.size(); ++service) {
      spare[service] -=
          (std::ssize(plan[index][service]) - std::ssize(restored[service])) *
          services[service].layers[index].bytes_per_expert;
    }
  }
  return plan;
}

}  // namespace moegate

#include "launcher/local_plan.h"

#include <random>

#include "base/testing.h"

namespace moegate {
namespace {

using testing::ElementsAre;

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr ModelSize kModel = {
    .experts = 100, .bytes_per_expert_id = kGiB, .client_bytes = 4 * kGiB};

std::vector<std::string> Plan(const LocalMachine& machine,
                              const LocalPoolOptions& options) {
  std::vector<std::string> lines;
  for (const PlannedService& service :
       Unwrap(PlanLocalServices(kModel, machine, options))) {
    lines.push_back(absl::StrCat(service.shard.ToString(), " ",
                                 service.device.ToString(), " ",
                                 service.threads));
  }
  return lines;
}

TEST(LocalPlanTest, DividesTheCores) {
  const LocalMachine machine = {.cores = 5, .free_bytes = 200 * kGiB};
  EXPECT_THAT(Plan(machine, {}), ElementsAre("0/1 cpu 5"));
  EXPECT_THAT(Plan(machine, {.shards = 2, .replicas = 2}),
              ElementsAre("0/2 cpu 2", "1/2 cpu 1", "0/2 cpu 1", "1/2 cpu 1"));
  EXPECT_THAT(PlanLocalServices(kModel, machine, {.replicas = 3}),
              FailsWith("need 300 GiB but only 200 GiB"));
}

TEST(LocalPlanTest, CountsTheGpusPadding) {
  ModelSize model = kModel;
  model.gpu_expansion = 2;
  const LocalMachine machine = {{{0, 40 * kGiB}}, 8, 200 * kGiB};
  // 30 GiB are left for experts, of 2.2 GiB each.
  EXPECT_EQ(
      Unwrap(PlanLocalServices(model, machine, {})).front().shard.Size(100),
      13);
}

TEST(LocalPlanTest, FillsTheGpusAndLeavesRoomForAClient) {
  const LocalMachine machine = {
      {{0, 40 * kGiB}, {2, 24 * kGiB}}, 8, 200 * kGiB};
  EXPECT_THAT(Plan(machine, {}),
              ElementsAre("0-26/100 cuda:0 1", "27-46/100 cuda:2 1",
                          "47-99/100 cpu 8"));
  EXPECT_THAT(Plan(machine, {.shards = 5}),
              ElementsAre("0/5 cuda:0 1", "1/5 cuda:2 1", "2/5 cpu 3",
                          "3/5 cpu 3", "4/5 cpu 2"));
  const std::vector devices = {Unwrap(Device::Parse("cuda:2")),
                               Unwrap(Device::Parse("cpu"))};
  EXPECT_THAT(Plan(machine, {.devices = devices}),
              ElementsAre("0/2 cuda:2 1", "1/2 cpu 8"));
  EXPECT_THAT(Plan(machine, {.replicas = 2, .devices = devices}),
              ElementsAre("0/1 cuda:2 1", "0/1 cpu 8"));
  EXPECT_THAT(
      Plan(machine, {.shards = 2, .replicas = 2, .devices = devices}),
      ElementsAre("0/2 cuda:2 1", "1/2 cpu 4", "0/2 cpu 4", "1/2 cuda:2 1"));
  EXPECT_THAT(
      PlanLocalServices(kModel, machine, {.shards = 1, .devices = devices}),
      FailsWith("2 devices for only 1 processes"));
}

TEST(LocalPlanTest, EveryExpertGetsItsReplicas) {
  std::mt19937 random(1);
  const auto below = [&](int limit) {
    return static_cast<int>(random() % limit);
  };
  for (int trial = 0; trial < 200; ++trial) {
    LocalMachine machine = {.cores = 4, .free_bytes = 1000 * kGiB};
    for (int gpu = below(4); gpu > 0; --gpu)
      machine.gpus.push_back({gpu, below(200) * kGiB});
    const LocalPoolOptions options = {.shards = below(2) * below(8),
                                      .replicas = 1 + below(3)};
    const std::vector<PlannedService> plan =
        Unwrap(PlanLocalServices(kModel, machine, options));
    for (int expert = 0; expert < kModel.experts; ++expert) {
      ASSERT_EQ(std::ranges::count_if(plan,
                                      [&](const auto& service) {
                                        return service.shard.Holds(expert);
                                      }),
                options.replicas);
    }
  }
}

}  // namespace
}  // namespace moegate

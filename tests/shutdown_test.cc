// Starts routers and expert services in this process, over real gRPC, and stops
// them under load in every order. The test's real checker is AddressSanitizer,
// which reports any callback that outlives what it uses.

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "absl/log/globals.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/testing.h"
#include "expert_service/expert_server.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/storage/synthetic_model.h"
#include "router/router_server.h"
#include "rpc/router_client.h"
#include "rpc/tensor.h"
#include "rpc/transport.h"

namespace moegate {
namespace {

constexpr int64_t kHidden = 512;
constexpr int kRounds = 200;

// A server with its own clock and metrics, so that they are freed with it.
template <typename Server>
struct Process {
  SystemClock clock;
  MetricsRegistry registry;
  std::unique_ptr<Server> server;
};

std::unique_ptr<Process<ExpertServer>> StartService(
    const Checkpoint& model, int64_t max_in_flight_bytes) {
  auto process = std::make_unique<Process<ExpertServer>>();
  process->server = Unwrap(ExpertServer::Start(
      {.address = {"127.0.0.1", 0}, .service = {max_in_flight_bytes}},
      process->clock, process->registry));
  process->server->Serve(Unwrap(ExpertStore::Load(
      model.spec(), model.source(),
      {.holds_layer = [](int) { return true; },
       .holds_expert = [](int) { return true; },
       .create_backend =
           [](const ModelProfile& profile) {
             return CreateCpuBackend(profile.limits(),
                                     std::make_shared<ThreadPool>(1));
           },
       .progress = [](int64_t, int64_t) { return absl::OkStatus(); }})));
  return process;
}

std::unique_ptr<Process<RouterServer>> StartRouter(
    const Checkpoint& model, std::vector<Address> services) {
  auto process = std::make_unique<Process<RouterServer>>();
  process->server = Unwrap(RouterServer::Start(
      model, {.experts = std::move(services)}, {"127.0.0.1", 0}, {},
      process->clock, process->registry));
  return process;
}

v1::ForwardRequest MakeRequest(int64_t tokens) {
  v1::ForwardRequest request;
  request.set_layer("0");
  // Every element is about 0.75.
  *request.mutable_hidden_states() =
      MakeTensor(v1::DATA_TYPE_F32, std::array{tokens, kHidden},
                 absl::Cord(std::string(tokens * kHidden * 4, '\x3f')));
  return request;
}

// Calls a router from several threads until it is destroyed. The calls are
// unary and streamed, short and in chunks, and some miss their deadlines.
class Callers {
 public:
  Callers(const Address& router, uint32_t seed)
      : client_(Unwrap(RouterClient::Create(router.ToString()))) {
    for (uint32_t i = 0; i < 4; ++i)
      threads_.emplace_back(
          [this, seed, i] { CallUntilStopped(4 * seed + i); });
  }
  ~Callers() { stopping_ = true; }

  bool AwaitAnswers(int count) {
    const absl::MutexLock lock(mutex_);
    const auto enough = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return answers_ >= count;
    };
    return mutex_.AwaitWithTimeout(absl::Condition(&enough), absl::Seconds(60));
  }

 private:
  void CallUntilStopped(uint32_t seed) {
    std::mt19937 random(seed);
    while (!stopping_) {
      const v1::ForwardRequest request =
          MakeRequest(std::array{1, 1, 3, 3, 70, 600}[random() % 6]);
      const absl::Duration timeout = random() % 3 == 0
                                         ? absl::Microseconds(random() % 3000)
                                         : absl::Milliseconds(100);
      const absl::StatusOr<v1::ForwardResponse> reply =
          random() % 3 == 0 ? client_->ForwardUnary(request, timeout)
                            : client_->Forward(request, timeout);
      if (!reply.ok()) {
        EXPECT_THAT(reply.status().code(),
                    testing::AnyOf(absl::StatusCode::kUnavailable,
                                   absl::StatusCode::kCancelled,
                                   absl::StatusCode::kDeadlineExceeded,
                                   absl::StatusCode::kResourceExhausted))
            << reply.status();
        // Calls to a stopped router fail at once, and would take all the CPU.
        absl::SleepFor(absl::Milliseconds(1));
        continue;
      }
      EXPECT_EQ(reply->output().data().size(),
                request.hidden_states().data().size());
      const absl::MutexLock lock(mutex_);
      ++answers_;
    }
  }

  const std::unique_ptr<RouterClient> client_;
  std::atomic<bool> stopping_ = false;
  absl::Mutex mutex_;
  int answers_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> threads_;
};

TEST(ShutdownTest, ServersAndCallersStopUnderLoadInAnyOrder) {
  ConfigureProcess();
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  const std::filesystem::path folder = TestFolder();
  ASSERT_THAT(WriteSyntheticCheckpoint(
                  {.experts = 4, .hidden = kHidden, .width = 4}, folder),
              IsOk());
  const Checkpoint model = Unwrap(Checkpoint::Open(folder.string()));

  for (uint32_t round = 0; round < kRounds; ++round) {
    SCOPED_TRACE(absl::StrCat("round ", round));
    std::mt19937 random(round);
    // Services that take one request at a time make work wait in the router.
    const int64_t limit = round % 4 == 0 ? 1 : 64 << 20;
    auto first = StartService(model, limit);
    auto second = StartService(model, limit);
    auto router = StartRouter(
        model, {first->server->address(), second->server->address()});
    auto callers = std::make_unique<Callers>(router->server->address(), round);
    ASSERT_TRUE(callers->AwaitAnswers(1 + random() % 6));

    const auto stop = [&](auto& process) {
      if (random() % 16 == 0) process->server->Drain();
      process = nullptr;
    };
    std::vector<std::function<void()>> steps = {
        [&] { stop(first); }, [&] { stop(second); }, [&] { stop(router); },
        [&] { callers = nullptr; }};
    std::ranges::shuffle(steps, random);
    for (const std::function<void()>& step : steps) step();
  }
}

}  // namespace
}  // namespace moegate

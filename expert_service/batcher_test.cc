#include "expert_service/batcher.h"

#include <functional>
#include <future>
#include <numeric>
#include <thread>

#include "absl/synchronization/notification.h"
#include "base/fake_clock.h"
#include "base/testing.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/storage/synthetic_model.h"
#include "rpc/tensor.h"

namespace moegate {
namespace {

using testing::ElementsAre;

constexpr int64_t kHidden = 16;
constexpr absl::Duration kTick = absl::Nanoseconds(1);

// Records each batch's size, and holds the first until it is released.
struct HeldBackend final : Backend {
  std::string description() const override { return "held"; }
  absl::StatusOr<int64_t> FreeBytes() override { return 0; }
  std::optional<double> Utilization() override { return std::nullopt; }
  int64_t BytesFor(const ExpertShape& /*shape*/) const override { return 0; }
  absl::StatusOr<std::unique_ptr<ResidentExpert>> Load(
      const ExpertSource& /*source*/) override {
    return nullptr;
  }

  absl::Status Run(const Batch& batch,
                   absl::FunctionRef<bool()> pause) override {
    batch_rows.push_back(batch.rows.size());
    if (batch_rows.size() == 1) started.Notify();
    released.WaitForNotification();
    if (during_batch) during_batch(batch.rows.size(), pause);
    return fault.ok() ? real->Run(batch, pause) : fault;
  }

  Backend* real = nullptr;
  absl::Status fault;
  std::function<void(size_t rows, absl::FunctionRef<bool()> pause)>
      during_batch;
  absl::Notification started;
  absl::Notification released;
  std::vector<size_t> batch_rows;
};

v1::Work MakeWork(const std::string& layer, int rows,
                  v1::DataType dtype = v1::DATA_TYPE_F32) {
  v1::Work work;
  work.set_layer(layer);
  *work.mutable_rows() =
      MakeTensor(dtype, std::array<int64_t, 2>{rows, kHidden}, {});
  for (int i = 0; i < rows * kHidden; ++i)
    work.mutable_rows()->add_values(static_cast<float>(i + rows) / 64);
  for (int row = 0; row < rows; ++row) {
    work.add_assignment_counts(1);
    work.add_experts(2 * (row % 4));
    work.add_weights(0.5F);
  }
  return work;
}

class BatcherTest : public testing::Test {
 protected:
  BatcherTest() {
    store_ = Unwrap(ExpertStore::Load(
        SyntheticSpec({.layers = 2, .hidden = kHidden}),
        std::make_shared<SyntheticSource>(),
        {.holds_layer = [](int) { return true; },
         .holds_expert = [](int id) { return id % 2 == 0; },
         .create_backend =
             [](const ModelProfile& profile) {
               return CreateCpuBackend(profile.limits(),
                                       std::make_shared<ThreadPool>(1));
             },
         .memory_budget =
             9 *
             Unwrap(CreateCpuBackend({kHidden, 32},
                                     std::make_shared<ThreadPool>(1)))
                 ->BytesFor({WeightFormat::Plain(DType::kBf16), kHidden, 32}),
         .progress = [](int64_t, int64_t) { return absl::OkStatus(); }}));

    backend_.real = &store_->backend();
  }

  std::future<absl::StatusOr<v1::PartialSums>> Submit(
      v1::Work work, std::shared_ptr<Call> call = std::make_shared<Call>()) {
    std::promise<absl::StatusOr<v1::PartialSums>> promise;
    auto future = promise.get_future();
    batcher_->Submit(Unwrap(CheckWork(std::move(work), *store_)),
                     std::move(call),
                     [promise = std::move(promise)](
                         absl::StatusOr<v1::PartialSums> result) mutable {
                       promise.set_value(std::move(result));
                     });
    return future;
  }

  // Serves one caller in a batch of 10 ms, while enough work arrives for the
  // next layer that the batcher then waits for that caller. Returns that work's
  // result.
  std::future<absl::StatusOr<v1::PartialSums>> StartWaitingForACaller() {
    auto served = Submit(MakeWork("0", 1));
    backend_.started.WaitForNotification();
    auto waiting = Submit(MakeWork("1", 4));
    clock_.Advance(absl::Milliseconds(10));
    backend_.released.Notify();
    served.wait();
    while (!clock_.has_timers() && batcher_->load().queued_requests() > 0)
      std::this_thread::yield();
    return waiting;
  }

  prometheus::Registry registry_;
  FakeClock clock_;
  ServiceMetrics metrics_{registry_, clock_};
  std::unique_ptr<ExpertStore> store_;
  HeldBackend backend_;
  std::unique_ptr<Batcher> batcher_ =
      std::make_unique<Batcher>(backend_, kHidden, clock_, metrics_);
};

TEST_F(BatcherTest, MergesWaitingWorkOfOneLayerAndTypeWithoutChangingIt) {
  auto alone = Submit(MakeWork("0", 2));
  backend_.started.WaitForNotification();
  Submit(MakeWork("0", 3));
  Submit(MakeWork("1", 10));
  auto last = Submit(MakeWork("0", 20, v1::DATA_TYPE_BF16));
  auto merged = Submit(MakeWork("0", 2));
  EXPECT_EQ(batcher_->load().queued_requests(), 5);
  EXPECT_EQ(batcher_->load().queued_assignments(), 37);
  backend_.released.Notify();
  ASSERT_THAT(last.get(), IsOk());
  EXPECT_THAT(backend_.batch_rows, ElementsAre(2, 10, 5, 20));
  EXPECT_EQ(Unwrap(merged.get()).rows().data(),
            Unwrap(alone.get()).rows().data());
  EXPECT_EQ(batcher_->load().queued_assignments(), 0);
}

TEST_F(BatcherTest, ShortWorkOvertakesLongWorkThatHasStarted) {
  auto slow = Submit(MakeWork("0", 2000));
  backend_.started.WaitForNotification();
  Submit(MakeWork("0", 100));
  std::promise<bool> overtook;
  batcher_->Submit(Unwrap(CheckWork(MakeWork("1", 1), *store_)),
                   std::make_shared<Call>(), [&](const auto&) {
                     overtook.set_value(slow.wait_for(std::chrono::seconds(
                                            0)) == std::future_status::timeout);
                   });
  backend_.released.Notify();
  EXPECT_TRUE(overtook.get_future().get());
}

TEST_F(BatcherTest, ALongBatchKeepsAThirdOfTheTime) {
  std::vector<size_t> batches_started;
  backend_.during_batch = [&](size_t rows, absl::FunctionRef<bool()> pause) {
    if (rows <= kMaxShortRows) return clock_.Advance(absl::Milliseconds(10));
    const auto pause_after = [&](absl::Duration time) {
      clock_.Advance(time);
      pause();
      batches_started.push_back(backend_.batch_rows.size());
    };
    Submit(MakeWork("1", 1));
    pause_after(absl::ZeroDuration());
    Submit(MakeWork("1", 1));
    pause_after(absl::Milliseconds(5) - kTick);
    pause_after(kTick);
  };
  backend_.released.Notify();
  const v1::PartialSums sums = Unwrap(Submit(MakeWork("0", 100)).get());
  EXPECT_THAT(batches_started, ElementsAre(2, 2, 3));
  EXPECT_DOUBLE_EQ(sums.service_seconds(), 0.025);
}

TEST_F(BatcherTest, ACallerThatReturnsInTimeJoinsTheNextBatch) {
  [[maybe_unused]] auto waiting = StartWaitingForACaller();
  clock_.Advance(absl::Milliseconds(5) - kTick);
  EXPECT_THAT(Submit(MakeWork("1", 1)).get(), IsOk());
  EXPECT_THAT(backend_.batch_rows, ElementsAre(1, 5));
  EXPECT_FALSE(clock_.has_timers());
}

TEST_F(BatcherTest, TheWaitForACallerEndsAfterHalfABatchsTime) {
  auto waiting = StartWaitingForACaller();
  clock_.Advance(absl::Milliseconds(5));
  EXPECT_DOUBLE_EQ(Unwrap(waiting.get()).service_seconds(), 0.015);
}

TEST_F(BatcherTest, ALongRequestEndsTheWaitForACaller) {
  [[maybe_unused]] auto waiting = StartWaitingForACaller();
  EXPECT_THAT(Submit(MakeWork("1", 100)).get(), IsOk());
  EXPECT_THAT(backend_.batch_rows, ElementsAre(1, 4, 100));
}

TEST_F(BatcherTest, StoppingEndsTheWaitAndLeavesNoTimer) {
  auto waiting = StartWaitingForACaller();
  batcher_.reset();
  EXPECT_THAT(waiting.get(), IsOk());
  EXPECT_FALSE(clock_.has_timers());
}

// The clock stands still between batches, so any wait would never end.
TEST_F(BatcherTest, ALoneCallerNeverWaits) {
  backend_.during_batch = [&](size_t, absl::FunctionRef<bool()>) {
    clock_.Advance(absl::Milliseconds(10));
  };
  backend_.released.Notify();
  for (const char* layer : {"0", "1", "0"})
    EXPECT_THAT(Submit(MakeWork(layer, 4)).get(), IsOk());
  EXPECT_THAT(batcher_->RunBetweenBatches([] { return absl::OkStatus(); }),
              IsOk());
}

TEST_F(BatcherTest, ReportsABatchThatIsFarPastItsTimeAsStalled) {
  auto result = Submit(MakeWork("0", 1));
  backend_.started.WaitForNotification();
  clock_.Advance(
      absl::Seconds(0.25 + 6 * batcher_->load().short_backlog_seconds()) -
      kTick);
  EXPECT_FALSE(batcher_->load().stalled());
  clock_.Advance(3 * kTick);
  EXPECT_TRUE(batcher_->load().stalled());
  backend_.released.Notify();
  result.wait();
  EXPECT_FALSE(batcher_->load().stalled());
}

TEST_F(BatcherTest, CopiesComeAndGoWithinTheBudgetButTheShardStays) {
  const CheckedWork before = Unwrap(CheckWork(MakeWork("0", 1), *store_));
  EXPECT_THAT(store_->SetCopy("0", 0, false), FailsWith("own shard"));
  EXPECT_THAT(store_->SetCopy("0", 8, true), FailsWith("has no expert 8"));
  const int64_t room = store_->Holdings().spare_bytes() /
                       store_->Holdings().layers(0).expert_bytes();
  ASSERT_EQ(room, 1);
  ASSERT_THAT(store_->SetCopy("0", 3, true), IsOk());
  EXPECT_THAT(store_->Holdings().layers(0).copies(), ElementsAre(3));
  EXPECT_EQ(before.layer->experts[3], nullptr);
  EXPECT_THAT(store_->SetCopy("1", 5, true), FailsWith("--memory leaves"));
  ASSERT_THAT(store_->SetCopy("0", 3, false), IsOk());
  EXPECT_THAT(store_->SetCopy("1", 5, true), IsOk());
}

TEST(RateMeterTest, LearnsBothRatesAndFollowsAChangeWithinAFewProbes) {
  const ExpertCost cost = {1e6, 1e6};
  Rates truth = {1 / 2e12, 1 / 5e14};
  RateMeter meter;
  absl::Time now = absl::UnixEpoch();
  const auto observe = [&](int64_t count, absl::Duration gap) {
    const std::vector<int64_t> rows = {count, 0, count};
    meter.Observe(cost, rows, absl::Seconds(BatchSeconds(truth, cost, rows)),
                  now += gap);
  };
  for (int batch = 0; batch < 400; ++batch)
    observe(batch % 2 == 0 ? 1 : 4000, absl::Milliseconds(1));
  EXPECT_NEAR(meter.rates().seconds_per_byte / truth.seconds_per_byte, 1, 0.05);
  EXPECT_NEAR(meter.rates().seconds_per_flop / truth.seconds_per_flop, 1, 0.05);
  truth.seconds_per_byte *= 4;
  for (int probe = 0; probe < 3; ++probe) observe(1, absl::Milliseconds(200));
  EXPECT_NEAR(meter.rates().seconds_per_byte / truth.seconds_per_byte, 1, 0.1);
}

TEST_F(BatcherTest, AbandonedWorkStopsOrNeverStarts) {
  const auto call = std::make_shared<Call>();
  auto running = Submit(MakeWork("0", 1), call);
  backend_.started.WaitForNotification();
  auto waiting = Submit(MakeWork("0", 2), call);
  auto wanted = Submit(MakeWork("0", 4));
  call->Abandon(absl::DeadlineExceededError("late"));
  backend_.released.Notify();
  EXPECT_THAT(running.get(), FailsWith("CANCELLED"));
  EXPECT_THAT(waiting.get(), FailsWith("late"));
  EXPECT_THAT(wanted.get(), IsOk());
  EXPECT_THAT(backend_.batch_rows, ElementsAre(1, 4));
}

TEST_F(BatcherTest, ADeviceErrorEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  backend_.fault = absl::InternalError("the GPU fell off the bus");
  backend_.released.Notify();
  EXPECT_EXIT(Submit(MakeWork("0", 1)).wait(), testing::ExitedWithCode(1),
              "fell off the bus");
}

TEST_F(BatcherTest, WorkIsCheckedBeforeItIsQueued) {
  const auto check = [&](auto change) {
    v1::Work work = MakeWork("0", 2);
    change(work);
    return CheckWork(work, *store_);
  };
  EXPECT_THAT(check([](v1::Work& work) { work.set_layer("2"); }),
              FailsWith("layer \"2\" is not held"));
  for (const int expert : {-1, 1, 8}) {
    EXPECT_THAT(
        check([&](v1::Work& work) { work.set_experts(1, expert); }),
        FailsWith(absl::StrCat("expert ", expert, " of layer 0 is not held")));
  }
  EXPECT_THAT(check([](v1::Work& work) { work.add_assignment_counts(0); }),
              FailsWith("[2, 16] but must have [3, 16]"));
  EXPECT_THAT(check([](v1::Work& work) { work.add_weights(1); }),
              FailsWith("2 experts and 3 weights"));
  EXPECT_THAT(check([](v1::Work& work) {
                work.set_assignment_counts(0, 0xffffffff);
                work.set_assignment_counts(1, 3);
              }),
              FailsWith("4294967298 assignments"));
  EXPECT_THAT(check([](v1::Work& work) {
                work.set_assignment_counts(0, 2);
                work.set_assignment_counts(1, 0);
                work.set_experts(1, 0);
              }),
              FailsWith("must ascend"));
}

}  // namespace
}  // namespace moegate

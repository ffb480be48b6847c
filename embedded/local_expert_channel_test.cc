#include "embedded/local_expert_channel.h"

#include <array>
#include <optional>
#include <vector>

#include "base/fake_clock.h"
#include "base/testing.h"
#include "model/storage/synthetic_model.h"
#include "rpc/tensor.h"

namespace moegate {
namespace {

constexpr int64_t kHidden = 16;

// Runs a test's function in place of each batch.
class ScriptedBackend final : public Backend {
 public:
  using Script =
      std::function<absl::Status(const Batch&, absl::FunctionRef<bool()>)>;

  explicit ScriptedBackend(const Script& script) : script_(script) {}

  std::string description() const override { return "scripted"; }
  absl::StatusOr<int64_t> FreeBytes() override { return 1 << 30; }
  std::optional<double> Utilization() override { return std::nullopt; }
  int64_t BytesFor(const ExpertShape& /*shape*/) const override { return 1; }
  absl::StatusOr<std::unique_ptr<ResidentExpert>> Load(
      const ExpertSource& source) override {
    return std::make_unique<ResidentExpert>(source.shape);
  }
  absl::Status Run(const Batch& batch,
                   absl::FunctionRef<bool()> yield) override {
    return script_(batch, yield);
  }

 private:
  const Script& script_;
};

class LocalExpertChannelTest : public testing::Test {
 protected:
  LocalExpertChannelTest() {
    service_.Serve(Unwrap(ExpertStore::Load(
        SyntheticSpec({.layers = 1, .hidden = kHidden}),
        std::make_shared<SyntheticSource>(),
        {.holds_layer = [](int) { return true; },
         .holds_expert = [](int) { return true; },
         .create_backend =
             [this](const ModelProfile&) {
               return std::make_unique<ScriptedBackend>(script_);
             },
         .progress = [](int64_t, int64_t) { return absl::OkStatus(); }})));
    channel_->Start();
  }

  // The service computes inside Send, so the result is there on return.
  absl::StatusOr<v1::PartialSums> Send(
      absl::Duration time_left = absl::InfiniteDuration()) {
    v1::Work work;
    work.set_layer("0");
    *work.mutable_rows() = MakeTensor(
        v1::DATA_TYPE_F32, std::array<int64_t, 2>{1, kHidden}, row_.AsCord());
    work.add_assignment_counts(1);
    work.add_experts(0);
    work.add_weights(1);
    std::vector<absl::StatusOr<v1::PartialSums>> results;
    channel_->Send(std::move(work), time_left,
                   [&](absl::StatusOr<v1::PartialSums> result) {
                     results.push_back(std::move(result));
                   });
    CHECK_EQ(results.size(), 1U);
    return results.front();
  }

  const Buffer row_{kHidden * 4};
  FakeClock clock_;
  prometheus::Registry registry_;
  ScriptedBackend::Script script_;
  absl::Status device_failure_;
  ExpertService service_{
      {.batcher = {.inline_work = BatcherOptions::Inline::kAll,
                   .on_device_failure =
                       [this](const absl::Status& cause) {
                         device_failure_ = cause;
                       }}},
      clock_,
      registry_};
  std::vector<v1::ServiceState> states_;
  absl::Status closed_;
  const std::shared_ptr<ExpertChannel> channel_ =
      LocalExpertChannelFactory(service_, clock_)(
          {}, {[this](const v1::ComputeResponse& response) {
                 if (response.has_holdings())
                   states_.push_back(response.holdings().state());
               },
               [this](const absl::Status& cause) { closed_ = cause; }});
};

TEST_F(LocalExpertChannelTest, CopiesNeitherTheRowsNorTheSums) {
  BatchRow seen;
  script_ = [&](const Batch& batch, absl::FunctionRef<bool()>) {
    seen = batch.rows.front();
    return absl::OkStatus();
  };
  const v1::PartialSums sums = Unwrap(Send());
  EXPECT_EQ(seen.input, row_.data());
  EXPECT_EQ(seen.output, Buffer(sums.rows().data()).data());
  EXPECT_THAT(states_, testing::ElementsAre(v1::SERVICE_STATE_READY));
}

TEST_F(LocalExpertChannelTest, ADeadlineStopsTheBatch) {
  script_ = [&](const Batch&, absl::FunctionRef<bool()> yield) {
    EXPECT_FALSE(yield());
    clock_.Advance(absl::Seconds(2));
    EXPECT_TRUE(yield());
    return absl::CancelledError();
  };
  EXPECT_THAT(Send(absl::Seconds(1)), FailsWith("DEADLINE_EXCEEDED"));
}

TEST_F(LocalExpertChannelTest, AFailedDeviceStopsTheServiceAndNotTheProcess) {
  script_ = [](const Batch&, absl::FunctionRef<bool()>) {
    return absl::InternalError("the device fell off the bus");
  };
  EXPECT_THAT(Send(), FailsWith("UNAVAILABLE: the device fell off"));
  EXPECT_THAT(device_failure_, FailsWith("fell off"));
  EXPECT_THAT(states_, testing::ElementsAre(v1::SERVICE_STATE_READY,
                                            v1::SERVICE_STATE_DRAINING));
}

TEST_F(LocalExpertChannelTest, ClosingFailsTheWorkInFlightAndAllThatFollows) {
  script_ = [&](const Batch&, absl::FunctionRef<bool()>) {
    channel_->Close("enough");
    return absl::OkStatus();
  };
  EXPECT_THAT(Send(), FailsWith("UNAVAILABLE: enough"));
  EXPECT_THAT(closed_, FailsWith("enough"));
  EXPECT_THAT(Send(), FailsWith("UNAVAILABLE"));
}

}  // namespace
}  // namespace moegate

#include "expert_service/batcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/notification.h"
#include "rpc/load.h"
#include "rpc/tensor.h"

namespace moegate {
namespace {

bool IsLong(const Job& job) { return job.work.rows() > kMaxShortRows; }

// Adds the job to the load if `sign` is 1, and removes it if `sign` is -1.
void UpdateLoad(const Job& job, int sign, v1::Load& load) {
  load.set_queued_requests(load.queued_requests() + sign);
  load.set_queued_assignments(load.queued_assignments() +
                              sign * job.work.assignments());
  const double seconds = sign * job.seconds;
  IsLong(job)
      ? load.set_long_backlog_seconds(load.long_backlog_seconds() + seconds)
      : load.set_short_backlog_seconds(load.short_backlog_seconds() + seconds);
  // Do not let rounding errors accumulate.
  if (load.queued_requests() == 0) load.Clear();
}

void AddRows(const CheckedWork& work, std::vector<int64_t>& by_expert) {
  by_expert.resize(work.layer->experts.size());
  for (const int32_t expert : work.message.experts()) ++by_expert[expert];
}

}  // namespace

Batcher::Batcher(Backend& backend, int64_t hidden, Clock& clock,
                 ServiceMetrics& metrics, BatcherOptions options)
    : backend_(backend),
      hidden_(hidden),
      clock_(clock),
      metrics_(metrics),
      options_(std::move(options)),
      thread_([this] {
        while (RunRound()) {
        }
      }) {}

Batcher::~Batcher() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void Batcher::Submit(CheckedWork work, std::shared_ptr<Call> call,
                     Done<v1::PartialSums> done) {
  std::vector<int64_t> rows;
  AddRows(work, rows);
  Job job = {std::move(work), std::move(call), std::move(done), clock_.Now()};
  metrics_.queue_depth.Increment();
  absl::ReleasableMutexLock lock(mutex_);
  job.seconds = BatchSeconds(meter_.rates(), job.work.layer->cost, rows);
  UpdateLoad(job, 1, load_);
  --expected_callers_;
  if (!MayRunInline(job) || backend_in_use_ || HasWork() ||
      !ExpectsNoCallers()) {
    (IsLong(job) ? long_ : short_).Push(std::move(job));
    return;
  }
  backend_in_use_ = true;
  lock.Release();
  std::vector<Job> alone;
  alone.push_back(std::move(job));
  RunBatch(std::move(alone));
  ReleaseBackend();
}

bool Batcher::MayRunInline(const Job& job) const {
  if (options_.inline_work != BatcherOptions::Inline::kTiny)
    return options_.inline_work == BatcherOptions::Inline::kAll;
  // The submitting thread also reads heartbeats, so a prediction is not trusted
  // alone: the last batch must really have been this quick.
  constexpr double kTinySeconds = 50e-6;
  return !IsLong(job) &&
         std::max(job.seconds, last_batch_seconds_) <= kTinySeconds;
}

void Batcher::ReleaseBackend() {
  const absl::MutexLock lock(mutex_);
  backend_in_use_ = false;
}

absl::Status Batcher::RunBetweenBatches(
    absl::FunctionRef<absl::Status()> task) {
  absl::Status result;
  absl::Notification finished;
  {
    const absl::MutexLock lock(mutex_);
    tasks_.emplace_back([&] {
      result = task();
      finished.Notify();
    });
  }
  finished.WaitForNotification();
  return result;
}

v1::Load Batcher::load() const {
  const absl::MutexLock lock(mutex_);
  v1::Load load = load_;
  load.set_short_saving(savings_[0]);
  load.set_long_saving(savings_[1]);
  load.set_stalled(clock_.Now() > stalled_at_);
  load.set_seconds_per_byte(meter_.rates().seconds_per_byte);
  load.set_seconds_per_flop(meter_.rates().seconds_per_flop);
  return load;
}

bool Batcher::RunRound() {
  absl::AnyInvocable<void()> task;
  {
    const absl::MutexLock lock(mutex_,
                               absl::Condition(this, &Batcher::CanStartRound));
    backend_in_use_ = true;
    WaitForNextLayer();
    if (short_.empty() && long_.empty() && tasks_.empty()) return false;
    if (!tasks_.empty()) {
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
  }
  if (task) RunWithStallCheck(0, task);
  RunBatch(TakeBatch(/*long_jobs=*/false));
  RunBatch(TakeBatch(/*long_jobs=*/true));
  ReleaseBackend();
  return true;
}

std::vector<Job> Batcher::TakeBatch(bool long_jobs) {
  const absl::MutexLock lock(mutex_);
  SweepQueue& queue = long_jobs ? long_ : short_;
  if (queue.empty()) return {};
  return queue.TakeBatch(
      long_jobs ? MaxBatchRows(hidden_) : MaxNestedBatchRows(hidden_),
      options_.merge ? std::numeric_limits<size_t>::max() : 1);
}

void Batcher::RunBatch(std::vector<Job> jobs) {
  std::erase_if(jobs, [this](Job& job) {
    const bool abandoned = job.call->abandoned();
    if (abandoned) Finish(job, job.call->reason());
    return abandoned;
  });
  if (jobs.empty()) return;

  const absl::Time start = clock_.Now();
  const bool is_long = IsLong(jobs.front());
  absl::Duration interrupted;
  const auto pause = [&] {
    if (is_long) interrupted += RunShortJobs();
    return std::ranges::all_of(
        jobs, [](const Job& job) { return job.call->abandoned(); });
  };
  const DType dtype = jobs.front().work.dtype;
  const ResidentLayer& layer = *jobs.front().work.layer;
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  std::vector<BatchRow> rows;
  std::vector<int64_t> rows_by_expert;
  for (Job& job : jobs) {
    metrics_.queue_time.RecordSince(job.arrival);
    AddRows(job.work, rows_by_expert);
    v1::Work& work = job.work.message;
    const int64_t row_bytes = hidden_ * ByteSize(dtype);
    const std::byte* input =
        inputs.emplace_back(ActivationBytes(work.rows(), dtype)).data();
    std::byte* output =
        outputs.emplace_back(job.work.rows() * row_bytes).data();
    work.mutable_rows()->clear_data();
    for (size_t first = 0; const uint32_t count : work.assignment_counts()) {
      rows.push_back({input, output,
                      std::span(work.experts()).subspan(first, count),
                      std::span(work.weights()).subspan(first, count)});
      input += row_bytes;
      output += row_bytes;
      first += count;
    }
    if (is_long) interrupted += RunShortJobs();
  }
  double unmerged_seconds = 0;
  for (const Job& job : jobs) unmerged_seconds += job.seconds;
  // The rates have changed little since each job's own time was predicted, so
  // the two predictions can be compared.
  const double seconds =
      BatchSeconds(RatesOf(load()), layer.cost, rows_by_expert);
  absl::Status status;
  RunWithStallCheck(seconds, [&] {
    status = backend_.Run({dtype, layer.experts, rows}, pause);
  });
  if (!status.ok() && !absl::IsCancelled(status)) {
    options_.on_device_failure(status);
    status = absl::UnavailableError(status.message());
  }
  const absl::Time end = metrics_.compute_time.RecordSince(start + interrupted);
  metrics_.batch_rows.Observe(static_cast<double>(rows.size()));
  metrics_.batch_requests.Observe(static_cast<double>(jobs.size()));
  if (status.ok()) {
    metrics_.CountTokens(*layer.stored, rows_by_expert);
    const absl::MutexLock lock(mutex_);
    last_batch_seconds_ = absl::ToDoubleSeconds(end - start);
    meter_.Observe(layer.cost, rows_by_expert, end - start - interrupted, end);
    double& saving = savings_[is_long ? 1 : 0];
    saving = (saving + (jobs.size() > 1 && seconds < unmerged_seconds
                            ? 1 - seconds / unmerged_seconds
                            : 0)) /
             2;
    if (!is_long && options_.merge) PlanWaitForNextLayer(jobs, end - start);
  }

  for (size_t i = 0; i < jobs.size(); ++i) {
    v1::PartialSums sums;
    *sums.mutable_rows() =
        MakeTensor(ToProto(dtype), jobs[i].work.message.rows().shape(),
                   outputs[i].AsCord());
    sums.set_service_seconds(absl::ToDoubleSeconds(end - jobs[i].arrival));
    Finish(jobs[i], status.ok()
                        ? absl::StatusOr<v1::PartialSums>(std::move(sums))
                        : status);
  }
}

void Batcher::RunWithStallCheck(double expected_seconds,
                                absl::FunctionRef<void()> work) {
  const absl::Time start = clock_.Now();
  // This may run inside a long batch, whose limit is put back afterwards and
  // extended by the time taken here.
  absl::Time outer;
  {
    const absl::MutexLock lock(mutex_);
    outer = std::exchange(stalled_at_,
                          start + absl::Seconds(0.25 + 6 * expected_seconds));
  }
  work();
  const absl::MutexLock lock(mutex_);
  stalled_at_ = outer + (clock_.Now() - start);
}

absl::Duration Batcher::RunShortJobs() {
  const absl::Time start = clock_.Now();
  if (start < next_short_jobs_) return absl::ZeroDuration();
  RunBatch(TakeBatch(/*long_jobs=*/false));
  const absl::Time end = clock_.Now();
  // The long batch keeps a third of the time, however many short jobs come.
  next_short_jobs_ = end + (end - start) / 2;
  return end - start;
}

// The callers just served send their next layer a moment after the next batch
// would start, so without a wait they would never join it. Waiting helps when
// there are enough rows to share experts, yet few enough that reading the
// weights takes longer than the arithmetic.
void Batcher::PlanWaitForNextLayer(const std::vector<Job>& served,
                                   absl::Duration batch_time) {
  const ResidentLayer& layer = *served.front().work.layer;
  const auto held = static_cast<double>(std::ranges::count_if(
      layer.experts, [](const auto& expert) { return expert != nullptr; }));
  int64_t assignments = 0;
  for (const Job& job : served) assignments += job.work.assignments();
  const Rates& rates = meter_.rates();
  const bool worth_waiting =
      load_.queued_requests() > 1 &&
      static_cast<double>(load_.queued_assignments()) >= held &&
      rates.ArithmeticSeconds(layer.cost,
                              static_cast<double>(assignments) / held) <
          rates.ReadSeconds(layer.cost);
  expected_callers_ = worth_waiting ? std::ssize(served) : 0;
  wait_until_ = clock_.Now() + batch_time / 2;
}

void Batcher::WaitForNextLayer() {
  if (ExpectsNoCallers() || clock_.Now() >= wait_until_) return;
  timer_ended_ = false;
  // The clock destroys the action, and so runs this, whether the timer fires or
  // is cancelled.
  absl::Cleanup report_end = [this] {
    const absl::MutexLock lock(mutex_);
    timer_ended_ = true;
  };
  const Clock::TimerId timer =
      clock_.SetTimer(wait_until_, [report_end = std::move(report_end)] {});
  mutex_.Await(absl::Condition(this, &Batcher::CanStopWaiting));
  mutex_.unlock();
  clock_.CancelTimer(timer);
  mutex_.lock();
  // The timer may be firing on the clock's thread, and must not outlive `this`.
  mutex_.Await(absl::Condition(&timer_ended_));
}

void Batcher::Finish(Job& job, absl::StatusOr<v1::PartialSums> result) {
  {
    // Do this before replying, so that the reply's load does not count this
    // job.
    const absl::MutexLock lock(mutex_);
    UpdateLoad(job, -1, load_);
  }
  metrics_.queue_depth.Decrement();
  job.done(std::move(result));
}

}  // namespace moegate

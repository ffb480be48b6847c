#include "kernels/cuda/lane.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/cuda/cublas_plan.h"

namespace moegate {
namespace {

// A batch's commands depend on its numbers of rows, slots and tiles. With no
// more rows than this, the same numbers soon come again.
constexpr int64_t kMaxGraphRows = 4;

// Copying this many rows takes about a tenth of a millisecond.
constexpr int64_t kRowsBetweenYields = 256;

absl::Status Yield(absl::FunctionRef<bool()> yield) {
  return yield() ? absl::CancelledError("the batch was abandoned")
                 : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Lane>> Lane::Create(Gpu& gpu,
                                                   const BackendLimits& limits,
                                                   int64_t bytes, bool urgent) {
  const PlanSize one_row = PlanSize::Of(limits, DType::kF32, limits.max_experts,
                                        1, limits.max_experts);
  const int64_t host_bytes =
      std::max({bytes / 8, one_row.host_bytes, MinStagingBytes(limits)});
  const int64_t device_bytes =
      RoundUp(std::max({bytes, one_row.device_bytes, host_bytes}), 256);
  const int64_t cublas_bytes =
      gpu.features().has_cublas
          ? std::max(bytes / 8, MinCublasWorkspaceBytes(limits))
          : 0;
  std::unique_ptr<Lane> lane(new Lane(limits));
  ASSIGN_OR_RETURN(lane->host_, gpu.AllocatePinned(host_bytes));
  ASSIGN_OR_RETURN(lane->device_, gpu.Allocate(device_bytes + cublas_bytes));
  const std::span device(lane->device_.get(), device_bytes + cublas_bytes);
  lane->memory_ = {std::span(lane->host_.get(), host_bytes),
                   device.first(device_bytes), device.last(cublas_bytes)};
  ASSIGN_OR_RETURN(lane->stream_, gpu.CreateStream(urgent));
  return lane;
}

int64_t Lane::RowsThatFit(const Batch& batch) const {
  int64_t rows = 0;
  for (int64_t slots = 0; const BatchRow& row : batch.rows) {
    slots += std::ssize(row.experts);
    const PlanSize size = PlanSize::Of(
        limits_, batch.dtype, std::ssize(batch.experts), rows + 1, slots);
    if (size.host_bytes > std::ssize(memory_.host) ||
        size.device_bytes > std::ssize(memory_.device))
      break;
    ++rows;
  }
  return rows;
}

absl::Status Lane::Start(const Batch& batch, const MethodTimes& times,
                         bool timed, absl::FunctionRef<bool()> yield) {
  const int64_t row_bytes = limits_.hidden * ByteSize(batch.dtype);
  const int64_t pitch = PaddedRowBytes(limits_, batch.dtype);
  for (int64_t index = 0; const BatchRow& row : batch.rows) {
    if (index % kRowsBetweenYields == 0) RETURN_IF_ERROR(Yield(yield));
    std::byte* const to = &memory_.host[pitch * index++];
    std::memcpy(to, row.input, row_bytes);
    std::memset(to + row_bytes, 0, pitch - row_bytes);
  }

  grouped_.Assign(batch, std::ssize(batch.rows));
  MethodSet allowed = MethodSet().set();
  for (const ExpertGroup& group : grouped_.groups()) {
    allowed &= ExpertOf(group).methods[static_cast<int>(batch.dtype)];
  }
  const std::optional<int> method =
      times.Choose(batch.dtype, allowed, grouped_.groups());
  if (!method) {
    return absl::InternalError(absl::StrCat(
        "no checked kernel can run these experts in ", Name(batch.dtype)));
  }
  PlanBatch(batch, grouped_, *method, limits_, memory_, commands_);

  if (timed) {
    commands_.insert(commands_.begin() + 1, StartTimer{});
    commands_.insert(commands_.end() - 1, StopTimer{});
  }
  if (std::ssize(batch.rows) <= kMaxGraphRows && *method != kCublas && !timed) {
    stream_->EnqueueRecurring(commands_);
  } else {
    stream_->Enqueue(commands_);
  }
  batch_ = batch;
  timed_ = timed;
  return absl::OkStatus();
}

absl::StatusOr<double> Lane::Collect(absl::FunctionRef<bool()> yield) {
  const Batch batch = batch_;
  if (batch.rows.empty()) return 0;
  // CUDA's own wait would spin too. This one lets short batches run meanwhile.
  while (std::ssize(batch.rows) > kMaxShortRows && !stream_->Idle())
    RETURN_IF_ERROR(Yield(yield));
  batch_ = {};
  RETURN_IF_ERROR(stream_->Finish());

  const int64_t row_bytes = limits_.hidden * ByteSize(batch.dtype);
  const int64_t pitch = PaddedRowBytes(limits_, batch.dtype);
  for (int64_t index = 0; const BatchRow& row : batch.rows) {
    std::memcpy(row.output, &memory_.host[pitch * index++], row_bytes);
    if (index % kRowsBetweenYields == 0) RETURN_IF_ERROR(Yield(yield));
  }
  return timed_ ? stream_->TimedSeconds() : 0;
}

absl::Status Lane::Abandon() {
  return std::exchange(batch_, {}).rows.empty() ? absl::OkStatus()
                                                : stream_->Finish();
}

}  // namespace moegate

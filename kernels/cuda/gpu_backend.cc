#include "kernels/cuda/gpu_backend.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "kernels/cuda/gpu_expert.h"

namespace moegate {
namespace {

// The driver rounds each allocation up to 2 MiB, which wastes at most 3% of a
// slab of this size.
constexpr int64_t kSlabBytes = 64 << 20;
// Memory that FreeBytes holds back, for partly filled slabs and for the kernels
// that CUDA loads on first use.
constexpr int64_t kReservedBytes = 512 << 20;

// Each part of a batch reads the weights again, so larger lanes are faster. The
// largest holds 8192 tokens of Qwen3-30B-A3B, whose time is all arithmetic.
constexpr int64_t kMinLaneBytes = 64 << 20;
constexpr int64_t kMaxLaneBytes = 512 << 20;
constexpr int64_t kFreeBytesPerLaneByte = 96;

}  // namespace

absl::StatusOr<std::unique_ptr<GpuBackend>> GpuBackend::Create(
    std::unique_ptr<Gpu> gpu, const BackendLimits& limits, MethodTimes times,
    std::optional<int64_t> lane_bytes) {
  ASSIGN_OR_RETURN(const int64_t free, gpu->FreeBytes());
  const int64_t bytes = lane_bytes.value_or(
      std::clamp(free / kFreeBytesPerLaneByte, kMinLaneBytes, kMaxLaneBytes));
  std::unique_ptr<GpuBackend> backend(
      new GpuBackend(std::move(gpu), std::move(times)));
  for (std::unique_ptr<Lane>& lane : backend->lanes_) {
    const bool nested = &lane == &backend->lanes_.back();
    ASSIGN_OR_RETURN(lane, Lane::Create(*backend->gpu_, limits,
                                        nested ? bytes / 4 : bytes, nested));
  }
  return backend;
}

GpuBackend::GpuBackend(std::unique_ptr<Gpu> gpu, MethodTimes times)
    : gpu_(std::move(gpu)),
      times_(std::move(times)),
      arena_([this](int64_t bytes) { return gpu_->Allocate(bytes); },
             kSlabBytes) {}

std::string GpuBackend::kernels() const {
  std::vector<std::string> parts;
  for (const DType request : {DType::kBf16, DType::kF16, DType::kF32})
    parts.push_back(
        absl::StrCat(Name(request), ": ", times_.Describe(request)));
  return absl::StrJoin(parts, "; ");
}

absl::StatusOr<int64_t> GpuBackend::FreeBytes() {
  ASSIGN_OR_RETURN(const int64_t free, gpu_->FreeBytes());
  return std::max<int64_t>(free - kReservedBytes, 0);
}

int64_t GpuBackend::BytesFor(const ExpertShape& shape) const {
  return GpuExpertBytes(shape);
}

absl::StatusOr<std::unique_ptr<ResidentExpert>> GpuBackend::Load(
    const ExpertSource& source) {
  return LoadThrough(*lanes_.front(), source);
}

std::vector<absl::StatusOr<std::unique_ptr<ResidentExpert>>>
GpuBackend::LoadAll(std::span<const ExpertSource> sources) {
  std::vector<absl::StatusOr<std::unique_ptr<ResidentExpert>>> experts(
      sources.size());
  std::atomic<size_t> next = 0;
  // Reading the checkpoint is slower than the upload, so each lane gets a
  // thread.
  std::vector<std::jthread> threads;
  threads.reserve(lanes_.size());
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    threads.emplace_back([&] {
      for (size_t i = next++; i < sources.size(); i = next++)
        experts[i] = LoadThrough(*lane, sources[i]);
    });
  }
  threads.clear();
  return experts;
}

absl::StatusOr<std::unique_ptr<ResidentExpert>> GpuBackend::LoadThrough(
    const Lane& lane, const ExpertSource& source) {
  ASSIGN_OR_RETURN(Gpu::Memory memory, arena_.Allocate(BytesFor(source.shape)));
  return UploadExpert(source, gpu_->features(), std::move(memory),
                      lane.staging());
}

absl::Status GpuBackend::Run(const Batch& batch,
                             absl::FunctionRef<bool()> yield) {
  const bool nested = std::exchange(running_, true);
  const std::span<const std::unique_ptr<Lane>> all = lanes_;
  const absl::StatusOr<double> result =
      RunOn(nested ? all.last(1) : all.first(2), batch, /*timed=*/false, yield);
  running_ = nested;
  return result.status();
}

absl::StatusOr<double> GpuBackend::RunTimed(const Batch& batch) {
  // With two lanes, the parts' kernels would overlap and be counted twice.
  return RunOn(std::span(lanes_).first(1), batch, /*timed=*/true,
               [] { return false; });
}

absl::StatusOr<double> GpuBackend::RunOn(
    std::span<const std::unique_ptr<Lane>> lanes, const Batch& batch,
    bool timed, absl::FunctionRef<bool()> yield) {
  double seconds = 0;
  const auto run_parts = [&]() -> absl::Status {
    Batch rest = batch;
    // After the last part has started, one more round collects every lane.
    for (size_t turn = 0, idle = 0; idle < lanes.size(); ++turn) {
      Lane& lane = *lanes[turn % lanes.size()];
      ASSIGN_OR_RETURN(const double part_seconds, lane.Collect(yield));
      seconds += part_seconds;
      if (rest.rows.empty()) {
        ++idle;
        continue;
      }
      const int64_t rows = lane.RowsThatFit(rest);
      if (rows == 0)
        return absl::InternalError("a row has more experts than the limit");
      RETURN_IF_ERROR(
          lane.Start({rest.dtype, rest.experts, rest.rows.first(rows)}, times_,
                     timed, yield));
      rest.rows = rest.rows.subspan(rows);
    }
    return absl::OkStatus();
  };
  const absl::Status status = run_parts();
  if (status.ok()) return seconds;
  // A failure of the device matters more than a cancellation.
  absl::Status failure;
  for (const std::unique_ptr<Lane>& lane : lanes)
    failure.Update(lane->Abandon());
  return failure.ok() ? status : failure;
}

}  // namespace moegate

#include "launcher/gpu_probe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/globals.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/status.h"
#include "kernels/cuda/calibration.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/self_check.h"
#include "launcher/child_process.h"
#include "launcher/gpu_verdict.h"
#include "model/sha256.h"

namespace moegate {
namespace {

// The child writes kReady once it can start on the methods, and then a
// GpuVerdict for each. A problem that is not a method's fault, such as a lack
// of memory, is written after kGaveUp.
constexpr std::string_view kReady = "ready";
constexpr std::string_view kGaveUp = "gave up: ";

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
constexpr int64_t kMaxVerdictBytes = 1 << 20;

void WriteLine(std::string_view line) {
  std::cout << line << "\n" << std::flush;
}

absl::Status ProbeMethods(int ordinal, std::string_view profile,
                          int first_method, const GpuProbeOptions& options) {
  ASSIGN_OR_RETURN(const ModelProfile model, ParseModelProfile(profile));
  const auto create =
      [&](bool with_cublas) -> absl::StatusOr<std::unique_ptr<GpuBackend>> {
    ASSIGN_OR_RETURN(std::unique_ptr<Gpu> gpu,
                     options.open(ordinal, with_cublas));
    return GpuBackend::Create(std::move(gpu), model.limits(), {});
  };
  auto created = create(/*with_cublas=*/true);
  // A cuBLAS that loads but does not start must not cost the fused kernels.
  if (absl::IsInternal(created.status()))
    created = create(/*with_cublas=*/false);
  ASSIGN_OR_RETURN(const std::unique_ptr<GpuBackend> backend,
                   std::move(created));
  ASSIGN_OR_RETURN(Calibration calibration,
                   Calibration::Prepare(*backend, model));
  WriteLine(kReady);
  for (int method = first_method; method < kMethods; ++method) {
    const absl::StatusOr<MethodResult> result = calibration.Measure(method);
    if (absl::IsResourceExhausted(result.status())) return result.status();
    GpuVerdict verdict;
    if (result.ok()) {
      verdict.times[MethodName(method)] = *result;
    } else {
      verdict.failures[MethodName(method)] = result.status().message();
    }
    WriteLine(verdict.ToJson());
    if (!result.ok()) break;
  }
  return absl::OkStatus();
}

// The parent's side.
class Prober {
 public:
  Prober(int ordinal, const ModelProfile& model, const GpuProbeOptions& options,
         const Clock& clock, const StopRequest& stop)
      : ordinal_(ordinal),
        profile_(ToJson(model)),
        options_(options),
        clock_(clock),
        stop_(stop) {}

  // Returns the cached verdict, or probes and caches one.
  absl::StatusOr<GpuVerdict> FindVerdict() {
    ASSIGN_OR_RETURN(const std::string gpu, options_.identify(ordinal_));
    if (options_.folder.empty()) return Probe();
    ASSIGN_OR_RETURN(const std::string program,
                     ReadSmallFile(options_.program, int64_t{1} << 32));
    const std::string key =
        Sha256().Update(gpu).Update(profile_).Update(program).Finish();
    file_ = options_.folder / (key.substr(0, 32) + ".json");

    // Services that start together take turns, so that they do not spoil each
    // other's times, and the later ones find the verdict cached.
    CreateFolder(options_.folder).IgnoreError();
    const int lock =
        open((options_.folder /
              (Sha256().Update(gpu).Finish().substr(0, 32) + ".lock"))
                 .c_str(),
             O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const absl::Cleanup unlock = [lock] {
      if (lock >= 0) close(lock);
    };
    // The wait has a limit, because the holder may be a stopped process.
    const absl::Time deadline = clock_.Now() + 10 * options_.patience;
    while (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0 &&
           errno == EWOULDBLOCK && clock_.Now() < deadline) {
      if (stop_.Wait(kPollInterval)) return stop_.Check();
    }

    if (const auto text = ReadSmallFile(file_, kMaxVerdictBytes); text.ok()) {
      absl::StatusOr<GpuVerdict> cached = GpuVerdict::Parse(*text);
      if (cached.ok() && FirstUncovered(*cached) == kMethods) return cached;
    }
    ASSIGN_OR_RETURN(GpuVerdict verdict, Probe());
    if (inconclusive_) {
      file_.clear();
      return verdict;
    }
    const std::string text = verdict.ToJson();
    if (const absl::Status saved =
            ReplaceFile(file_, std::array<std::string_view, 1>{text});
        !saved.ok()) {
      LOG(INFO) << "the next start will check the GPU again: "
                << saved.message();
      file_.clear();
    }
    return verdict;
  }

  // Where the verdict is cached, or an empty path.
  const std::filesystem::path& file() const { return file_; }

 private:
  static int FirstUncovered(const GpuVerdict& verdict) {
    int method = 0;
    while (method < kMethods && verdict.Covers(method)) ++method;
    return method;
  }

  absl::StatusOr<GpuVerdict> Probe() {
    LOG(INFO) << "checking and timing the kernels on cuda:" << ordinal_;
    GpuVerdict verdict;
    while (FirstUncovered(verdict) < kMethods)
      RETURN_IF_ERROR(RunChild(verdict));
    return verdict;
  }

  // Adds at least one method to `verdict`.
  absl::Status RunChild(GpuVerdict& verdict) {
    std::vector<std::string> environment;
    for (char** entry = environ; *entry != nullptr; ++entry)
      environment.emplace_back(*entry);
    ASSIGN_OR_RETURN(const std::unique_ptr<ChildProcess> child,
                     ChildProcess::Start(
                         options_.program,
                         {std::string(kGpuProbeCommand), absl::StrCat(ordinal_),
                          profile_, absl::StrCat(FirstUncovered(verdict))},
                         std::move(environment)));
    bool ready = false;
    absl::Time deadline = clock_.Now() + 10 * options_.patience;
    while (child->output() >= 0 && clock_.Now() < deadline) {
      RETURN_IF_ERROR(stop_.Check());
      pollfd output = {child->output(), POLLIN};
      if (poll(&output, 1, absl::ToInt64Milliseconds(kPollInterval)) <= 0)
        continue;
      for (const std::string& line : child->ReadLines()) {
        if (std::string_view rest = line; absl::ConsumePrefix(&rest, kGaveUp))
          return absl::FailedPreconditionError(rest);
        // A library may write to standard output too.
        absl::StatusOr<GpuVerdict> news = GpuVerdict::Parse(line);
        if (!news.ok() && line != kReady) continue;
        ready = true;
        // On a GPU that has no machine code of ours, the first method includes
        // the driver's compilation of the PTX.
        if (news.ok() || FirstUncovered(verdict) > 0)
          deadline = clock_.Now() + options_.patience;
        if (!news.ok()) continue;
        const bool failed = !news->failures.empty();
        verdict.times.merge(news->times);
        verdict.failures.merge(news->failures);
        if (failed || FirstUncovered(verdict) == kMethods)
          return absl::OkStatus();
      }
    }
    const std::string ending = absl::StrCat(
        "the process that checked it ",
        child->output() < 0 ? child->exit_description() : "stopped responding");
    if (!ready)
      return absl::InternalError(absl::StrCat("cuda:", ordinal_, ": ", ending));
    verdict.failures[MethodName(FirstUncovered(verdict))] = ending;
    inconclusive_ = true;
    return absl::OkStatus();
  }

  const int ordinal_;
  const std::string profile_;
  const GpuProbeOptions& options_;
  const Clock& clock_;
  const StopRequest& stop_;
  std::filesystem::path file_;
  // Whether a child hung or died. A busy GPU or a lack of host memory can cause
  // that too, so the verdict is not cached.
  bool inconclusive_ = false;
};

// Returns the times of the methods numbered below `end`.
MethodTimes TimesOf(const GpuVerdict& verdict, int end) {
  MethodTimes times;
  for (int method = 0; method < end; ++method) {
    const auto found = verdict.times.find(MethodName(method));
    if (found == verdict.times.end()) continue;
    for (const auto& [request, seconds] : found->second)
      times.Set(request, method, seconds);
  }
  return times;
}

}  // namespace

std::filesystem::path DefaultGpuVerdictFolder() {
  for (const auto& [name, below] : {std::pair{"XDG_CACHE_HOME", "moegate/gpu"},
                                    {"HOME", ".cache/moegate/gpu"}}) {
    const char* value = std::getenv(name);
    if (value != nullptr && value[0] == '/')
      return std::filesystem::path(value) / below;
  }
  return {};
}

absl::StatusOr<std::unique_ptr<Backend>> CreateProbedGpuBackend(
    int ordinal, const ModelProfile& model, const GpuProbeOptions& options,
    const Clock& clock, const StopRequest& stop) {
  Prober prober(ordinal, model, options, clock, stop);
  ASSIGN_OR_RETURN(const GpuVerdict verdict, prober.FindVerdict());
  const std::string retry =
      prober.file().empty() ? ""
                            : absl::StrCat("; delete ", prober.file().string(),
                                           " to check again");
  for (const auto& [method, failure] : verdict.failures) {
    LOG(WARNING) << method << " failed its check on cuda:" << ordinal
                 << " and is not used: " << failure << retry;
  }
  const auto cublas = verdict.times.find(MethodName(kCublas));
  LOG_IF(INFO, cublas != verdict.times.end() && cublas->second.empty())
      << "cuBLAS was not found or does not start, so only the fused kernels "
         "can be used";

  // cuBLAS takes time and memory to load, so it is left out unless it is
  // needed.
  ASSIGN_OR_RETURN(
      std::unique_ptr<Gpu> gpu,
      options.open(ordinal, TimesOf(verdict, kMethods).IsEverFastest(kCublas)));
  MethodTimes times =
      TimesOf(verdict, gpu->features().has_cublas ? kMethods : kCublas);
  for (const DType request : kDTypes) {
    if (times.Choose(request, MethodSet().set(), {})) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "no kernel for ", Name(request), " passed its check on ",
        gpu->description(), "; the warnings above give the reasons", retry));
  }
  ASSIGN_OR_RETURN(
      std::unique_ptr<Backend> backend,
      GpuBackend::Create(std::move(gpu), model.limits(), std::move(times)));
  // The verdict may be old, so this makes sure that the GPU still works.
  for (const DType request : kDTypes) {
    RETURN_IF_ERROR(WithContext(
        SelfCheck(*backend, model.shapes.front(), request), "start-up check"));
  }
  LOG(INFO) << backend->description() << " uses " << backend->kernels();
  return backend;
}

void RunGpuProbe(int ordinal, std::string_view profile, int first_method,
                 const GpuProbeOptions& options) {
  // The child shares the service's standard error, but not its log format.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  const absl::Status status =
      ProbeMethods(ordinal, profile, first_method, options);
  if (!status.ok()) WriteLine(absl::StrCat(kGaveUp, status.message()));
}

}  // namespace moegate

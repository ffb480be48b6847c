// Times a backend on one layer, with no router or network, and checks its
// answer. On the CPU it also reports the floor: the time to read the weights
// that the call uses or to do its arithmetic, whichever is longer, at the
// machine's best rates. On a GPU, "ms" is the kernels' time by CUDA events, and
// "call_ms" includes planning and the copies to and from the host.

#include <algorithm>
#include <cmath>
#include <future>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <tuple>
#include <vector>

#include "CLI/CLI.hpp"
#include "base/arithmetic.h"
#include "base/host.h"
#include "benchmarks/cpu_floors.h"
#include "benchmarks/timing.h"
#include "kernels/cost.h"
#include "kernels/cpu/instruction_sets.h"
#include "kernels/cpu/panel_kernels.h"
#include "kernels/cuda/calibration.h"
#include "kernels/cuda/cuda_gpu.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/device.h"
#include "kernels/quantizer.h"
#include "kernels/reference.h"
#include "kernels/self_check.h"
#include "kernels/synthetic.h"
#include "nlohmann/json.hpp"

namespace moegate {
namespace {

// The defaults are a layer of Qwen3-30B-A3B.
struct Flags {
  std::string device = "cpu";
  ExpertShape shape = {WeightFormat::Plain(DType::kBf16), 2048, 768, true,
                       Activation::kSilu};
  int experts = 128;
  int top_k = 8;
  std::vector<DType> requests = {DType::kBf16};
  std::vector<double> zipf = {0};
  std::vector<int64_t> tokens = {1, 16, 128, 1024, 8192};
  bool balanced = false;
  bool sweep = false;
  double seconds = 0.6;
  int64_t rotated_bytes = int64_t{2} << 30;
};

using Experts = std::vector<std::shared_ptr<const ResidentExpert>>;
// A request type, a Zipf exponent and a number of tokens.
using Case = std::tuple<DType, double, int64_t>;

class KernelBenchmark {
 public:
  explicit KernelBenchmark(const Flags& flags)
      : flags_(flags), profile_{{flags.shape}, flags.experts, flags.top_k} {
    backend_ = OrDie(CreateBackend(
        OrDie(Device::Parse(flags.device)), profile_, AvailableCores(),
        [this](int ordinal, const ModelProfile& model) {
          auto backend = OrDie(
              GpuBackend::Create(OrDie(OpenGpu(ordinal, /*with_cublas=*/true)),
                                 model.limits(), {}));
          gpu_ = backend.get();
          return backend;
        }));
    if (gpu_ == nullptr) floors_.emplace();
    if (gpu_ != nullptr && !flags.sweep) Calibrate();
    std::vector<ExpertSource> sources(flags.experts);
    for (int id = 0; id < flags.experts; ++id) sources[id] = Source(id);
    // Successive calls use different copies of the layer, so that each reads
    // its weights from memory and not from a cache.
    layers_.resize(
        CeilDiv(flags.rotated_bytes, flags.experts * flags.shape.bytes()));
    for (Experts& layer : layers_) {
      for (auto& expert : backend_->LoadAll(sources))
        layer.push_back(OrDie(std::move(expert)));
    }
  }

  // Prints the result for one case or, in a sweep, one for each method.
  void Report(DType dtype, double zipf, int64_t tokens) {
    if (gpu_ == nullptr || !flags_.sweep) {
      Print(backend_->kernels(), Time(dtype, zipf, tokens));
      return;
    }
    const MethodSet methods =
        SupportedMethods(gpu_->features(), flags_.shape, dtype);
    for (int method = 0; method < kMethods; ++method) {
      // A tile that is far narrower than an expert's rows cannot win.
      if (!methods[method] ||
          (method != kCublas && tokens * flags_.top_k / flags_.experts >
                                    8 * kTileShapes[method].columns))
        continue;
      gpu_->set_times(MethodTimes::Preferring(method));
      Print(MethodName(method), Time(dtype, zipf, tokens));
    }
  }

  // Whether any answer was wrong. Such a case is left out, and the rest go on.
  bool failed() const { return failed_; }

 private:
  void NoteFailure(const std::string& kernels, const absl::Status& status) {
    if (status.ok()) return;
    std::cerr << "FAILED: " << kernels << ": " << status << "\n";
    failed_ = true;
  }

  void Print(const std::string& kernels,
             absl::StatusOr<nlohmann::json> result) {
    NoteFailure(kernels, result.status());
    if (!result.ok()) return;
    (*result)["kernels"] = kernels;
    std::cout << *result << "\n" << std::flush;
  }

  // Gives the GPU backend the times that a service would measure at start-up.
  void Calibrate() {
    Calibration calibration = OrDie(Calibration::Prepare(*gpu_, profile_));
    MethodTimes times;
    for (int method = 0; method < kMethods; ++method) {
      const absl::StatusOr<MethodResult> result = calibration.Measure(method);
      NoteFailure(MethodName(method), result.status());
      for (const auto& [request, seconds] : result.value_or(MethodResult()))
        times.Set(request, method, seconds);
    }
    gpu_->set_times(times);
  }

  // Returns the medians for one case. Calls run in rounds, with the machine's
  // rates probed before and after each. The machine's speed can change during a
  // round, so a call's floor uses the faster of the two probes.
  absl::StatusOr<nlohmann::json> Time(DType dtype, double zipf,
                                      int64_t tokens) {
    const int64_t row_bytes = flags_.shape.hidden * ByteSize(dtype);
    const std::vector<std::byte> input =
        RandomValues(dtype, tokens * flags_.shape.hidden, 1, 0);
    std::vector<std::byte> output(input.size());
    const std::vector<float> weights(flags_.top_k,
                                     1 / static_cast<float>(flags_.top_k));
    std::vector<int32_t> chosen(tokens * flags_.top_k);
    std::vector<BatchRow> rows(tokens);
    for (int64_t row = 0; row < tokens; ++row)
      rows[row] = {&input[row * row_bytes], &output[row * row_bytes],
                   std::span(chosen).subspan(row * flags_.top_k, flags_.top_k),
                   weights};

    std::optional<DType> operand;
    if (!flags_.shape.formats.up.rounds_activations())
      operand =
          PanelKernels::Best().OperandType(dtype, flags_.shape.formats.up);
    const ExpertCost cost = ExpertCost::Of(flags_.shape);
    const double operations =
        cost.flops_per_row * static_cast<double>(chosen.size());
    std::map<std::string, std::vector<double>> samples;
    const auto next_batch = [&] {
      DrawRouting(zipf, chosen);
      return Batch{dtype, layers_[calls_++ % layers_.size()], rows};
    };
    const auto call = [&] {
      const Batch batch = next_batch();
      return Seconds(
          [&] { CHECK_OK(backend_->Run(batch, [] { return false; })); });
    };
    const int rounds = call() > flags_.seconds ? 1 : 5;
    const auto probe = [&] {
      return floors_ ? Rates{1 / floors_->ReadRate(),
                             1 / floors_->PeakRate(operand)}
                     : Rates();
    };
    Rates before = probe();
    for (int round = 0; round < rounds; ++round) {
      std::vector<double> round_bytes;
      for (double spent = 0; spent < flags_.seconds / rounds;) {
        const double seconds = call();
        const double bytes =
            cost.bytes *
            static_cast<double>(std::set(chosen.begin(), chosen.end()).size());
        samples[floors_ ? "ms" : "call_ms"].push_back(1e3 * seconds);
        if (gpu_ != nullptr)
          samples["ms"].push_back(1e3 * OrDie(gpu_->RunTimed(next_batch())));
        samples["weight_bytes"].push_back(bytes);
        round_bytes.push_back(bytes);
        spent += seconds;
      }
      if (!floors_) continue;
      const Rates after = probe();
      const Rates best = {
          std::min(before.seconds_per_byte, after.seconds_per_byte),
          std::min(before.seconds_per_flop, after.seconds_per_flop)};
      before = after;
      samples["read_bytes_per_second"].push_back(1 / best.seconds_per_byte);
      samples["peak_flops"].push_back(1 / best.seconds_per_flop);
      for (const double bytes : round_bytes) {
        samples["floor_ms"].push_back(
            1e3 * std::max(bytes * best.seconds_per_byte,
                           operations * best.seconds_per_flop));
      }
    }
    // The checked call's routing is always the same, so that a sweep needs the
    // slow reference only once.
    random_.seed(tokens);
    next_expert_ = 0;
    call();
    absl::Status check =
        CheckRow(*backend_, flags_.shape, dtype, tokens - 1, rows.back().output,
                 Expected({dtype, zipf, tokens}, rows.back()));
    if (!check.ok()) return check;
    nlohmann::json result = {{"instructions", PanelKernels::Best().name},
                             {"operand", operand ? Name(*operand) : "int8"},
                             {"request", Name(dtype)},
                             {"operations", operations},
                             {"zipf", zipf},
                             {"tokens", tokens}};
    for (const auto& [name, values] : samples) result[name] = Median(values);
    return result;
  }

  ExpertSource Source(int id) const {
    return RandomExpert(flags_.shape,
                        flags_.shape.activation == Activation::kClampedSwiglu,
                        id);
  }

  // Fills `chosen`, which is [tokens, top_k]. Each token samples experts
  // without replacement, and the expert of rank r has a probability
  // proportional to r^-zipf. The ranks are shuffled for each call.
  void DrawRouting(double zipf, std::vector<int32_t>& chosen) {
    std::vector<double> popularity;
    for (int rank = 1; rank <= flags_.experts; ++rank)
      popularity.push_back(std::pow(rank, -zipf));
    std::ranges::shuffle(popularity, random_);
    std::discrete_distribution<int32_t> pick(popularity.begin(),
                                             popularity.end());
    for (auto next = chosen.begin(); next != chosen.end();) {
      std::set<int32_t> experts;
      while (std::ssize(experts) < flags_.top_k)
        experts.insert(flags_.balanced ? static_cast<int32_t>(next_expert_++ %
                                                              flags_.experts)
                                       : pick(random_));
      next = std::ranges::copy(experts, next).out;
    }
  }

  // Returns the reference output for `row`, which must be the same every time.
  const ReferenceRow& Expected(const Case& key, const BatchRow& row) {
    const int64_t hidden = flags_.shape.hidden;
    const auto [entry, added] = expected_.try_emplace(key, hidden);
    if (!added) return entry->second;
    const auto reference = [&](size_t i) {
      ReferenceRow output(hidden);
      CHECK_OK(AddReferenceExpert(
          Source(row.experts[i]), row.weights[i],
          DecodeRow(std::get<DType>(key), row.input, hidden), output));
      return output;
    };
    std::vector<std::future<ReferenceRow>> outputs(row.experts.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = std::async(std::launch::async, reference, i);
    for (auto& output : outputs) {
      std::ranges::transform(entry->second, output.get(), entry->second.begin(),
                             std::plus());
    }
    return entry->second;
  }

  const Flags flags_;
  const ModelProfile profile_;
  std::unique_ptr<Backend> backend_;
  // The same backend, or null on the CPU.
  GpuBackend* gpu_ = nullptr;
  std::map<Case, ReferenceRow> expected_;
  std::vector<Experts> layers_;
  // Empty on a GPU, whose rates suite/gpu.py measures.
  std::optional<CpuFloors> floors_;
  std::mt19937 random_;
  bool failed_ = false;
  size_t calls_ = 0;
  size_t next_expert_ = 0;
};

int Main(int argc, char** argv) {
  Flags flags;
  ExpertShape& shape = flags.shape;
  std::map<std::string, DType> dtypes;
  std::map<std::string, ExpertFormats> formats = {
      {"fp8", WeightFormat::Fp8(128)},
      {"mxfp8", WeightFormat::Mxfp8()},
      {"mxfp4", WeightFormat::Mxfp4()},
      {"nvfp4", WeightFormat::Nvfp4()},
      {"awq",
       WeightFormat{Code::kInt4, Scale::kF16, 128, /*zero_points=*/true}},
      {"w4g32", WeightFormat{Code::kInt4, Scale::kBf16, 32}},
      {"w8", WeightFormat{Code::kInt8, Scale::kBf16, 128}},
      {"int8", QuantizedFormats(Quantize::kInt8)},
      {"int4", QuantizedFormats(Quantize::kInt4)}};
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
    dtypes.emplace(Name(dtype), dtype);
    formats.emplace(Name(dtype), WeightFormat::Plain(dtype));
  }
  CLI::App app(
      "Times a backend alone on one layer, beside its floor, and prints a line "
      "of JSON for each case.");
  app.option_defaults()->delimiter(',');
  app.add_option("--device", flags.device);
  app.add_option("--hidden", shape.hidden);
  app.add_option("--width", shape.width);
  app.add_option("--experts", flags.experts);
  app.add_option("--top-k", flags.top_k);
  app.add_flag_callback(
      "--relu",
      [&] {
        shape.gated = false;
        shape.activation = Activation::kRelu;
      },
      "Ungated, as in Switch");
  app.add_flag_callback(
      "--clamped",
      [&] {
        shape.limit = 7;
        shape.activation = Activation::kClampedSwiglu;
      },
      "With biases, as in gpt-oss");
  app.add_option_function<std::string>(
         "--weights",
         [&](const std::string& name) { shape.formats = formats.at(name); })
      ->check(CLI::IsMember(formats));
  app.add_option_function<std::vector<std::string>>(
         "--requests",
         [&](const std::vector<std::string>& names) {
           flags.requests.clear();
           for (const std::string& name : names)
             flags.requests.push_back(dtypes.at(name));
         })
      ->check(CLI::IsMember(dtypes));
  app.add_option("--zipf", flags.zipf, "Exponents; 0 is even routing");
  app.add_flag("--balanced", flags.balanced,
               "Assign experts round-robin, not at random");
  app.add_flag("--sweep", flags.sweep,
               "On a GPU, time each tile shape and cuBLAS, and not only the "
               "one that a service would choose");
  app.add_option("--rotated-bytes", flags.rotated_bytes,
                 "Cycle through copies of the layer that total at least this "
                 "many bytes, so that weights are not in cache");
  app.add_option("--tokens", flags.tokens);
  app.add_option("--seconds", flags.seconds, "How long to time each case");
  app.add_flag_callback("--no-avx512", DisableAvx512);
  CLI11_PARSE(app, argc, argv);

  KernelBenchmark benchmark(flags);
  for (const DType dtype : flags.requests) {
    for (const double zipf : flags.zipf) {
      for (const int64_t tokens : flags.tokens)
        benchmark.Report(dtype, zipf, tokens);
    }
  }
  return benchmark.failed() ? 1 : 0;
}

}  // namespace

}  // namespace moegate

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  return moegate::Main(argc, argv);
}

#include "kernels/cuda/cuda_stream.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/cuda_status.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/tile_shapes.h"

namespace moegate {
namespace {

// Lists that come after this many have been recorded run without a graph.
constexpr size_t kMaxGraphs = 256;

// The stream pauses for this long before a timer starts. The host enqueues the
// timed kernels meanwhile, so that the GPU does not wait for them.
constexpr int64_t kNanosecondsBeforeTimer = 40'000;

class CudaStream final : public GpuStream {
 public:
  CudaStream(int ordinal, const cudaDeviceProp& properties,
             const std::optional<Cublas>& cublas)
      : ordinal_(ordinal),
        multiprocessors_(properties.multiProcessorCount),
        can_overlap_(properties.major >= 9),
        cublas_(cublas) {}

  ~CudaStream() override {
    for (const Graph& graph : graphs_) cudaGraphExecDestroy(graph.executable);
    handle_.reset();
    if (start_ != nullptr) cudaEventDestroy(start_);
    if (stop_ != nullptr) cudaEventDestroy(stop_);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  absl::Status Open(bool urgent) {
    RETURN_IF_ERROR(SelectGpu(ordinal_));
    // A lower number is a higher priority.
    RETURN_IF_ERROR(
        CudaStatus(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking,
                                                urgent ? -1 : 0),
                   "creating a stream"));
    for (cudaEvent_t* event : {&start_, &stop_})
      RETURN_IF_ERROR(CudaStatus(cudaEventCreate(event), "creating an event"));
    if (cublas_) {
      ASSIGN_OR_RETURN(handle_, cublas_->CreateHandle(stream_));
    }
    return absl::OkStatus();
  }

  void Enqueue(std::span<const Command> commands) override {
    failure_.Update(SelectGpu(ordinal_));
    if (failure_.ok()) failure_ = IssueAll(commands);
  }

  void EnqueueRecurring(std::span<const Command> commands) override {
    auto graph = std::ranges::find_if(graphs_, [&](const Graph& known) {
      return std::ranges::equal(known.commands, commands);
    });
    if (graph == graphs_.end() && graphs_.size() == kMaxGraphs) {
      Enqueue(commands);
      return;
    }
    failure_.Update(SelectGpu(ordinal_));
    if (failure_.ok() && graph == graphs_.end()) {
      failure_ = Record(commands);
      if (failure_.ok()) graph = graphs_.end() - 1;
    }
    if (failure_.ok()) {
      failure_ = CudaStatus(cudaGraphLaunch(graph->executable, stream_),
                            "starting a graph");
    }
  }

  bool Idle() override { return cudaStreamQuery(stream_) != cudaErrorNotReady; }

  absl::Status Finish() override {
    failure_.Update(
        CudaStatus(cudaStreamSynchronize(stream_), "running a batch"));
    return std::exchange(failure_, absl::OkStatus());
  }

  absl::StatusOr<double> TimedSeconds() override {
    float milliseconds = 0;
    RETURN_IF_ERROR(CudaStatus(
        cudaEventElapsedTime(&milliseconds, start_, stop_), "reading a timer"));
    return milliseconds / 1e3;
  }

 private:
  struct Graph {
    std::vector<Command> commands;
    cudaGraphExec_t executable;
  };

  // Appends a graph of the commands to `graphs_`, without running them.
  absl::Status Record(std::span<const Command> commands) {
    constexpr std::string_view kDoing = "recording a graph";
    RETURN_IF_ERROR(CudaStatus(
        cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), kDoing));
    absl::Status status = IssueAll(commands);
    cudaGraph_t graph = nullptr;
    status.Update(CudaStatus(cudaStreamEndCapture(stream_, &graph), kDoing));
    cudaGraphExec_t executable = nullptr;
    if (status.ok())
      status = CudaStatus(cudaGraphInstantiate(&executable, graph), kDoing);
    if (graph != nullptr) cudaGraphDestroy(graph);
    if (status.ok())
      graphs_.push_back({{commands.begin(), commands.end()}, executable});
    return status;
  }

  absl::Status IssueAll(std::span<const Command> commands) {
    after_kernel_ = false;
    for (const Command& command : commands) {
      RETURN_IF_ERROR(std::visit(
          [this](const auto& each) { return Issue(each); }, command));
      after_kernel_ = std::holds_alternative<GroupedProduct>(command) ||
                      std::holds_alternative<Step>(command);
    }
    return absl::OkStatus();
  }

  absl::Status Issue(const Upload& copy) {
    return CudaStatus(cudaMemcpyAsync(copy.device, copy.host, copy.bytes,
                                      cudaMemcpyHostToDevice, stream_),
                      "uploading");
  }
  absl::Status Issue(const Download& copy) {
    return CudaStatus(cudaMemcpyAsync(copy.host, copy.device, copy.bytes,
                                      cudaMemcpyDeviceToHost, stream_),
                      "downloading");
  }
  absl::Status Issue(const Zero& zero) {
    return CudaStatus(cudaMemsetAsync(zero.device, 0, zero.bytes, stream_),
                      "clearing memory");
  }
  absl::Status Issue(StartTimer /*start*/) {
    RETURN_IF_ERROR(CudaStatus(LaunchDelay(kNanosecondsBeforeTimer, context()),
                               "launching a kernel"));
    return CudaStatus(cudaEventRecord(start_, stream_), "starting a timer");
  }
  absl::Status Issue(StopTimer /*stop*/) {
    return CudaStatus(cudaEventRecord(stop_, stream_), "stopping a timer");
  }
  absl::Status Issue(const GroupedProduct& product) {
    const auto launch =
        kTileShapes[product.shape].wgmma ? LaunchWgmma : LaunchMma;
    return CudaStatus(launch(product, context()), "launching a fused kernel");
  }
  absl::Status Issue(const Step& step) {
    return CudaStatus(LaunchStep(step, context()), "launching a kernel");
  }
  absl::Status Issue(const Gemm& gemm) {
    if (!cublas_) return absl::InternalError("cuBLAS is not loaded");
    return cublas_->Enqueue(handle_, gemm);
  }

  LaunchContext context() const {
    return {stream_, multiprocessors_, can_overlap_ && after_kernel_};
  }

  const int ordinal_;
  const int multiprocessors_;
  const bool can_overlap_;
  const std::optional<Cublas> cublas_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  Cublas::Handle handle_;
  std::vector<Graph> graphs_;
  // Whether the last command was a kernel of ours.
  bool after_kernel_ = false;
  // The first error since the last Finish. Nothing more is enqueued after it.
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GpuStream>> CreateCudaStream(
    int ordinal, const cudaDeviceProp& properties,
    const std::optional<Cublas>& cublas, bool urgent) {
  auto stream = std::make_unique<CudaStream>(ordinal, properties, cublas);
  RETURN_IF_ERROR(stream->Open(urgent));
  return stream;
}

}  // namespace moegate

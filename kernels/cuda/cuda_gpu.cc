#include "kernels/cuda/cuda_gpu.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cuda_status.h"
#include "kernels/cuda/cuda_stream.h"
#include "kernels/cuda/gpu_survey.h"
#include "kernels/cuda/nvml.h"

namespace moegate {
namespace {

class CudaGpu final : public Gpu {
 public:
  CudaGpu(int ordinal, const cudaDeviceProp& properties,
          const std::optional<Cublas>& cublas)
      : ordinal_(ordinal), properties_(properties), cublas_(cublas) {}

  std::string description() const override {
    return absl::StrFormat("cuda:%d (%s)", ordinal_, properties_.name);
  }

  GpuFeatures features() const override {
    return {10 * properties_.major + properties_.minor, cublas_.has_value()};
  }

  absl::StatusOr<int64_t> FreeBytes() override {
    return GpuFreeBytes(ordinal_);
  }

  std::optional<double> Utilization() override {
    // NVML and CUDA number the GPUs differently, so the PCI address is used.
    std::array<char, 32> bus_id = {};
    if (cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), ordinal_) !=
        cudaSuccess)
      return std::nullopt;
    return NvmlUtilization(bus_id.data());
  }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    void* memory = nullptr;
    RETURN_IF_ERROR(SelectGpu(ordinal_));
    RETURN_IF_ERROR(CudaStatus(cudaMalloc(&memory, bytes),
                               "allocating " + FormatBytes(bytes)));
    return Memory(static_cast<std::byte*>(memory), cudaFree);
  }

  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    void* memory = nullptr;
    RETURN_IF_ERROR(SelectGpu(ordinal_));
    RETURN_IF_ERROR(CudaStatus(cudaMallocHost(&memory, bytes),
                               "pinning " + FormatBytes(bytes)));
    return Memory(static_cast<std::byte*>(memory), cudaFreeHost);
  }

  absl::StatusOr<std::unique_ptr<GpuStream>> CreateStream(
      bool urgent) override {
    return CreateCudaStream(ordinal_, properties_, cublas_, urgent);
  }

 private:
  const int ordinal_;
  const cudaDeviceProp properties_;
  const std::optional<Cublas> cublas_;
};

GpuSurvey::Driver DriverState(int version, cudaError_t counting, int count) {
  using Driver = GpuSurvey::Driver;
  if (version == 0 || counting == cudaErrorStubLibrary) return Driver::kMissing;
  if (counting == cudaErrorInsufficientDriver) return Driver::kTooOld;
  if (counting == cudaErrorNoDevice) return Driver::kFoundNoGpu;
  if (counting != cudaSuccess) return Driver::kFailed;
  return count == 0 ? Driver::kFoundNoGpu : Driver::kWorking;
}

GpuSurvey SurveyGpus() {
  GpuSurvey survey = {.runtime_version = CUDART_VERSION};
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"))
    survey.visible_devices = visible;
  cudaDriverGetVersion(&survey.driver_version);
  int count = 0;
  const cudaError_t counting = cudaGetDeviceCount(&count);
  survey.driver = DriverState(survey.driver_version, counting, count);
  survey.driver_error = cudaGetErrorString(counting);
  // This must follow the CUDA calls, because the driver may create the device
  // nodes when it is first used.
  survey.device_node = FindGpuDeviceNode("/dev");
  if (survey.driver != GpuSurvey::Driver::kWorking) return survey;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int major = 0;
    int minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal);
    survey.compute_capabilities.push_back(10 * major + minor);
  }
  return survey;
}

absl::StatusOr<cudaDeviceProp> PropertiesOfUsableGpu(int ordinal) {
  const std::string context =
      absl::StrCat("cuda:", ordinal, " is not available");
  ASSIGN_OR_RETURN(const std::vector<int> usable,
                   WithContext(UsableGpus(), context));
  if (std::ranges::count(usable, ordinal) == 0) {
    return absl::NotFoundError(absl::StrCat(
        context,
        ": the usable GPUs are cuda:", absl::StrJoin(usable, ", cuda:")));
  }
  cudaDeviceProp properties;
  RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&properties, ordinal),
                             "describing the GPU"));
  return properties;
}

}  // namespace

absl::StatusOr<std::vector<int>> UsableGpus() {
  return UsableGpusIn(SurveyGpus());
}

absl::StatusOr<int64_t> GpuFreeBytes(int ordinal) {
  size_t free = 0;
  size_t total = 0;
  RETURN_IF_ERROR(SelectGpu(ordinal));
  RETURN_IF_ERROR(
      CudaStatus(cudaMemGetInfo(&free, &total), "reading free memory"));
  return static_cast<int64_t>(free);
}

absl::StatusOr<int64_t> ProbeFreeBytes(int ordinal) {
  ASSIGN_OR_RETURN(const int64_t bytes, GpuFreeBytes(ordinal));
  RETURN_IF_ERROR(
      CudaStatus(cudaDeviceReset(), "releasing this process's context"));
  return bytes;
}

absl::StatusOr<std::string> IdentifyGpu(int ordinal) {
  ASSIGN_OR_RETURN(const cudaDeviceProp properties,
                   PropertiesOfUsableGpu(ordinal));
  int cuda_version = 0;
  cudaDriverGetVersion(&cuda_version);
  return absl::StrCat(
      properties.name, ", UUID ",
      absl::BytesToHexString({properties.uuid.bytes, sizeof(properties.uuid)}),
      ", driver ", NvmlDriverVersion().value_or("unknown"), " for CUDA ",
      cuda_version, ", cuBLAS in ", Cublas::Folder().string());
}

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal, bool with_cublas) {
  ASSIGN_OR_RETURN(const cudaDeviceProp properties,
                   PropertiesOfUsableGpu(ordinal));
  std::optional<Cublas> cublas;
  if (with_cublas) {
    const absl::StatusOr<Cublas> opened = Cublas::Open();
    if (opened.ok()) cublas = *opened;
    LOG_IF(INFO, !opened.ok())
        << "only the fused kernels can be used: " << opened.status().message();
  }
  return std::make_unique<CudaGpu>(ordinal, properties, cublas);
}

}  // namespace moegate

#ifndef MOEGATE_KERNELS_CUDA_GPU_EXPERT_H_
#define MOEGATE_KERNELS_CUDA_GPU_EXPERT_H_

// Puts an expert's weights in GPU memory, in the form that layout.h describes.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/layout.h"
#include "kernels/cuda/methods.h"
#include "kernels/expert_groups.h"

namespace moegate {

struct GpuExpert final : ResidentExpert {
  using ResidentExpert::ResidentExpert;

  Gpu::Memory memory;
  // [padded hidden], or null. See MatrixSource::input_order.
  const int32_t* input_order = nullptr;
  // Includes the gate projection, if there is one.
  Projection up = {};
  Projection down = {};
  // The methods that can run it, indexed by the request's DType.
  std::array<MethodSet, kDTypes.size()> methods;
};

// The group must be of a batch on the GPU backend.
inline const GpuExpert& ExpertOf(const ExpertGroup& group) {
  return static_cast<const GpuExpert&>(*group.expert);
}

// The device memory that one expert takes.
int64_t GpuExpertBytes(const ExpertShape& shape);

// A pinned buffer and a device buffer of the same size, with the stream that
// copies between them.
struct Staging {
  GpuStream& stream;
  std::byte* host;
  std::byte* device;
  int64_t bytes;
};

// The least size of a Staging through which such experts can be uploaded.
int64_t MinStagingBytes(const BackendLimits& limits);

// Copies an expert into `memory`, which has GpuExpertBytes. The stream is idle
// again when this returns.
absl::StatusOr<std::unique_ptr<GpuExpert>> UploadExpert(
    const ExpertSource& source, const GpuFeatures& gpu, Gpu::Memory memory,
    const Staging& staging);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_GPU_EXPERT_H_

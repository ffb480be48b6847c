#ifndef MOEGATE_KERNELS_CUDA_CUBLAS_H_
#define MOEGATE_KERNELS_CUDA_CUBLAS_H_

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "kernels/cuda/commands.h"

namespace moegate {

// The cuBLAS library. It is opened at run time, so that the program starts on a
// host without it, and is never closed. Copies are cheap.
class Cublas {
 public:
  using Handle = std::shared_ptr<std::remove_pointer_t<cublasHandle_t>>;

  // Where FindCublasFolder finds it. If that is nowhere, the path is empty.
  static std::filesystem::path Folder();
  // Opens the copy in Folder(), or else the system's. Fails with NOT_FOUND if
  // there is none.
  static absl::StatusOr<Cublas> Open();

  // Creates a handle for the current device, whose GEMMs run on `stream`.
  absl::StatusOr<Handle> CreateHandle(cudaStream_t stream) const;
  absl::Status Enqueue(const Handle& handle, const Gemm& gemm) const;

 private:
  absl::Status Check(cublasStatus_t status, std::string_view doing) const;

  decltype(&cublasCreate_v2) create_ = nullptr;
  decltype(&cublasDestroy_v2) destroy_ = nullptr;
  decltype(&cublasSetStream_v2) set_stream_ = nullptr;
  decltype(&cublasGetStatusString) status_text_ = nullptr;
  // The header overloads cublasGemmEx_64, so decltype cannot give its type.
  cublasStatus_t (*gemm_)(cublasHandle_t, cublasOperation_t, cublasOperation_t,
                          int64_t, int64_t, int64_t, const void*, const void*,
                          cudaDataType, int64_t, const void*, cudaDataType,
                          int64_t, const void*, void*, cudaDataType, int64_t,
                          cublasComputeType_t, cublasGemmAlgo_t) = nullptr;
  // Checks that type against the header.
  static_assert(std::is_pointer_v<
                decltype(static_cast<decltype(gemm_)>(&cublasGemmEx_64))>);
};

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_CUBLAS_H_

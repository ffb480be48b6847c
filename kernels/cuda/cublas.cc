#include "kernels/cuda/cublas.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/cuda/cublas_search.h"

namespace moegate {

std::filesystem::path Cublas::Folder() {
  return FindCublasFolder(CUBLAS_VER_MAJOR, std::getenv).value_or("");
}

absl::StatusOr<Cublas> Cublas::Open() {
  // With no folder, the names below are bare, and the system's loader searches.
  const std::filesystem::path folder = Folder();
  const auto open = [&](std::string_view name) {
    return dlopen((folder / absl::StrCat(name, CUBLAS_VER_MAJOR)).c_str(),
                  RTLD_NOW | RTLD_LOCAL);
  };
  // cuBLAS needs cuBLASLt. Opening that first stops the loader from taking one
  // of another version from somewhere else.
  void* library =
      open("libcublasLt.so.") == nullptr ? nullptr : open("libcublas.so.");
  Cublas cublas;
  const auto find = [library]<typename Function>(Function& function,
                                                 const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    return function != nullptr;
  };
  if (library == nullptr || !find(cublas.create_, "cublasCreate_v2") ||
      !find(cublas.destroy_, "cublasDestroy_v2") ||
      !find(cublas.set_stream_, "cublasSetStream_v2") ||
      !find(cublas.gemm_, "cublasGemmEx_64") ||
      !find(cublas.status_text_, "cublasGetStatusString")) {
    return absl::NotFoundError(
        absl::StrCat("cuBLAS cannot be loaded: ",
                     dlerror()));  // NOLINT(concurrency-mt-unsafe)
  }
  return cublas;
}

absl::StatusOr<Cublas::Handle> Cublas::CreateHandle(cudaStream_t stream) const {
  cublasHandle_t created = nullptr;
  RETURN_IF_ERROR(Check(create_(&created), "starting"));
  Handle handle(created, destroy_);
  RETURN_IF_ERROR(Check(set_stream_(created, stream), "taking the stream"));
  return handle;
}

absl::Status Cublas::Enqueue(const Handle& handle, const Gemm& gemm) const {
  const float one = 1;
  const float zero = 0;
  const bool f32 = gemm.dtype == DType::kF32;
  const cudaDataType type = f32 ? CUDA_R_32F : CUDA_R_16BF;
  // The pedantic mode rules out TF32 and emulation, whatever the environment
  // asks for.
  return Check(gemm_(handle.get(), CUBLAS_OP_T, CUBLAS_OP_N, gemm.m, gemm.n,
                     gemm.k, &one, gemm.a, type, gemm.k, gemm.b, type, gemm.ldb,
                     &zero, gemm.c, CUDA_R_32F, gemm.m,
                     f32 ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT),
               "multiplying");
}

absl::Status Cublas::Check(cublasStatus_t status,
                           std::string_view doing) const {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {
      status == CUBLAS_STATUS_ALLOC_FAILED
          ? absl::StatusCode::kResourceExhausted
          : absl::StatusCode::kInternal,
      absl::StrCat("cuBLAS failed while ", doing, ": ", status_text_(status))};
}

}  // namespace moegate

#ifndef MOEGATE_KERNELS_CUDA_CUBLAS_SEARCH_H_
#define MOEGATE_KERNELS_CUDA_CUBLAS_SEARCH_H_

// Finds cuBLAS in the places where users have it.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace moegate {

// Returns an environment variable's value, or null if it is not set.
using GetEnvironment = std::function<const char*(const char* name)>;

// Returns the first folder that holds both libcublas and libcublasLt of CUDA's
// `major` version. It looks in this order:
//
//  1. The folders of LD_LIBRARY_PATH.
//  2. For VIRTUAL_ENV, CONDA_PREFIX and each prefix whose bin/ is on the PATH:
//     pip's lib/python*/{site,dist}-packages/nvidia/cu<major>/lib, and lib/.
//  3. lib64/ of CUDA_HOME, CUDA_PATH and /usr/local/cuda.
//
// Relative folders are ignored, so that the current folder supplies no code.
std::optional<std::filesystem::path> FindCublasFolder(
    int major, const GetEnvironment& get_environment);

}  // namespace moegate

#endif  // MOEGATE_KERNELS_CUDA_CUBLAS_SEARCH_H_

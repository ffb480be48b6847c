#include "kernels/cuda/cublas_search.h"

#include <set>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace moegate {
namespace {

namespace fs = std::filesystem;

// Adds the folders in which pip or conda would install cuBLAS under `prefix`.
void AddPrefix(const fs::path& prefix, int major,
               std::vector<fs::path>& folders) {
  std::error_code ignored;
  const std::set<fs::path> sorted(
      fs::directory_iterator(prefix / "lib", ignored), {});
  for (const fs::path& python : sorted) {
    if (!python.filename().string().starts_with("python")) continue;
    for (const char* packages : {"site-packages", "dist-packages"})
      folders.push_back(python / packages / absl::StrCat("nvidia/cu", major) /
                        "lib");
  }
  folders.push_back(prefix / "lib");
}

}  // namespace

std::optional<fs::path> FindCublasFolder(
    int major, const GetEnvironment& get_environment) {
  const auto listed_in = [&](const char* name) {
    std::vector<fs::path> paths;
    const char* value = get_environment(name);
    for (const std::string_view path :
         absl::StrSplit(value == nullptr ? "" : value, ':')) {
      if (path.starts_with('/')) paths.emplace_back(path);
    }
    return paths;
  };
  std::vector<fs::path> folders = listed_in("LD_LIBRARY_PATH");
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const fs::path& prefix : listed_in(name))
      AddPrefix(prefix, major, folders);
  }
  for (const fs::path& bin : listed_in("PATH"))
    AddPrefix((bin / "..").lexically_normal(), major, folders);
  for (const char* name : {"CUDA_HOME", "CUDA_PATH"}) {
    for (const fs::path& toolkit : listed_in(name))
      folders.push_back(toolkit / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");

  for (const fs::path& folder : folders) {
    std::error_code ignored;
    if (fs::exists(folder / absl::StrCat("libcublas.so.", major), ignored) &&
        fs::exists(folder / absl::StrCat("libcublasLt.so.", major), ignored))
      return folder;
  }
  return std::nullopt;
}

}  // namespace moegate

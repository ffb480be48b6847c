#include "kernels/cuda/cublas_search.h"

#include <array>
#include <fstream>
#include <map>

#include "base/testing.h"

namespace moegate {
namespace {

namespace fs = std::filesystem;

// No host has this version installed.
constexpr int kMajor = 99;

class CublasSearchTest : public testing::Test {
 protected:
  fs::path Install(const fs::path& below, bool with_lt = true) {
    const fs::path folder = root_ / below;
    fs::create_directories(folder);
    std::ofstream(folder / "libcublas.so.99").put(0);
    if (with_lt) std::ofstream(folder / "libcublasLt.so.99").put(0);
    return folder;
  }

  std::optional<fs::path> Find() {
    return FindCublasFolder(kMajor, [this](const char* name) {
      return variables_.contains(name) ? variables_[name].c_str() : nullptr;
    });
  }

  const fs::path root_ =
      fs::path(testing::TempDir()) /
      testing::UnitTest::GetInstance()->current_test_info()->name();
  std::map<std::string, std::string> variables_;
};

TEST_F(CublasSearchTest, EachPlaceWinsOverTheOnesBefore) {
  EXPECT_EQ(Find(), std::nullopt);
  for (const auto& [name, value, below] : {
           std::array{"CUDA_HOME", "toolkit", "toolkit/lib64"},
           {"PATH", "usr/bin/",
            "usr/lib/python3/dist-packages/nvidia/cu99/lib"},
           {"CONDA_PREFIX", "conda", "conda/lib"},
           {"VIRTUAL_ENV", "venv",
            "venv/lib/python3.12/site-packages/nvidia/cu99/lib"},
           {"LD_LIBRARY_PATH", "chosen", "chosen"},
       }) {
    variables_[name] = root_ / value;
    const fs::path folder = Install(below);
    EXPECT_EQ(Find(), folder) << name;
  }
}

TEST_F(CublasSearchTest, TakesNoFolderThatLacksCublasLt) {
  variables_["LD_LIBRARY_PATH"] =
      Install("half", false).string() + ":" + Install("whole").string();
  EXPECT_EQ(Find(), root_ / "whole");
}

TEST_F(CublasSearchTest, IgnoresRelativeFolders) {
  variables_["LD_LIBRARY_PATH"] = fs::relative(Install("here"));
  EXPECT_EQ(Find(), std::nullopt);
}

}  // namespace
}  // namespace moegate

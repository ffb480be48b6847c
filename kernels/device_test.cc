#include "kernels/device.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/testing.h"

namespace moegate {
namespace {

// Runs the real CUDA runtime against a fake driver that reports an old version.
// The runtime opens libcuda.so.1 by name, and so gets the fake that this
// fixture has already loaded.
class OldDriverTest : public testing::Test {
 protected:
  OldDriverTest() {
    CHECK(dlopen("kernels/cuda/libcuda.so.1", RTLD_NOW) != nullptr);
    unsetenv("CUDA_VISIBLE_DEVICES");
  }

  static absl::StatusOr<std::unique_ptr<Backend>> Create(Device::Kind kind) {
    return CreateBackend({kind}, {{{.hidden = 8, .width = 8}}}, 1, nullptr);
  }
};

TEST_F(OldDriverTest, AutoStopsWithTheCauseAndTheWayOut) {
  const auto backend = Create(Device::Kind::kAuto);
  EXPECT_THAT(backend,
              FailsWith("a GPU is present but cannot be used: the NVIDIA "
                        "driver is too old: it supports CUDA 10.2"));
  EXPECT_THAT(backend, FailsWith("`--device cpu` carries on"));
  EXPECT_THAT(ResolveDevice({Device::Kind::kAuto}, "--devices cpu"),
              FailsWith("`--devices cpu` carries on"));
}

TEST_F(OldDriverTest, TheCpuCarriesOn) {
  EXPECT_THAT(Unwrap(Create(Device::Kind::kCpu))->description(),
              testing::StartsWith("cpu"));
}

TEST_F(OldDriverTest, AutoTakesTheCpuIfTheGpusAreHidden) {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_EQ(Unwrap(ResolveDevice({Device::Kind::kAuto})).ToString(), "cpu");
}

}  // namespace
}  // namespace moegate

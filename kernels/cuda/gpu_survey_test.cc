#include "kernels/cuda/gpu_survey.h"

#include "base/testing.h"

namespace moegate {
namespace {

using Driver = GpuSurvey::Driver;
using testing::ElementsAre;

GpuSurvey HostWithGpu(Driver driver) {
  return {.driver = driver,
          .driver_error = "unknown error",
          .driver_version = 11040,
          .runtime_version = 12090,
          .compute_capabilities = {90},
          .device_node = "/dev/nvidia0"};
}

auto IsUnusable(const std::string& cause) {
  return FailsWith("FAILED_PRECONDITION: " + cause);
}

TEST(GpuSurveyTest, TakesTheGpusThatAreNewEnough) {
  GpuSurvey survey = HostWithGpu(Driver::kWorking);
  survey.compute_capabilities = {75, 80, 61, 120};
  for (const char* visible : {"3,2,1,0", "GPU-8932f937", "MIG-8932f937"}) {
    survey.visible_devices = visible;
    EXPECT_THAT(Unwrap(UsableGpusIn(survey)), ElementsAre(1, 3));
  }
}

TEST(GpuSurveyTest, AHostWithoutAGpuIsNotAFault) {
  EXPECT_THAT(UsableGpusIn({.driver = Driver::kMissing}),
              FailsWith("NOT_FOUND: no NVIDIA driver"));
  EXPECT_THAT(UsableGpusIn({.driver = Driver::kFoundNoGpu}),
              FailsWith("NOT_FOUND: the NVIDIA driver finds no GPU"));
}

TEST(GpuSurveyTest, HiddenGpusAreNotAFaultWhateverTheDriver) {
  for (const Driver driver : {Driver::kMissing, Driver::kTooOld,
                              Driver::kFoundNoGpu, Driver::kFailed}) {
    GpuSurvey survey = HostWithGpu(driver);
    for (const char* visible : {"", "-1", "none"}) {
      survey.visible_devices = visible;
      EXPECT_THAT(UsableGpusIn(survey),
                  FailsWith("NOT_FOUND: CUDA_VISIBLE_DEVICES"));
    }
    // Only a driver that runs can say that there is no GPU 7.
    survey.visible_devices = "7";
    EXPECT_EQ(absl::IsNotFound(UsableGpusIn(survey).status()),
              driver == Driver::kFoundNoGpu);
  }
}

TEST(GpuSurveyTest, NamesWhyAGpuCannotBeUsed) {
  EXPECT_THAT(UsableGpusIn(HostWithGpu(Driver::kMissing)),
              IsUnusable("/dev/nvidia0 exists, but the driver's library, "
                         "libcuda.so.1, is missing"));
  EXPECT_THAT(UsableGpusIn(HostWithGpu(Driver::kFoundNoGpu)),
              IsUnusable("/dev/nvidia0 exists, but the driver finds no GPU"));
  EXPECT_THAT(UsableGpusIn(HostWithGpu(Driver::kTooOld)),
              IsUnusable("the NVIDIA driver is too old: it supports CUDA 11.4, "
                         "and CUDA 12 is needed"));
  EXPECT_THAT(UsableGpusIn(HostWithGpu(Driver::kFailed)),
              IsUnusable("the NVIDIA driver failed: unknown error"));
  GpuSurvey survey = HostWithGpu(Driver::kWorking);
  survey.compute_capabilities = {75, 61};
  EXPECT_THAT(
      UsableGpusIn(survey),
      IsUnusable(
          "no GPU is sm_80 or newer (cuda:0 is sm_75, cuda:1 is sm_61)"));
}

TEST(GpuSurveyTest, OnlyANumberedNodeIsAGpu) {
  const std::filesystem::path dev = TestFolder();
  for (const char* name : {"nvidiactl", "nvidia-uvm", "nvidia-modeset", "null"})
    WriteFile(dev / name, "");
  EXPECT_EQ(FindGpuDeviceNode(dev), std::nullopt);
  WriteFile(dev / "nvidia12", "");
  EXPECT_EQ(FindGpuDeviceNode(dev), (dev / "nvidia12").string());
}

}  // namespace
}  // namespace moegate

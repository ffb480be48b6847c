load("//tools/bazel:cuda.bzl", "cuda_object")

package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//embedded:__subpackages__",
    "//kernels:__subpackages__",
    "//launcher:__subpackages__",
    "//tests:__subpackages__",
])

[cuda_object(
    name = "launch_" + name,
    src = "launch_%s.cu" % name,
    fast_math = name == "wgmma",
    hopper_only = name == "wgmma",
    deps = [
        ":launch",
        "//kernels/cuda/device:enqueue",
        "//kernels/cuda/device:steps",
    ],
) for name in [
    "mma",
    "steps",
    "wgmma",
]]

cc_library(
    name = "launch",
    hdrs = ["launch.h"],
    deps = [
        ":commands",
        "@env//:cuda_runtime",
    ],
)

cc_library(
    name = "cuda_gpu",
    srcs = [
        "cuda_gpu.cc",
    ],
    hdrs = ["cuda_gpu.h"],
    deps = [
        ":cublas",
        ":cuda_status",
        ":cuda_stream",
        ":gpu",
        ":gpu_survey",
        ":nvml",
        "//base:status",
        "//base:text",
        "@env//:absl",
        "@env//:cuda_runtime",
    ],
)

cc_binary(
    name = "libcuda.so.1",
    testonly = True,
    srcs = ["old_driver.cc"],
    linkopts = ["-Wl,-soname,libcuda.so.1"],
    linkshared = True,
)

cc_library(
    name = "gpu",
    hdrs = ["gpu.h"],
    deps = [
        ":commands",
        "@env//:absl",
    ],
)

cc_library(
    name = "gpu_backend",
    srcs = ["gpu_backend.cc"],
    hdrs = ["gpu_backend.h"],
    deps = [
        ":gpu",
        ":gpu_expert",
        ":lane",
        ":methods",
        "//base:status",
        "//kernels:arena",
        "//kernels:backend",
        "@env//:absl",
    ],
)

cc_library(
    name = "gpu_survey",
    srcs = ["gpu_survey.cc"],
    hdrs = ["gpu_survey.h"],
    deps = [
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "nvml",
    srcs = ["nvml.cc"],
    hdrs = ["nvml.h"],
)

cc_test(
    name = "gpu_survey_test",
    size = "small",
    srcs = ["gpu_survey_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":gpu_survey",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "batch_plan",
    srcs = ["batch_plan.cc"],
    hdrs = ["batch_plan.h"],
    deps = [
        ":commands",
        ":cublas_plan",
        ":gpu_expert",
        ":methods",
        "//base:arithmetic",
        "//kernels:backend",
        "//kernels:expert_groups",
        "@env//:absl",
    ],
)

cc_library(
    name = "calibration",
    srcs = ["calibration.cc"],
    hdrs = ["calibration.h"],
    deps = [
        ":gpu_backend",
        ":methods",
        "//base:arithmetic",
        "//base:status",
        "//kernels:backend",
        "//kernels:model_profile",
        "//kernels:reference",
        "//kernels:self_check",
        "//kernels:synthetic",
        "@env//:absl",
    ],
)

cc_library(
    name = "commands",
    hdrs = ["commands.h"],
    deps = [
        ":layout",
        "//kernels:slot",
    ],
)

cc_library(
    name = "cublas",
    srcs = ["cublas.cc"],
    hdrs = ["cublas.h"],
    deps = [
        ":commands",
        ":cublas_search",
        "//base:status",
        "@env//:absl",
        "@env//:cuda_runtime",
    ],
)

cc_library(
    name = "cublas_plan",
    srcs = ["cublas_plan.cc"],
    hdrs = ["cublas_plan.h"],
    deps = [
        ":commands",
        ":gpu_expert",
    ],
)

cc_library(
    name = "cublas_search",
    srcs = ["cublas_search.cc"],
    hdrs = ["cublas_search.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "cuda_status",
    hdrs = ["cuda_status.h"],
    deps = [
        "@env//:absl",
        "@env//:cuda_runtime",
    ],
)

cc_library(
    name = "cuda_stream",
    srcs = ["cuda_stream.cc"],
    hdrs = ["cuda_stream.h"],
    deps = [
        ":compiled_kernels",  # keep
        ":cublas",
        ":cuda_status",
        ":gpu",
        ":launch",
        ":tile_shapes",
        "//base:status",
        "@env//:absl",
        "@env//:cuda_runtime",
    ],
)

cc_library(
    name = "gpu_expert",
    srcs = ["gpu_expert.cc"],
    hdrs = ["gpu_expert.h"],
    deps = [
        ":gpu",
        ":layout",
        ":methods",
        "//base:arithmetic",
        "//base:status",
        "//kernels:backend",
        "//kernels:expert_groups",
        "@env//:absl",
    ],
)

cc_library(
    name = "lane",
    srcs = ["lane.cc"],
    hdrs = ["lane.h"],
    deps = [
        ":batch_plan",
        ":cublas_plan",
        ":gpu",
        ":gpu_expert",
        ":methods",
        "//base:arithmetic",
        "//base:status",
        "//kernels:backend",
        "//kernels:expert_groups",
        "@env//:absl",
    ],
)

cc_library(
    name = "layout",
    hdrs = ["layout.h"],
    deps = [
        "//kernels:activation",
        "//kernels:weight_format",
    ],
)

cc_library(
    name = "methods",
    srcs = ["methods.cc"],
    hdrs = ["methods.h"],
    deps = [
        ":gpu",
        ":tile_shapes",
        "//kernels:expert",
        "//kernels:expert_groups",
        "@env//:absl",
    ],
)

cc_library(
    name = "tile_shapes",
    hdrs = ["tile_shapes.h"],
    deps = [":layout"],
)

cc_library(
    name = "compiled_kernels",
    srcs = [
        ":launch_mma",
        ":launch_steps",
        ":launch_wgmma",
    ],
    deps = [
        "@env//:cuda_runtime",  # keep
    ],
)

cc_test(
    name = "cublas_search_test",
    size = "small",
    srcs = ["cublas_search_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":cublas_search",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "gpu_backend_test",
    size = "small",
    srcs = ["gpu_backend_test.cc"],
    deps = [
        ":gpu_backend",
        "//base:testing",
        "//kernels:synthetic",
        "//kernels/testing:emulated_gpu",
        "@env//:gtest_main",
    ],
)

package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//expert_service:__subpackages__",
    "//kernels:__subpackages__",
    "//launcher:__subpackages__",
    "//model:__subpackages__",
    "//placement:__subpackages__",
    "//router:__subpackages__",
    "//rpc:__subpackages__",
    "//tests:__subpackages__",
])

cc_test(
    name = "backend_test",
    size = "large",
    srcs = ["backend_test.cc"],
    shard_count = 2,
    visibility = ["//tools:__pkg__"],
    deps = [
        ":backend",
        ":quantizer",
        ":reference",
        ":self_check",
        ":synthetic",
        "//base:testing",
        "//kernels/cpu:cpu_backend",
        "//kernels/cpu:vector_ops",
        "//kernels/cuda:cuda_gpu",
        "//kernels/cuda:gpu_backend",
        "//kernels/testing:emulated_gpu",
        "@env//:absl",
        "@env//:gtest_main",
        "@env//:highway",
    ],
)

cc_test(
    name = "device_test",
    size = "small",
    srcs = ["device_test.cc"],
    data = ["//kernels/cuda:libcuda.so.1"],
    deps = [
        ":device",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "activation",
    hdrs = ["activation.h"],
    deps = [":host_device"],
)

cc_library(
    name = "arena",
    srcs = ["arena.cc"],
    hdrs = ["arena.h"],
    deps = [
        "//base:arithmetic",
        "//base:status",
        "@env//:absl",
    ],
)

cc_library(
    name = "backend",
    hdrs = ["backend.h"],
    deps = [
        ":expert",
        "@env//:absl",
    ],
)

cc_library(
    name = "busy_meter",
    srcs = ["busy_meter.cc"],
    hdrs = ["busy_meter.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "cost",
    hdrs = ["cost.h"],
    deps = [":expert"],
)

cc_library(
    name = "device",
    srcs = ["device.cc"],
    hdrs = ["device.h"],
    deps = [
        ":backend",
        ":model_profile",
        "//base:status",
        "//base:text",
        "//kernels/cpu:cpu_backend",
        "//kernels/cuda:cuda_gpu",
        "@env//:absl",
    ],
)

cc_library(
    name = "dtype",
    hdrs = ["dtype.h"],
    deps = [":host_device"],
)

cc_library(
    name = "expert",
    hdrs = ["expert.h"],
    deps = [
        ":activation",
        ":weight_format",
        "@env//:absl",
    ],
)

cc_library(
    name = "expert_groups",
    srcs = ["expert_groups.cc"],
    hdrs = ["expert_groups.h"],
    deps = [
        ":backend",
        ":slot",
        "//base:arithmetic",
    ],
)

cc_library(
    name = "host_device",
    hdrs = ["host_device.h"],
)

cc_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    deps = [
        ":expert",
        "//base:status",
        "@env//:absl",
        "@env//:highway",
    ],
)

cc_library(
    name = "self_check",
    srcs = ["self_check.cc"],
    hdrs = ["self_check.h"],
    deps = [
        ":backend",
        ":reference",
        ":synthetic",
        "//base:status",
        "@env//:absl",
    ],
)

cc_library(
    name = "slot",
    hdrs = ["slot.h"],
)

cc_library(
    name = "synthetic",
    srcs = ["synthetic.cc"],
    hdrs = ["synthetic.h"],
    deps = [
        ":expert",
        "//base:arithmetic",
        "//kernels/cpu:vector_ops",
    ],
)

cc_library(
    name = "weight_format",
    hdrs = ["weight_format.h"],
    deps = [
        ":dtype",
        ":host_device",
    ],
)

cc_test(
    name = "busy_meter_test",
    size = "small",
    srcs = ["busy_meter_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":busy_meter",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "model_profile",
    hdrs = ["model_profile.h"],
    deps = [
        ":backend",
        ":expert",
    ],
)

cc_library(
    name = "expand",
    srcs = ["expand.cc"],
    hdrs = ["expand.h"],
    deps = [
        ":expert",
        "//base:status",
        "//kernels/cpu:vector_ops",
    ],
)

cc_library(
    name = "quantizer",
    srcs = ["quantizer.cc"],
    hdrs = ["quantizer.h"],
    copts = ["-ffp-contract=off"],
    deps = [
        ":expand",
        ":expert",
        "//base:arithmetic",
        "//base:status",
        "//base:text",
        "//kernels/cpu:lanes",
        "//kernels/cpu:vector_ops",
        "@env//:absl",
        "@env//:highway",
    ],
)

cc_test(
    name = "quantizer_test",
    size = "small",
    srcs = ["quantizer_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":expand",
        ":quantizer",
        ":reference",
        ":synthetic",
        "//base:arithmetic",
        "//base:testing",
        "//kernels/testing:each_instruction_set",
        "@env//:gtest_main",
    ],
)

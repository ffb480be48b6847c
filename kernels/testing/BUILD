load("//tools/bazel:python.bzl", "pytest_test")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "modelled_backend",
    testonly = True,
    srcs = ["modelled_backend.cc"],
    hdrs = ["modelled_backend.h"],
    deps = [
        "//base:status",
        "//kernels:backend",
        "//kernels:busy_meter",
        "//kernels:cost",
        "@env//:absl",
    ],
)

cc_library(
    name = "access_rules",
    testonly = True,
    srcs = ["access_rules.cc"],
    hdrs = ["access_rules.h"],
    deps = [
        "//base:arithmetic",
        "//kernels/cuda:commands",
    ],
)

cc_library(
    name = "emulated_block",
    testonly = True,
    srcs = ["emulated_block.cc"],
    hdrs = ["emulated_block.h"],
    deps = [
        ":access_rules",
        ":emulated_thread",
        ":warp_instructions",
        "//kernels/cuda:commands",
        "@env//:absl",
        "@env//:boost_context",
    ],
)

cc_library(
    name = "emulated_gpu",
    testonly = True,
    srcs = ["emulated_gpu.cc"],
    hdrs = ["emulated_gpu.h"],
    deps = [
        ":access_rules",
        ":emulated_block",
        ":emulated_kernels",
        "//base:arithmetic",
        "//base:status",
        "//kernels/cuda:commands",
        "//kernels/cuda:gpu",
        "//kernels/cuda/device:steps",
        "@env//:absl",
    ],
)

cc_library(
    name = "emulated_kernels",
    testonly = True,
    srcs = ["emulated_kernels.cc"],
    hdrs = ["emulated_kernels.h"],
    deps = [
        ":emulated_block",
        "//kernels/cuda:commands",
        "//kernels/cuda/device:kernels",
    ],
)

cc_library(
    name = "emulated_thread",
    testonly = True,
    srcs = ["emulated_thread.cc"],
    hdrs = ["emulated_thread.h"],
    deps = [
        ":access_rules",
        "//kernels/cuda/device:values",
        "@env//:absl",
    ],
)

cc_library(
    name = "warp_instructions",
    testonly = True,
    srcs = ["warp_instructions.cc"],
    hdrs = ["warp_instructions.h"],
    deps = ["//kernels/cuda/device:values"],
)

genrule(
    name = "planted_kernels_source",
    testonly = True,
    srcs = [
        "planted_bugs.txt",
        "//kernels/cuda/device:fused_kernel_sources",
    ],
    outs = ["planted_kernels.cc"],
    cmd = "$(execpath plant_bugs.sh) $(SRCS) >$@",
    tools = ["plant_bugs.sh"],
)

cc_library(
    name = "planted_kernels",
    testonly = True,
    srcs = [":planted_kernels_source"],
    hdrs = ["planted_kernels.h"],
    # A bug may leave a variable unused.
    copts = [
        "-w",
        "-O1",
    ],
    deps = [
        ":emulated_block",
        "//kernels/cuda:layout",
        "//kernels/cuda/device:kernels",  # keep
    ],
)

cc_test(
    name = "planted_bugs_test",
    size = "medium",
    srcs = ["planted_bugs_test.cc"],
    deps = [
        ":emulated_gpu",
        ":planted_kernels",
        "//base:status",
        "//base:testing",
        "//kernels:self_check",
        "//kernels/cuda:gpu_backend",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

pytest_test(
    name = "compiled_kernels_test",
    size = "medium",
    data = [
        "//kernels/cuda:launch_mma",
        "//kernels/cuda:launch_steps",
        "//kernels/cuda:launch_wgmma",
        "@env//:bin/cuobjdump",
        "@env//:bin/nvdisasm",
    ],
)

cc_library(
    name = "each_instruction_set",
    testonly = True,
    hdrs = ["each_instruction_set.h"],
    deps = [
        "@env//:gtest_main",
        "@env//:highway",
    ],
)

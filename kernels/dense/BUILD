package(default_visibility = ["//embedded:__subpackages__"])

cc_library(
    name = "attention",
    srcs = ["attention.cc"],
    hdrs = ["attention.h"],
    deps = [
        ":kv_cache",
        ":online_softmax",
        "//kernels/cpu:panel_kernels",
        "//kernels/cpu:thread_pool",
        "//kernels/cpu:vector_ops",
    ],
)

cc_library(
    name = "kv_cache",
    srcs = ["kv_cache.cc"],
    hdrs = ["kv_cache.h"],
    deps = [
        "//base:arithmetic",
        "//base:status",
        "//kernels/cpu:memory",
        "@env//:absl",
    ],
)

cc_library(
    name = "online_softmax",
    srcs = ["online_softmax.cc"],
    hdrs = ["online_softmax.h"],
    deps = [
        "//kernels:dtype",
        "//kernels/cpu:lanes",
        "@env//:highway",
    ],
)

cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = [
        ":attention",
        ":row_ops",
        "//base:status",
        "//kernels/cpu:linear",
        "@env//:absl",
    ],
)

cc_library(
    name = "row_ops",
    srcs = ["row_ops.cc"],
    hdrs = ["row_ops.h"],
    deps = [
        "//kernels:activation",
        "//kernels/cpu:lanes",
        "@env//:highway",
    ],
)

cc_library(
    name = "unpacked_linear",
    srcs = ["unpacked_linear.cc"],
    hdrs = ["unpacked_linear.h"],
    deps = [
        "//kernels:dtype",
        "//kernels/cpu:panel_kernels",
        "//kernels/cpu:thread_pool",
        "//kernels/cpu:vector_ops",
    ],
)

cc_test(
    name = "attention_test",
    size = "small",
    srcs = ["attention_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":attention",
        "//base:testing",
        "//kernels:reference",
        "//kernels:synthetic",
        "//kernels/testing:each_instruction_set",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "unpacked_linear_test",
    size = "small",
    srcs = ["unpacked_linear_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":unpacked_linear",
        "//base:testing",
        "//kernels:reference",
        "//kernels:synthetic",
        "//kernels/testing:each_instruction_set",
        "@env//:gtest_main",
    ],
)

package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//launcher:__subpackages__",
    "//router:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "capacity",
    srcs = ["capacity.cc"],
    hdrs = ["capacity.h"],
    deps = [
        ":options",
        ":routing",
        ":routing_counts",
        ":score_table",
        ":token_batch",
        ":weights",
        "//base:arithmetic",
        "//kernels/cpu:vector_ops",
        "//model:model_spec",
        "@env//:highway",
    ],
)

cc_library(
    name = "counter_rng",
    hdrs = ["counter_rng.h"],
    deps = ["//base:arithmetic"],
)

cc_library(
    name = "expert_choice",
    srcs = ["expert_choice.cc"],
    hdrs = ["expert_choice.h"],
    deps = [
        ":capacity",
        ":routing",
        ":score_table",
        ":token_batch",
        "//base:arithmetic",
        "//kernels/cpu:thread_pool",
        "//model:model_spec",
        "@env//:highway",
    ],
)

cc_library(
    name = "gate",
    srcs = ["gate.cc"],
    hdrs = ["gate.h"],
    deps = [
        ":capacity",
        ":expert_choice",
        ":options",
        ":routing",
        ":routing_counts",
        ":score_table",
        ":scorer",
        ":selection",
        ":token_batch",
        ":weights",
        "//base:arithmetic",
        "//base:status",
        "//kernels/cpu:vector_ops",
        "//model:model_spec",
        "//model/storage:tensor_source",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "options",
    srcs = ["options.cc"],
    hdrs = ["options.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//model:model_spec",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "routing",
    srcs = ["routing.cc"],
    hdrs = ["routing.h"],
)

cc_library(
    name = "routing_counts",
    srcs = ["routing_counts.cc"],
    hdrs = ["routing_counts.h"],
    deps = ["//proto:messages"],
)

cc_library(
    name = "score_table",
    hdrs = ["score_table.h"],
    deps = [":scorer"],
)

cc_library(
    name = "scorer",
    srcs = ["scorer.cc"],
    hdrs = ["scorer.h"],
    deps = [
        ":token_batch",
        "//base:status",
        "//kernels/cpu:linear",
        "//kernels/cpu:vector_ops",
        "//model:model_spec",
        "//model/storage:tensor_source",
        "@env//:absl",
    ],
)

cc_library(
    name = "selection",
    srcs = ["selection.cc"],
    hdrs = ["selection.h"],
    deps = [
        ":counter_rng",
        ":options",
        ":routing",
        ":scorer",
        ":weights",
        "//kernels/cpu:vector_ops",
        "//model:model_spec",
    ],
)

cc_library(
    name = "token_batch",
    srcs = ["token_batch.cc"],
    hdrs = ["token_batch.h"],
    deps = [
        ":routing",
        "//base:arithmetic",
        "//base:status",
        "//base:text",
        "//kernels/cpu:vector_ops",
        "//model:model_spec",
        "//proto:messages",
        "//rpc:tensor",
        "@env//:absl",
    ],
)

cc_library(
    name = "weights",
    srcs = ["weights.cc"],
    hdrs = ["weights.h"],
    deps = [
        ":options",
        ":routing",
        ":scorer",
        "//model:model_spec",
    ],
)

cc_test(
    name = "routing_test",
    size = "small",
    srcs = ["routing_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":routing",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "capacity_test",
    size = "small",
    srcs = ["capacity_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":capacity",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "selection_test",
    size = "small",
    srcs = ["selection_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":selection",
        ":weights",
        "//kernels/cpu:vector_ops",
        "@env//:gtest_main",
    ],
)

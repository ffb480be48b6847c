package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//expert_service:__subpackages__",
    "//kernels:__subpackages__",
    "//model:__subpackages__",
    "//router:__subpackages__",
    "//rpc:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "lanes",
    textual_hdrs = ["lanes-inl.h"],
    deps = [
        "//kernels:activation",
        "//kernels:dtype",
        "@env//:highway",
    ],
)

cc_library(
    name = "weight_readers",
    textual_hdrs = ["weight_readers-inl.h"],
    deps = [
        ":lanes",
        "//kernels:weight_format",
        "@env//:highway",
    ],
)

cc_library(
    name = "cpu_backend",
    srcs = ["cpu_backend.cc"],
    hdrs = ["cpu_backend.h"],
    deps = [
        ":panel_kernels",
        ":thread_pool",
        "//base:host",
        "//base:status",
        "//kernels:backend",
        "//kernels:busy_meter",
        "//kernels:expert_groups",
        "@env//:absl",
    ],
)

cc_library(
    name = "linear",
    srcs = ["linear.cc"],
    hdrs = ["linear.h"],
    deps = [
        ":panel_kernels",
        "//base:status",
        "@env//:absl",
    ],
)

cc_library(
    name = "memory",
    srcs = ["memory.cc"],
    hdrs = ["memory.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//kernels:arena",
        "@env//:absl",
    ],
)

cc_library(
    name = "packed_matrix",
    srcs = ["packed_matrix.cc"],
    hdrs = ["packed_matrix.h"],
    deps = [
        ":memory",
        ":thread_pool",
        ":vector_ops",
        "//base:arithmetic",
        "//base:status",
        "//kernels:expert",
        "@env//:absl",
    ],
)

cc_library(
    name = "panel_kernels",
    srcs = ["panel_kernels.cc"],
    hdrs = ["panel_kernels.h"],
    deps = [
        ":integer_product",
        ":lanes",
        ":packed_matrix",
        ":prefetcher",
        ":staged_rows",
        ":weight_readers",
        "//kernels:expert_groups",
        "@env//:highway",
    ],
)

cc_library(
    name = "thread_pool",
    srcs = ["thread_pool.cc"],
    hdrs = ["thread_pool.h"],
    deps = [
        "@env//:absl",
        "@env//:highway",
    ],
)

cc_library(
    name = "vector_ops",
    srcs = ["vector_ops.cc"],
    hdrs = ["vector_ops.h"],
    deps = [
        ":lanes",
        "//kernels:dtype",
        "@env//:highway",
    ],
)

cc_test(
    name = "linear_test",
    size = "small",
    srcs = ["linear_test.cc"],
    deps = [
        ":linear",
        "//base:testing",
        "//kernels:reference",
        "//kernels:synthetic",
        "//kernels/testing:each_instruction_set",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "thread_pool_test",
    size = "small",
    srcs = ["thread_pool_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":thread_pool",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "vector_ops_test",
    size = "small",
    srcs = ["vector_ops_test.cc"],
    deps = [
        ":vector_ops",
        "//base:testing",
        "//kernels:reference",
        "//kernels:synthetic",
        "@env//:gtest_main",
        "@env//:highway",
    ],
)

cc_library(
    name = "staged_rows",
    srcs = ["staged_rows.cc"],
    hdrs = ["staged_rows.h"],
    deps = [
        ":memory",
        ":packed_matrix",
        ":rounded_rows",
        ":vector_ops",
        "//base:arithmetic",
        "//kernels:dtype",
    ],
)

cc_library(
    name = "instruction_sets",
    srcs = ["instruction_sets.cc"],
    hdrs = ["instruction_sets.h"],
    deps = [
        "//base:status",
        "//base:text",
        "@env//:absl",
        "@env//:highway",
    ],
)

cc_library(
    name = "integer_product",
    textual_hdrs = ["integer_product-inl.h"],
    deps = [
        ":lanes",
        ":packed_matrix",
        ":prefetcher",
        ":rounded_rows",
        ":weight_readers",
        "@env//:highway",
    ],
)

cc_library(
    name = "prefetcher",
    hdrs = ["prefetcher.h"],
    deps = ["@env//:highway"],
)

cc_library(
    name = "rounded_rows",
    srcs = ["rounded_rows.cc"],
    hdrs = ["rounded_rows.h"],
    deps = [
        ":lanes",
        "//kernels:dtype",
        "//kernels:weight_format",
        "@env//:highway",
    ],
)

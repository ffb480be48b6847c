package(default_visibility = [
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//launcher:__subpackages__",
    "//router:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    deps = ["//telemetry:metrics"],
)

cc_library(
    name = "reply",
    srcs = ["reply.cc"],
    hdrs = ["reply.h"],
    deps = [
        "//base:status",
        "//proto:messages",
        "//router/dispatch:parts",
        "//router/gating:gate",
        "@env//:absl",
    ],
)

cc_library(
    name = "router",
    srcs = ["router.cc"],
    hdrs = ["router.h"],
    deps = [
        ":metrics",
        ":reply",
        ":router_options",
        ":routing_stats_collector",
        ":task_queue",
        "//base:clock",
        "//base:status",
        "//base:text",
        "//model:fingerprint",
        "//model/storage:checkpoint",
        "//router/dispatch:dispatcher",
        "//router/gating:gate",
        "//router/gating:options",
        "//router/pool:expert_channel",
        "//router/pool:grpc_expert_channel",
        "//router/pool:pool_threads",
        "//router/pool:service_pool",
        "//rpc:call",
        "//rpc:transport",
        "//telemetry:request_log",
        "@env//:absl",
    ],
)

cc_library(
    name = "router_options",
    hdrs = ["router_options.h"],
    deps = [
        "//base:address",
        "//kernels/cpu:thread_pool",
        "//placement:replica_choice",
        "//proto:messages",
        "//router/pool:expert_channel",
        "//rpc/security:access",
    ],
)

cc_library(
    name = "router_server",
    srcs = ["router_server.cc"],
    hdrs = ["router_server.h"],
    deps = [
        ":router",
        ":router_options",
        "//base:clock",
        "//base:status",
        "//model/storage:checkpoint",
        "//proto:services",
        "//rpc:transport",
        "//rpc:unary_server",
        "//rpc/stream:stream_server",
        "//telemetry:metrics",
        "@env//:absl",
        "@env//:grpc",
    ],
)

cc_library(
    name = "routing_stats_collector",
    srcs = ["routing_stats_collector.cc"],
    hdrs = ["routing_stats_collector.h"],
    deps = [
        "//model:model_spec",
        "//router/gating:routing_counts",
        "@env//:absl",
        "@env//:prometheus",
    ],
)

cc_library(
    name = "task_queue",
    srcs = ["task_queue.cc"],
    hdrs = ["task_queue.h"],
    deps = [
        ":executor",
        "@env//:absl",
    ],
)

cc_test(
    name = "request_test",
    size = "small",
    srcs = ["request_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":reply",
        "//base:status",
        "//base:testing",
        "//kernels/cpu:vector_ops",
        "//model/storage:synthetic_model",
        "//router/gating:gate",
        "@env//:gtest_main",
        "@env//:protobuf",
    ],
)

cc_library(
    name = "executor",
    hdrs = ["executor.h"],
    deps = ["@env//:absl"],
)

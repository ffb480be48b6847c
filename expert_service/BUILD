package(default_visibility = [
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "batcher",
    srcs = ["batcher.cc"],
    hdrs = ["batcher.h"],
    deps = [
        ":metrics",
        ":rate_meter",
        ":sweep_queue",
        "//base:clock",
        "//rpc:load",
        "//rpc:tensor",
        "@env//:absl",
    ],
)

cc_library(
    name = "expert_server",
    srcs = ["expert_server.cc"],
    hdrs = ["expert_server.h"],
    deps = [
        ":expert_service",
        ":expert_store",
        "//base:address",
        "//base:clock",
        "//base:status",
        "//proto:services",
        "//rpc:transport",
        "//rpc/security:access",
        "//rpc/stream:stream_server",
        "@env//:absl",
        "@env//:prometheus",
    ],
)

cc_library(
    name = "expert_store",
    srcs = ["expert_store.cc"],
    hdrs = ["expert_store.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//kernels:backend",
        "//kernels:cost",
        "//kernels:model_profile",
        "//model:fingerprint",
        "//model:model_spec",
        "//model/storage:tensor_source",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    deps = [
        "//model:model_spec",
        "//proto:messages",
        "//telemetry:metrics",
        "@env//:absl",
    ],
)

cc_library(
    name = "rate_meter",
    srcs = ["rate_meter.cc"],
    hdrs = ["rate_meter.h"],
    deps = [
        "//kernels:cost",
        "@env//:absl",
    ],
)

cc_library(
    name = "sweep_queue",
    srcs = ["sweep_queue.cc"],
    hdrs = ["sweep_queue.h"],
    deps = [
        ":work",
        "//rpc:call",
        "@env//:absl",
    ],
)

cc_library(
    name = "work",
    srcs = ["work.cc"],
    hdrs = ["work.h"],
    deps = [
        ":expert_store",
        "//base:status",
        "//base:text",
        "//proto:messages",
        "//rpc:tensor",
        "@env//:absl",
    ],
)

cc_test(
    name = "batcher_test",
    size = "small",
    srcs = ["batcher_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":batcher",
        "//base:fake_clock",
        "//base:testing",
        "//kernels/cpu:cpu_backend",
        "//model/storage:synthetic_model",
        "//rpc:tensor",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "expert_service",
    srcs = ["expert_service.cc"],
    hdrs = ["expert_service.h"],
    deps = [
        ":batcher",
        ":expert_store",
        ":metrics",
        ":work",
        "//base:clock",
        "//base:status",
        "//proto:messages",
        "//rpc:budget",
        "//rpc:call",
        "//telemetry:request_log",
        "@env//:absl",
        "@env//:prometheus",
    ],
)

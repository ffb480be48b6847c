package(default_visibility = [
    "//embedded:__subpackages__",
    "//router:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "link_estimate",
    srcs = ["link_estimate.cc"],
    hdrs = ["link_estimate.h"],
    deps = [
        "//placement:replica_choice",
        "//proto:messages",
        "//rpc:load",
        "@env//:absl",
    ],
)

cc_library(
    name = "membership",
    srcs = ["membership.cc"],
    hdrs = ["membership.h"],
    deps = [
        "//base:address",
        "@env//:absl",
    ],
)

cc_library(
    name = "service_link",
    srcs = ["service_link.cc"],
    hdrs = ["service_link.h"],
    deps = [
        ":expert_channel",
        ":failure_detector",
        ":link_estimate",
        "//base:address",
        "//base:clock",
        "//kernels:backend",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "service_pool",
    srcs = ["service_pool.cc"],
    hdrs = ["service_pool.h"],
    deps = [
        ":expert_channel",
        ":pool_view",
        ":service_link",
        "//base:clock",
        "//base:text",
        "//proto:messages",
        "//rpc:load",
        "//telemetry:metrics",
        "@env//:absl",
    ],
)

cc_library(
    name = "expert_channel",
    hdrs = ["expert_channel.h"],
    deps = [
        "//base:address",
        "//proto:messages",
        "//rpc:call",
        "@env//:absl",
    ],
)

cc_library(
    name = "failure_detector",
    srcs = ["failure_detector.cc"],
    hdrs = ["failure_detector.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "grpc_expert_channel",
    srcs = ["grpc_expert_channel.cc"],
    hdrs = ["grpc_expert_channel.h"],
    deps = [
        ":expert_channel",
        "//base:status",
        "//proto:services",
        "//rpc:transport",
        "//rpc/security:access",
        "//rpc/stream:stream_client",
        "@env//:absl",
    ],
)

cc_library(
    name = "pool_threads",
    hdrs = ["pool_threads.h"],
    deps = [
        ":membership",
        ":service_pool",
        "//base:address",
        "@env//:absl",
    ],
)

cc_library(
    name = "pool_view",
    srcs = ["pool_view.cc"],
    hdrs = ["pool_view.h"],
    deps = [
        ":expert_channel",
        ":service_link",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_test(
    name = "link_estimate_test",
    size = "small",
    srcs = ["link_estimate_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":link_estimate",
        "//base:fake_clock",
        "@env//:gtest_main",
    ],
)

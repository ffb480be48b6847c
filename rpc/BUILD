package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//expert_service:__subpackages__",
    "//placement:__subpackages__",
    "//router:__subpackages__",
    "//rpc:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "budget",
    srcs = ["budget.cc"],
    hdrs = ["budget.h"],
    deps = [
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "buffer",
    srcs = ["buffer.cc"],
    hdrs = ["buffer.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "call",
    srcs = ["call.cc"],
    hdrs = ["call.h"],
    deps = [
        ":budget",
        "@env//:absl",
    ],
)

cc_library(
    name = "health",
    srcs = ["health.cc"],
    hdrs = ["health.h"],
    deps = [
        ":transport",
        "//base:address",
        "//base:status",
        "//proto:health",
        "//rpc/security:access",
        "//rpc/security:tls",
        "@env//:absl",
        "@env//:grpc",
    ],
)

cc_library(
    name = "load",
    hdrs = ["load.h"],
    deps = [
        "//kernels:cost",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "router_client",
    srcs = ["router_client.cc"],
    hdrs = ["router_client.h"],
    deps = [
        ":transport",
        "//base:address",
        "//base:status",
        "//proto:messages",
        "//proto:services",
        "//rpc/security:access",
        "//rpc/stream:stream_client",
        "@env//:absl",
    ],
)

cc_library(
    name = "tensor",
    srcs = ["tensor.cc"],
    hdrs = ["tensor.h"],
    deps = [
        ":buffer",
        "//base:arithmetic",
        "//base:status",
        "//base:text",
        "//kernels:dtype",
        "//kernels/cpu:vector_ops",
        "//proto:messages",
        "@env//:absl",
    ],
)

cc_library(
    name = "transport",
    srcs = ["transport.cc"],
    hdrs = ["transport.h"],
    deps = [
        ":budget",
        ":call",
        "//base:address",
        "//base:status",
        "//proto:health",
        "//rpc/security:access",
        "//rpc/security:tls",
        "//telemetry:request_log",
        "@env//:absl",
        "@env//:grpc",
        "@env//:grpc_reflection",
        "@env//:protobuf",
    ],
)

cc_library(
    name = "unary_server",
    hdrs = ["unary_server.h"],
    deps = [
        ":call",
        ":transport",
        "//base:clock",
        "//base:status",
        "//rpc/stream:framing",
        "//telemetry:request_log",
        "@env//:grpc",
    ],
)

cc_test(
    name = "rpc_test",
    size = "small",
    srcs = ["rpc_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":call",
        ":tensor",
        "//base:address",
        "//base:testing",
        "//rpc/stream:framing",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "budget_test",
    size = "small",
    srcs = ["budget_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":budget",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

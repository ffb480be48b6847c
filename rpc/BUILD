package(default_visibility = [
    "//benchmarks:__pkg__",
    "//cli:__pkg__",
    "//expert_service:__pkg__",
    "//placement:__pkg__",
    "//router:__pkg__",
])

# What needs no gRPC.
cc_library(
    name = "messages",
    srcs = [
        "access.cc",
        "address.cc",
        "buffer.cc",
        "call.cc",
        "request_log.cc",
        "tensor.cc",
    ],
    hdrs = [
        "access.h",
        "address.h",
        "budget.h",
        "buffer.h",
        "call.h",
        "framing.h",
        "load.h",
        "request_log.h",
        "tensor.h",
    ],
    deps = [
        "//kernels/cpu",
        "//proto:messages",
        "@env//:crypto",
    ],
)

cc_library(
    name = "rpc",
    srcs = [
        "health.cc",
        "metrics.cc",
        "router_client.cc",
        "tls.cc",
        "transport.cc",
    ],
    hdrs = [
        "health.h",
        "metrics.h",
        "router_client.h",
        "stream_client.h",
        "stream_server.h",
        "tls.h",
        "transport.h",
        "unary_server.h",
    ],
    deps = [
        ":messages",
        "//proto:health",
        "//proto:services",
        "@env//:grpc_reflection",
        "@env//:prometheus",
    ],
)

cc_test(
    name = "rpc_test",
    size = "small",
    srcs = ["rpc_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":messages",
        "//base:testing",
    ],
)

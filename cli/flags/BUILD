package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "cli11",
    srcs = ["cli11.cc"],
    defines = ["CLI11_COMPILE"],
)

cc_library(
    name = "access_flags",
    srcs = ["access_flags.cc"],
    hdrs = ["access_flags.h"],
    deps = [
        ":cli11",
        ":settings",
        "//base:status",
        "//rpc:router_client",
        "//rpc/security:access",
        "@env//:absl",
    ],
)

cc_library(
    name = "endpoints",
    srcs = ["endpoints.cc"],
    hdrs = ["endpoints.h"],
    deps = [
        ":access_flags",
        ":cli11",
        ":settings",
        ":value_flags",
        "//base:status",
        "//base:text",
        "//base:version",
        "//telemetry:metrics",
        "@env//:absl",
    ],
)

cc_library(
    name = "settings",
    srcs = ["settings.cc"],
    hdrs = ["settings.h"],
    deps = [
        ":cli11",
        ":spelling",
        "//base:file",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "local_pool_flags",
    srcs = ["local_pool_flags.cc"],
    hdrs = ["local_pool_flags.h"],
    deps = [
        ":cli11",
        ":value_flags",
        "//launcher:local_plan",
    ],
)

cc_library(
    name = "router_flags",
    srcs = ["router_flags.cc"],
    hdrs = ["router_flags.h"],
    deps = [
        ":access_flags",
        ":cli11",
        ":endpoints",
        ":routing_flags",
        ":value_flags",
        "//base:host",
        "//base:status",
        "//base:text",
        "//router:router_options",
    ],
)

cc_library(
    name = "routing_flags",
    srcs = ["routing_flags.cc"],
    hdrs = ["routing_flags.h"],
    deps = [
        ":cli11",
        ":value_flags",
        "//proto:messages",
    ],
)

cc_library(
    name = "spelling",
    srcs = ["spelling.cc"],
    hdrs = ["spelling.h"],
)

cc_library(
    name = "value_flags",
    srcs = ["value_flags.cc"],
    hdrs = ["value_flags.h"],
    deps = [
        ":cli11",
        "//base:status",
        "//base:text",
        "//kernels:quantizer",
        "@env//:absl",
    ],
)

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "balance",
    srcs = ["balance.cc"],
    deps = [
        ":commands",
        "//base:address",
        "//base:status",
        "//base:stop_signal",
        "//base:text",
        "//cli/flags:access_flags",
        "//cli/flags:value_flags",
        "//cli/output:table",
        "//placement:balancer",
        "//placement:router_set",
        "@env//:absl",
    ],
)

cc_library(
    name = "bench",
    srcs = ["bench.cc"],
    deps = [
        ":commands",
        "//base:status",
        "//base:text",
        "//cli/flags:access_flags",
        "//cli/flags:value_flags",
        "//cli/output:table",
        "//cli/workload",
        "//rpc:router_client",
        "//rpc:tensor",
        "@env//:absl",
    ],
)

cc_library(
    name = "certs",
    srcs = ["certs.cc"],
    deps = [
        ":commands",
        "//base:address",
        "//base:file",
        "//base:status",
        "//cli/flags:value_flags",
        "//rpc/security:access",
        "@env//:absl",
        "@env//:crypto",
    ],
)

cc_library(
    name = "commands",
    hdrs = ["commands.h"],
    deps = [
        "//base:clock",
        "//cli/flags:cli11",
        "//cli/output:logging",
        "@env//:absl",
    ],
)

cc_library(
    name = "demo",
    srcs = ["demo.cc"],
    deps = [
        ":commands",
        "//base:file",
        "//base:status",
        "//base:stop_signal",
        "//cli/flags:local_pool_flags",
        "//cli/output:service_table",
        "//cli/output:table",
        "//cli/workload:random_request",
        "//kernels:reference",
        "//launcher:local_pool",
        "//model/storage:synthetic_model",
        "//rpc:router_client",
        "//rpc:tensor",
        "//telemetry:metrics",
        "@env//:absl",
    ],
)

cc_library(
    name = "expert",
    srcs = ["expert.cc"],
    hdrs = ["expert.h"],
    deps = [
        ":commands",
        "//base:clock",
        "//base:host",
        "//base:idle_trimmer",
        "//base:status",
        "//base:stop_signal",
        "//base:text",
        "//cli/flags:cli11",
        "//cli/flags:endpoints",
        "//cli/flags:value_flags",
        "//cli/output:progress",
        "//expert_service:expert_server",
        "//expert_service:expert_store",
        "//kernels:backend",
        "//kernels:device",
        "//launcher:gpu_probe",
        "//launcher:service_report",
        "//model/storage:checkpoint",
        "//placement:shard",
        "//telemetry:heap_metrics",
    ],
)

cc_library(
    name = "forward",
    srcs = ["forward.cc"],
    deps = [
        ":commands",
        "//base:status",
        "//base:text",
        "//cli/flags:access_flags",
        "//cli/flags:routing_flags",
        "//cli/flags:value_flags",
        "//cli/output:table",
        "//model/storage:safetensors",
        "//rpc:router_client",
        "//rpc:tensor",
        "@env//:absl",
    ],
)

cc_library(
    name = "health",
    srcs = ["health.cc"],
    deps = [
        ":commands",
        "//base:status",
        "//cli/flags:access_flags",
        "//rpc:health",
    ],
)

cc_library(
    name = "inspect",
    srcs = ["inspect.cc"],
    deps = [
        ":commands",
        "//base:status",
        "//base:text",
        "//cli/flags:value_flags",
        "//cli/output:table",
        "//model:fingerprint",
        "//model/storage:checkpoint",
        "//model/storage:quantized_source",
        "@env//:absl",
    ],
)

cc_library(
    name = "router",
    srcs = ["router.cc"],
    deps = [
        ":commands",
        "//base:idle_trimmer",
        "//base:status",
        "//base:stop_signal",
        "//cli/flags:endpoints",
        "//cli/flags:router_flags",
        "//cli/flags:value_flags",
        "//router:router_server",
        "//telemetry:heap_metrics",
    ],
)

cc_library(
    name = "status",
    srcs = ["status.cc"],
    deps = [
        ":commands",
        "//base:status",
        "//base:stop_signal",
        "//base:text",
        "//cli/flags:access_flags",
        "//cli/flags:value_flags",
        "//cli/output:load_report",
        "//cli/output:table",
        "//rpc:load",
        "//rpc:router_client",
        "@env//:absl",
        "@env//:protobuf",
    ],
)

cc_library(
    name = "up",
    srcs = ["up.cc"],
    deps = [
        ":commands",
        "//base:idle_trimmer",
        "//base:status",
        "//base:stop_signal",
        "//cli/flags:endpoints",
        "//cli/flags:local_pool_flags",
        "//cli/flags:router_flags",
        "//cli/flags:value_flags",
        "//cli/output:logging",
        "//cli/output:progress",
        "//cli/output:service_table",
        "//launcher:local_pool",
        "//telemetry:heap_metrics",
    ],
)

cc_library(
    name = "probe_gpu",
    srcs = ["probe_gpu.cc"],
    hdrs = ["probe_gpu.h"],
    deps = [
        ":commands",
        "//cli/flags:cli11",
        "//launcher:gpu_probe",
    ],
)

cc_library(
    name = "serve",
    srcs = ["serve.cc"],
    deps = [":commands"],
)

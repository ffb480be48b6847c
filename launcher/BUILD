package(default_visibility = [
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "child_process",
    srcs = ["child_process.cc"],
    hdrs = ["child_process.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "local_plan",
    srcs = ["local_plan.cc"],
    hdrs = ["local_plan.h"],
    deps = [
        "//base:status",
        "//base:text",
        "//kernels:device",
        "//placement:shard",
        "@env//:absl",
    ],
)

cc_library(
    name = "local_pool",
    srcs = ["local_pool.cc"],
    hdrs = ["local_pool.h"],
    deps = [
        ":local_plan",
        ":supervised_service",
        ":this_machine",
        "//base:address",
        "//base:clock",
        "//base:status",
        "//base:stop_signal",
        "//kernels/cuda:cuda_gpu",
        "//model/storage:checkpoint",
        "//router:router_options",
        "//router:router_server",
        "//router/gating:options",
        "//rpc/security:access",
        "//telemetry:metrics",
        "@env//:absl",
    ],
)

cc_library(
    name = "restart_policy",
    srcs = ["restart_policy.cc"],
    hdrs = ["restart_policy.h"],
    deps = [
        "//base:clock",
        "@env//:absl",
    ],
)

cc_library(
    name = "service_report",
    srcs = ["service_report.cc"],
    hdrs = ["service_report.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "supervised_service",
    srcs = ["supervised_service.cc"],
    hdrs = ["supervised_service.h"],
    deps = [
        ":child_process",
        ":local_plan",
        ":restart_policy",
        ":service_report",
        "//base:clock",
        "//base:status",
        "@env//:absl",
    ],
)

cc_test(
    name = "local_plan_test",
    size = "small",
    srcs = ["local_plan_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":local_plan",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "restart_policy_test",
    size = "small",
    srcs = ["restart_policy_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":restart_policy",
        "//base:fake_clock",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "gpu_probe",
    srcs = ["gpu_probe.cc"],
    hdrs = ["gpu_probe.h"],
    deps = [
        ":child_process",
        ":gpu_verdict",
        "//base:clock",
        "//base:file",
        "//base:status",
        "//base:stop_request",
        "//kernels:backend",
        "//kernels:model_profile",
        "//kernels:self_check",
        "//kernels/cuda:calibration",
        "//kernels/cuda:cuda_gpu",
        "//kernels/cuda:gpu",
        "//kernels/cuda:gpu_backend",
        "//model:sha256",
        "@env//:absl",
    ],
)

cc_library(
    name = "gpu_verdict",
    srcs = ["gpu_verdict.cc"],
    hdrs = ["gpu_verdict.h"],
    deps = [
        "//base:status",
        "//kernels:model_profile",
        "//kernels/cuda:calibration",
        "@env//:absl",
    ],
)

cc_test(
    name = "gpu_verdict_test",
    size = "small",
    srcs = ["gpu_verdict_test.cc"],
    deps = [
        ":gpu_verdict",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "this_machine",
    srcs = ["this_machine.cc"],
    hdrs = ["this_machine.h"],
    deps = [
        ":local_plan",
        "//base:host",
        "//base:status",
        "//kernels/cuda:cuda_gpu",
        "//kernels/cuda:gpu_expert",
        "//model/storage:checkpoint",
        "//model/storage:quantized_source",
        "@env//:absl",
    ],
)

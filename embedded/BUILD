package(default_visibility = ["//embedded:__subpackages__"])

cc_library(
    name = "embedded_pool",
    srcs = ["embedded_pool.cc"],
    hdrs = ["embedded_pool.h"],
    deps = [
        ":local_expert_channel",
        ":pool_flags",
        "//base:clock",
        "//base:status",
        "//base:stop_request",
        "//expert_service",
        "//kernels/cpu:cpu_backend",
        "//kernels/cpu:thread_pool",
        "//kernels/cuda:cuda_gpu",
        "//launcher:gpu_probe",
        "//launcher:this_machine",
        "//proto:messages",
        "//router",
        "//router:router_server",
        "//router/gating:options",
        "@env//:absl",
        "@env//:prometheus",
    ],
)

cc_library(
    name = "local_expert_channel",
    srcs = ["local_expert_channel.cc"],
    hdrs = ["local_expert_channel.h"],
    deps = [
        "//base:clock",
        "//expert_service",
        "//router/pool:expert_channel",
        "@env//:absl",
    ],
)

cc_library(
    name = "pool_flags",
    srcs = ["pool_flags.cc"],
    hdrs = ["pool_flags.h"],
    deps = [
        "//base:status",
        "//cli/flags:access_flags",
        "//cli/flags:cli11",
        "//cli/flags:endpoints",
        "//cli/flags:local_pool_flags",
        "//cli/flags:router_flags",
        "//cli/flags:value_flags",
        "//kernels:quantizer",
        "//launcher:local_plan",
        "//router:router_options",
        "@env//:absl",
    ],
)

cc_test(
    name = "local_expert_channel_test",
    size = "small",
    srcs = ["local_expert_channel_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":local_expert_channel",
        "//base:fake_clock",
        "//base:testing",
        "//model/storage:synthetic_model",
        "//rpc:tensor",
        "@env//:gtest_main",
    ],
)

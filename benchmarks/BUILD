load("//tools/bazel:python.bzl", "python_program")

cc_library(
    name = "timing",
    hdrs = ["timing.h"],
    deps = ["@env//:absl"],
)

cc_binary(
    name = "kernel_benchmark",
    srcs = [
        "cpu_floors.cc",
        "cpu_floors.h",
        "kernel_benchmark.cc",
    ],
    visibility = ["//tools:__pkg__"],
    deps = [
        ":timing",
        "//base:arithmetic",
        "//base:host",
        "//cli/flags:cli11",
        "//kernels:cost",
        "//kernels:device",
        "//kernels:dtype",
        "//kernels:quantizer",
        "//kernels:reference",
        "//kernels:self_check",
        "//kernels:synthetic",
        "//kernels/cpu:instruction_sets",
        "//kernels/cpu:lanes",
        "//kernels/cpu:memory",
        "//kernels/cpu:panel_kernels",
        "//kernels/cpu:thread_pool",
        "//kernels/cuda:calibration",
        "//kernels/cuda:cuda_gpu",
        "//kernels/cuda:gpu_backend",
        "@env//:highway",
    ],
)

cc_binary(
    name = "echo_benchmark",
    srcs = ["echo_benchmark.cc"],
    deps = [
        ":timing",
        "//cli/flags:cli11",
        "//proto:services",
        "//rpc:transport",
        "//rpc/security:tls",
        "@env//:absl",
        "@env//:grpc",
        "@env//:tcmalloc",  # keep
    ],
)

cc_binary(
    name = "routing_benchmark",
    srcs = ["routing_benchmark.cc"],
    deps = [
        ":timing",
        "//base:arithmetic",
        "//base:host",
        "//kernels:synthetic",
        "//model/storage:synthetic_model",
        "//router/gating:gate",
        "@env//:absl",
        "@env//:protobuf",
        "@env//:tcmalloc",  # keep
    ],
)

filegroup(
    name = "suite_sources",
    srcs = glob(["suite/*.py"]),
    visibility = ["//tools:__pkg__"],
)

python_program(
    name = "suite",
    command = "-m benchmarks.suite",
    data = [
        ":echo_benchmark",
        ":kernel_benchmark",
        ":suite_sources",
        "//tests:support",
    ],
)

[python_program(
    name = name,
    command = "benchmarks/%s.py" % name,
    data = [
        name + ".py",
        "llama_cpp.py",
        "pool_models.py",
        "suite/report.py",
        "//tests:support",
    ],
) for name in [
    "capacity_plot",
    "client_benchmark",
    "generation_benchmark",
    "glam_benchmark",
    "serve_benchmark",
]]

python_program(
    name = "quality_benchmark",
    command = "benchmarks/quality_benchmark.py",
    data = [
        "llama_cpp.py",
        "quality_benchmark.py",
        "serve_benchmark.py",
        "//tests:support",
    ],
)

python_program(
    name = "pool_benchmark",
    testonly = True,
    command = "benchmarks/pool_benchmark.py",
    data = [
        "eplb.py",
        "pool_benchmark.py",
        "pool_models.py",
        "//tests:modelled_expert",
        "//tests:support",
    ],
)

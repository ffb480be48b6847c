load("//tools/bazel:python.bzl", "python_program")

cc_library(
    name = "timing",
    hdrs = ["timing.h"],
    deps = ["//base"],
)

cc_binary(
    name = "kernel_benchmark",
    srcs = [
        "cpu_floors.cc",
        "cpu_floors.h",
        "kernel_benchmark.cc",
        "timed_gpu.h",
    ],
    visibility = ["//tools:__pkg__"],
    deps = [
        ":timing",
        "//cli:cli11",
        "//kernels:device",
        "//kernels:reference",
    ],
)

cc_binary(
    name = "echo_benchmark",
    srcs = ["echo_benchmark.cc"],
    deps = [
        ":timing",
        "//cli:cli11",
        "//rpc",
        "@env//:tcmalloc",
    ],
)

cc_binary(
    name = "routing_benchmark",
    srcs = ["routing_benchmark.cc"],
    deps = [
        ":timing",
        "//router:routing",
        "@env//:tcmalloc",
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
        "eplb.py",
        "pool_models.py",
        "suite/report.py",
        "//tests:support",
    ],
) for name in [
    "capacity_plot",
    "client_benchmark",
    "generation_benchmark",
    "glam_benchmark",
    "pool_benchmark",
]]

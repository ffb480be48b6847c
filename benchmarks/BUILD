load("//tools/bazel:python.bzl", "python_program")

cc_binary(
    name = "kernel_benchmark",
    srcs = ["kernel_benchmark.cc"],
    visibility = ["//tools:__pkg__"],
    deps = [
        "//kernels:device",
        "//kernels:reference",
        "@env//:benchmark",
    ],
)

cc_binary(
    name = "routing_benchmark",
    srcs = ["routing_benchmark.cc"],
    deps = ["//router:routing"],
)

[python_program(
    name = name,
    command = "benchmarks/%s.py" % name,
    data = [
        name + ".py",
        "eplb.py",
        "pool_models.py",
        "//tests:support",
    ],
) for name in [
    "capacity_plot",
    "client_benchmark",
    "generation_benchmark",
    "glam_benchmark",
    "layer_benchmark",
    "pool_benchmark",
]]

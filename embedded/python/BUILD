load("@env//:paths.bzl", "PYTHON_INCLUDE")

PYTHON = ["-isystem" + PYTHON_INCLUDE]

cc_library(
    name = "glue",
    srcs = ["glue.cc"],
    hdrs = ["glue.h"],
    copts = PYTHON,
    deps = [
        "@env//:absl",
        "@env//:python_headers",
    ],
)

cc_binary(
    name = "extension.so",
    srcs = [
        "dense_methods.cc",
        "methods.h",
        "module.cc",
        "pool_methods.cc",
    ],
    additional_linker_inputs = ["exports.lds"],
    copts = PYTHON,
    linkopts = ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    visibility = ["//tools/bundle:__pkg__"],
    deps = [
        ":glue",
        "//base:host",
        "//base:status",
        "//embedded:embedded_pool",
        "//kernels:quantizer",
        "//kernels/cpu:instruction_sets",
        "//kernels/cpu:vector_ops",
        "//kernels/dense:program",
        "//kernels/dense:unpacked_linear",
        "//rpc:buffer",
        "//rpc:tensor",
        "//rpc:transport",
        "@env//:absl",
        "@env//:python_headers",
    ],
)

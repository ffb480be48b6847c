package(default_visibility = [
    "//cli:__subpackages__",
    "//expert_service:__subpackages__",
    "//launcher:__subpackages__",
    "//model:__subpackages__",
    "//router:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "fingerprint",
    srcs = ["fingerprint.cc"],
    hdrs = ["fingerprint.h"],
    deps = [
        ":model_spec",
        ":sha256",
        "@env//:absl",
    ],
)

cc_library(
    name = "model_spec",
    srcs = ["model_spec.cc"],
    hdrs = ["model_spec.h"],
    deps = ["//kernels:expert"],
)

cc_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = ["sha256.h"],
    deps = [
        "@env//:absl",
        "@env//:crypto",
    ],
)

cc_test(
    name = "fingerprint_test",
    size = "small",
    srcs = ["fingerprint_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":fingerprint",
        "@env//:gtest_main",
    ],
)

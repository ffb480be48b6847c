package(default_visibility = ["//visibility:public"])

cc_library(
    name = "base",
    srcs = [
        "file.cc",
        "host.cc",
        "text.cc",
    ],
    hdrs = [
        "arithmetic.h",
        "file.h",
        "host.h",
        "status.h",
        "text.h",
        "version.h",
    ],
    deps = ["@env//:absl"],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":base",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "base_test",
    size = "small",
    srcs = ["base_test.cc"],
    tags = ["sanitize"],
    deps = [":testing"],
)

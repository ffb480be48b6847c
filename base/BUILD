package(default_visibility = ["//visibility:public"])

cc_library(
    name = "address",
    srcs = ["address.cc"],
    hdrs = ["address.h"],
    deps = [
        ":status",
        ":text",
        "@env//:absl",
    ],
)

cc_library(
    name = "arithmetic",
    hdrs = ["arithmetic.h"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [
        ":status",
        "@env//:absl",
    ],
)

cc_library(
    name = "host",
    srcs = ["host.cc"],
    hdrs = ["host.h"],
    deps = [
        ":arithmetic",
        "@env//:absl",
    ],
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        ":file",
        ":status",
        ":text",
        "@env//:absl",
    ],
)

cc_library(
    name = "status",
    hdrs = ["status.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":status",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = [
        ":status",
        "@env//:absl",
    ],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

cc_test(
    name = "file_test",
    size = "small",
    srcs = ["file_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":file",
        ":testing",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "clock",
    srcs = ["clock.cc"],
    hdrs = ["clock.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "fake_clock",
    testonly = True,
    hdrs = ["fake_clock.h"],
    deps = [
        ":clock",
        "@env//:absl",
    ],
)

cc_test(
    name = "clock_test",
    size = "small",
    srcs = ["clock_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":clock",
        ":fake_clock",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "arithmetic_test",
    size = "small",
    srcs = ["arithmetic_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":arithmetic",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "host_test",
    size = "small",
    srcs = ["host_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":host",
        ":testing",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "text_test",
    size = "small",
    srcs = ["text_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":testing",
        ":text",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "idle_trimmer",
    srcs = ["idle_trimmer.cc"],
    hdrs = ["idle_trimmer.h"],
    deps = [
        "@env//:absl",
        "@env//:tcmalloc",
    ],
)

cc_library(
    name = "stop_signal",
    srcs = ["stop_signal.cc"],
    hdrs = ["stop_signal.h"],
    deps = [
        ":stop_request",
        "@env//:absl",
    ],
)

cc_library(
    name = "stop_request",
    hdrs = ["stop_request.h"],
    deps = ["@env//:absl"],
)

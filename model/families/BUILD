package(default_visibility = [
    "//model:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "config_steps",
    srcs = [
        "config_steps.cc",
        "encoder_decoder_steps.cc",
    ],
    hdrs = ["config_steps.h"],
    deps = [
        ":quantization",
        ":stack_config",
        "//base:json",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "families",
    srcs = ["families.cc"],
    hdrs = ["families.h"],
    deps = [
        ":config_steps",
        ":foreign_keys",
        ":stack_config",
        "//base:json",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "foreign_keys",
    srcs = ["foreign_keys.cc"],
    hdrs = ["foreign_keys.h"],
    deps = [
        ":config_steps",
        ":stack_config",
        "//base:json",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_test(
    name = "families_test",
    size = "small",
    srcs = ["families_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":families",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "stack_config",
    srcs = ["stack_config.cc"],
    hdrs = ["stack_config.h"],
    deps = [
        ":quantization",
        "//kernels:expert",
        "//model:model_spec",
        "@env//:absl",
    ],
)

cc_library(
    name = "quantization",
    srcs = ["quantization.cc"],
    hdrs = ["quantization.h"],
    deps = [
        "//base:json",
        "//base:status",
        "//base:text",
        "//kernels:weight_format",
        "@env//:absl",
    ],
)

cc_test(
    name = "quantization_test",
    size = "small",
    srcs = ["quantization_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":quantization",
        "//base:testing",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

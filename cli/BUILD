cc_library(
    name = "cli11",
    srcs = ["cli11.cc"],
    defines = ["CLI11_COMPILE"],
    visibility = ["//benchmarks:__pkg__"],
)

cc_library(
    name = "cli",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["cli11.cc"],
    ),
    visibility = ["//:__pkg__"],
    deps = [
        ":cli11",
        "//base",
        "//expert_service",
        "//model",
        "//placement",
        "//router",
        "//router:routing",
        "//rpc",
        "@env//:tcmalloc",
    ],
)

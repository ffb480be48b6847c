cc_library(
    name = "targets",
    srcs = ["targets.cc"],
    hdrs = ["targets.h"],
    deps = ["//router:routing"],
)

# It needs --config=fuzz.
cc_binary(
    name = "fuzzer",
    srcs = ["fuzzer.cc"],
    copts = ["-fno-sanitize-coverage=trace-pc,trace-cmp"],
    linkopts = ["-Wl,--wrap=__sanitizer_cov_trace_pc"],
    tags = ["manual"],
    deps = [
        ":targets",
        "@env//:libfuzzer",
    ],
)

cc_test(
    name = "corpus_test",
    size = "small",
    srcs = ["corpus_test.cc"],
    data = glob(["corpus/**"]),
    tags = ["sanitize"],
    deps = [
        ":targets",
        "//base:testing",
    ],
)

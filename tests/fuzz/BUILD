cc_library(
    name = "targets",
    srcs = ["targets.cc"],
    hdrs = ["targets.h"],
    deps = [
        "//base:arithmetic",
        "//base:status",
        "//kernels:expand",
        "//kernels:synthetic",
        "//model:fingerprint",
        "//model:model_spec",
        "//model/families",
        "//model/families:quantization",
        "//model/storage:containers",
        "//model/storage:expanded_size",
        "//model/storage:folder",
        "//model/storage:layer_finder",
        "//model/storage:matrix_reader",
        "//model/storage:safetensors",
        "//model/storage:safetensors_source",
        "//model/storage:unread_tensors",
        "//router:reply",
        "//router/gating:gate",
        "//router/pool:link_estimate",
        "//rpc/stream:framing",
        "//telemetry:request_log",
        "@env//:absl",
    ],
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
        "@env//:absl",
        "@env//:libfuzzer",  # keep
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
        "//base:file",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

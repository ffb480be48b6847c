package(default_visibility = [
    "//benchmarks:__subpackages__",
    "//cli:__subpackages__",
    "//embedded:__subpackages__",
    "//expert_service:__subpackages__",
    "//launcher:__subpackages__",
    "//router:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "checkpoint",
    srcs = ["checkpoint.cc"],
    hdrs = ["checkpoint.h"],
    deps = [
        ":expanded_size",
        ":file_access",
        ":folder",
        ":hub_cache",
        ":layer_finder",
        ":quantized_source",
        ":safetensors_source",
        ":unread_tensors",
        "//base:file",
        "//base:json",
        "//base:status",
        "//base:text",
        "//kernels:quantizer",
        "//model:model_spec",
        "//model/families",
        "//model/families:quantization",
        "@env//:absl",
    ],
)

cc_library(
    name = "file_access",
    srcs = ["file_access.cc"],
    hdrs = ["file_access.h"],
    deps = ["@env//:absl"],
)

cc_library(
    name = "folder",
    srcs = ["folder.cc"],
    hdrs = ["folder.h"],
    deps = [
        ":file_access",
        ":safetensors",
        "//base:json",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "hub_cache",
    srcs = ["hub_cache.cc"],
    hdrs = ["hub_cache.h"],
    deps = [
        ":file_access",
        "//base:file",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "layer_finder",
    srcs = ["layer_finder.cc"],
    hdrs = ["layer_finder.h"],
    deps = [
        ":containers",
        ":matrix_reader",
        ":stored_layer",
        ":tensor_lookup",
        "//base:status",
        "//base:text",
        "//model:model_spec",
        "//model/families:stack_config",
        "@env//:absl",
    ],
)

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    deps = [
        "//base:arithmetic",
        "//base:file",
        "//base:json",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "stored_matrix",
    srcs = ["stored_matrix.cc"],
    hdrs = ["stored_matrix.h"],
    deps = [
        ":safetensors",
        "//base:arithmetic",
        "//base:status",
        "//base:text",
        "//kernels:weight_format",
        "//kernels/cpu:vector_ops",
        "//model/families:quantization",
        "@env//:absl",
    ],
)

cc_library(
    name = "unread_tensors",
    srcs = ["unread_tensors.cc"],
    hdrs = ["unread_tensors.h"],
    deps = [
        ":layer_finder",
        ":stored_layer",
        "//base:file",
        "//base:status",
        "//base:text",
        "//model:model_spec",
        "//model/families:stack_config",
        "@env//:absl",
    ],
)

cc_test(
    name = "checkpoint_test",
    size = "small",
    srcs = ["checkpoint_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":checkpoint",
        ":matrix_reader",
        ":synthetic_model",
        "//base:testing",
        "//model:fingerprint",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "folder_test",
    size = "small",
    srcs = ["folder_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":folder",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "hub_cache_test",
    size = "small",
    srcs = ["hub_cache_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":hub_cache",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "safetensors_test",
    size = "small",
    srcs = ["safetensors_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":safetensors",
        "//base:testing",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "safetensors_source",
    srcs = ["safetensors_source.cc"],
    hdrs = ["safetensors_source.h"],
    deps = [
        ":matrix_reader",
        ":safetensors",
        ":stored_layer",
        ":tensor_source",
        "//base:status",
        "//base:text",
        "//model:model_spec",
        "//model:sha256",
        "@env//:absl",
    ],
)

cc_library(
    name = "stored_layer",
    srcs = ["stored_layer.cc"],
    hdrs = ["stored_layer.h"],
    deps = [
        ":safetensors",
        ":stored_matrix",
    ],
)

cc_library(
    name = "synthetic_model",
    srcs = ["synthetic_model.cc"],
    hdrs = ["synthetic_model.h"],
    deps = [
        ":safetensors",
        ":tensor_source",
        "//base:file",
        "//base:status",
        "//kernels:synthetic",
        "//model:model_spec",
        "//model:sha256",
        "@env//:absl",
    ],
)

cc_library(
    name = "tensor_source",
    hdrs = ["tensor_source.h"],
    deps = [
        "//kernels:expert",
        "//model:model_spec",
        "@env//:absl",
    ],
)

cc_test(
    name = "checkpoint_id_test",
    size = "small",
    srcs = ["checkpoint_id_test.cc"],
    data = glob(["testdata/**"]),
    tags = ["sanitize"],
    deps = [
        ":checkpoint",
        "//base:testing",
        "//model:fingerprint",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

cc_test(
    name = "synthetic_model_test",
    size = "small",
    srcs = ["synthetic_model_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":checkpoint",
        ":synthetic_model",
        "//base:testing",
        "//model:fingerprint",
        "@env//:gtest_main",
    ],
)

cc_library(
    name = "quantized_source",
    srcs = ["quantized_source.cc"],
    hdrs = ["quantized_source.h"],
    deps = [
        ":tensor_source",
        "//base:status",
        "//kernels:quantizer",
        "//model:model_spec",
        "@env//:absl",
    ],
)

cc_library(
    name = "containers",
    srcs = ["containers.cc"],
    hdrs = ["containers.h"],
    deps = [
        ":packed_integers",
        ":stored_matrix",
        ":tensor_lookup",
        "//base:arithmetic",
        "//base:status",
        "//base:text",
        "//model/families:quantization",
        "@env//:absl",
    ],
)

cc_library(
    name = "expanded_size",
    srcs = ["expanded_size.cc"],
    hdrs = ["expanded_size.h"],
    deps = [
        ":safetensors",
        ":stored_matrix",
        ":tensor_lookup",
    ],
)

cc_library(
    name = "matrix_reader",
    srcs = ["matrix_reader.cc"],
    hdrs = ["matrix_reader.h"],
    deps = [
        ":packed_integers",
        ":stored_layer",
        ":stored_matrix",
        "//base:status",
        "//base:text",
        "//kernels:expand",
        "//kernels:expert",
        "@env//:absl",
    ],
)

cc_library(
    name = "packed_integers",
    srcs = ["packed_integers.cc"],
    hdrs = ["packed_integers.h"],
    deps = [
        ":stored_matrix",
        "//base:arithmetic",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_library(
    name = "tensor_lookup",
    srcs = ["tensor_lookup.cc"],
    hdrs = ["tensor_lookup.h"],
    deps = [
        ":safetensors",
        "//base:status",
        "//base:text",
        "@env//:absl",
    ],
)

cc_test(
    name = "containers_test",
    size = "small",
    srcs = ["containers_test.cc"],
    data = ["//tests:quantized_matrices"],
    tags = ["sanitize"],
    deps = [
        ":containers",
        ":matrix_reader",
        "//base:file",
        "//base:testing",
        "//kernels:expand",
        "//model:sha256",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

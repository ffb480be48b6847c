load("//tools/bazel:python.bzl", "pytest_test")

exports_files([
    "cluster.py",
    "families.py",
    "serving.py",
    "mock_hub.py",
])

filegroup(
    name = "quantized_matrices",
    srcs = glob(["data/quantized/*.safetensors"]),
    visibility = ["//model/storage:__pkg__"],
)

filegroup(
    name = "support",
    srcs = [
        "client_memory.py",
        "cluster.py",
        "conftest.py",
        "reference.py",
        "slow_relay.py",
        "wire.py",
        "//:moegate",
        "//python:moegate",
    ],
    data = ["//tools/bundle:native"],
    visibility = [
        "//benchmarks:__pkg__",
        "//deploy/tests:__pkg__",
        "//python:__pkg__",
    ],
)

[pytest_test(
    name = name,
    size = "medium",
    data = [
        ":support",
        "@env//:bin/grpcurl",
    ],
) for name in [
    "access_test",
    "api_test",
    "chaos_test",
    "checkpoint_files_test",
    "cli_test",
    "client_fork_test",
    "client_interrupt_test",
    "faults_test",
    "full_pipe_test",
    "limits_test",
    "load_figures_test",
    "reference_test",
    "settings_test",
]]

pytest_test(
    name = "client_test",
    size = "medium",
    data = [
        "data/release_0_1_0.pickle",
        ":support",
    ],
)

pytest_test(
    name = "pool_test",
    size = "medium",
    data = [
        ":modelled_expert",
        ":support",
    ],
)

pytest_test(
    name = "routing_test",
    size = "medium",
    data = [
        "routing_reference.py",
        ":modelled_expert",
        ":support",
        "//examples:glam.py",
    ],
)

pytest_test(
    name = "encoder_decoder_test",
    size = "medium",
    data = [
        "transformers4.py",
        ":support",
        "@transformers4//:prefix",
    ],
)

[pytest_test(
    name = name,
    size = "medium",
    data = [
        "families.py",
        ":support",
        "//python:pyproject.toml",
        "//tools:python-environment.yml",
    ],
) for name in [
    "adapters_test",
    "from_pretrained_test",
    "generation_test",
    "loading_test",
    "transformers_test",
]]

[pytest_test(
    name = name,
    size = "medium",
    data = [
        "families.py",
        "mock_hub.py",
        "serving.py",
        ":support",
    ],
) for name in [
    "program_test",
    "quantize_test",
    "serve_alone_test",
    "serve_scheduler_test",
    "serve_test",
    "up_test",
]]

pytest_test(
    name = "quantized_checkpoints_test",
    size = "medium",
    data = [
        "data/quantized/regenerate.py",
        "families.py",
        ":quantized_matrices",
        ":support",
    ],
)

pytest_test(
    name = "lm_eval_test",
    size = "medium",
    data = [
        "families.py",
        "mock_hub.py",
        "serving.py",
        ":support",
    ],
)

pytest_test(
    name = "pretrained_test",
    size = "large",
    data = [
        "families.py",
        ":support",
        "//examples:chat.py",
        "//examples:compare_with_local.py",
    ],
    # It reads the user's Hugging Face cache, so an earlier result may be stale.
    tags = [
        "external",
        "no-sandbox",
    ],
)

# What tools/test_with_pypi.sh runs: the tests that use the Python package, or transformers.
test_suite(
    name = "package_tests",
    tests = [
        ":adapters_test",
        ":client_fork_test",
        ":client_interrupt_test",
        ":client_test",
        ":encoder_decoder_test",
        ":from_pretrained_test",
        ":generation_test",
        ":lm_eval_test",
        ":loading_test",
        ":pretrained_test",
        ":program_test",
        ":quantize_test",
        ":serve_alone_test",
        ":serve_scheduler_test",
        ":serve_test",
        ":transformers_test",
        ":up_test",
    ],
)

cc_binary(
    name = "modelled_expert",
    testonly = True,
    srcs = ["modelled_expert.cc"],
    visibility = ["//benchmarks:__pkg__"],
    deps = [
        "//base:clock",
        "//cli/commands:expert",
        "//cli/flags:cli11",
        "//cli/output:logging",
        "//kernels/testing:modelled_backend",
        "//rpc:transport",
    ],
)

cc_test(
    name = "shutdown_test",
    size = "medium",
    srcs = ["shutdown_test.cc"],
    tags = ["sanitize"],
    deps = [
        "//base:clock",
        "//base:testing",
        "//expert_service:expert_server",
        "//kernels/cpu:cpu_backend",
        "//model/storage:synthetic_model",
        "//router:router_server",
        "//rpc:router_client",
        "//rpc:tensor",
        "//rpc:transport",
        "@env//:absl",
        "@env//:gtest_main",
    ],
)

cc_binary(
    name = "emulated_expert",
    testonly = True,
    srcs = ["emulated_expert.cc"],
    deps = [
        "//base:clock",
        "//cli/commands:expert",
        "//cli/commands:probe_gpu",
        "//cli/flags:cli11",
        "//cli/output:logging",
        "//kernels/cuda:methods",
        "//kernels/testing:emulated_gpu",
        "//launcher:gpu_probe",
        "//rpc:transport",
        "@env//:absl",
    ],
)

pytest_test(
    name = "emulated_gpu_test",
    size = "medium",
    data = [
        ":emulated_expert",
        ":support",
    ],
)

load("//tools/bazel:python.bzl", "pytest_test")

exports_files([
    "python-environment.yml",
])

PROGRAMS = [
    "//:moegate",
    "//benchmarks:kernel_benchmark",
    "//kernels:backend_test",
]

FILES = [
    "gpu_check_run.sh",
    "//benchmarks:suite_sources",
    "//python:moegate",
    "//tests:cluster.py",
]

genrule(
    name = "gpu_check",
    testonly = True,
    srcs = PROGRAMS + FILES,
    outs = ["gpu_check.tar.gz"],
    cmd = " ".join(
        ["$(execpath //tools/bundle:bundle.sh) $(execpath @env//:bin/patchelf) $@"] +
        ["$(execpath %s)" % program for program in PROGRAMS] + ["--"] +
        ["$(execpaths %s)" % files for files in FILES],
    ),
    tools = [
        "//tools/bundle:bundle.sh",
        "//tools/bundle:finish_bundle.py",
        "@env//:bin/patchelf",
    ],
)

pytest_test(
    name = "gpu_check_test",
    size = "medium",
    data = [":gpu_check"],
)

pytest_test(
    name = "conda_env_test",
    size = "small",
    data = ["conda_env.sh"],
)

load("//tools/bazel:python.bzl", "pytest_test")

exports_files(["pyproject.toml"])

filegroup(
    name = "moegate",
    srcs = glob(
        ["moegate/**"],
        exclude = [
            "**/__pycache__/**",
            "moegate/native/bundle/**",
        ],
    ),
    visibility = ["//visibility:public"],
)

sh_binary(
    name = "update_stubs",
    srcs = ["update_stubs.sh"],
    data = ["//proto:python"],
)

pytest_test(
    name = "package_test",
    size = "medium",
    data = [
        "pyproject.toml",
        "//proto:python",
        "//tests:support",
    ],
)

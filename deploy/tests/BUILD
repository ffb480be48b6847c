load("//tools/bazel:python.bzl", "pytest_test")

[pytest_test(
    name = name,
    size = "medium",
    data = [
        "chart.py",
        "compose.py",
        "conftest.py",
        "containers.py",
        "//deploy:files",
        "//deploy:package",
        "//python:pyproject.toml",
        "//tests:families.py",
        "//tests:serving.py",
        "//tests:support",
        "@deploy//:prefix",
    ],
    own_network = True,
) for name in [
    "compose_serve_test",
    "compose_test",
    "helm_test",
    "package_test",
]]

pytest_test(
    name = "download_test",
    size = "medium",
    data = [
        "chart.py",
        "conftest.py",
        "containers.py",
        "//deploy:files",
        "//tests:mock_hub.py",
        "//tests:support",
        "@deploy//:prefix",
    ],
)

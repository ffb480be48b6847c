# __SKIP_WORKSPACE_SUFFIX__
# The line above keeps Bazel from downloading its default rule sets: every
# dependency comes from the conda environments.
workspace(name = "moegate")

# buildifier: disable=native-repo
local_repository(
    name = "platforms",
    path = __embedded_dir__ + "/platforms",
)

load("//tools/bazel:environments.bzl", "build_environment", "lazy_environment")

build_environment(name = "env")

register_toolchains("@env//:toolchain")

lazy_environment(
    name = "python",
    file = "//tools:python-environment.yml",
)

lazy_environment(
    name = "transformers4",
    file = "//tools:transformers4-environment.yml",
)

lazy_environment(
    name = "deploy",
    file = "//deploy:environment.yml",
)

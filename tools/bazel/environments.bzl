"""Repository rules that expose the conda environments.

An environment never changes once created (its path holds a hash of its
description), so its headers and libraries are the toolchain's own, named by
absolute path, and are not listed as inputs.
"""

_PROGRAMS = [
    "clang-tidy",
    "cuobjdump",
    "grpc_cpp_plugin",
    "grpc_python_plugin",
    "grpcurl",
    "nvdisasm",
    "patchelf",
    "protoc",
]

# Target name: its pkg-config packages.
_PACKAGES = {
    "absl": [
        "absl_check",
        "absl_cord",
        "absl_flat_hash_map",
        "absl_log",
        "absl_log_initialize",
        "absl_random_random",
        "absl_statusor",
        "absl_str_format",
        "absl_synchronization",
    ],
    "crypto": ["openssl"],
    "grpc": ["grpc++", "protobuf"],
    "gtest_main": ["gmock_main"],
    "highway": ["libhwy", "libhwy-contrib"],
    "protobuf": ["protobuf"],
}

def _run(ctx, command, **kwargs):
    result = ctx.execute(command, **kwargs)
    if result.return_code != 0:
        fail("%s failed:\n%s" % (command, result.stderr))
    return result.stdout.strip()

def _build_environment_impl(ctx):
    prefix = ctx.getenv("MOEGATE_ENV")
    if not prefix:
        fail("run Bazel through ./bazelw, which provides the compiler and libraries")
    cpu = _run(ctx, ["uname", "-m"])
    for program in _PROGRAMS:
        ctx.symlink("%s/bin/%s" % (prefix, program), "bin/" + program)
    link_flags = {
        name: _run(
            ctx,
            [prefix + "/bin/pkg-config.bin", "--libs-only-l"] + packages,
            environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
        ).split(" ")
        for name, packages in _PACKAGES.items()
    }
    ctx.file("paths.bzl", "".join(["%s = %r\n" % item for item in {
        "CPU": cpu,
        "CUDA": "%s/targets/%s-linux" % (prefix, "sbsa" if cpu == "aarch64" else cpu),
        "LINK_FLAGS": link_flags,
        "PREFIX": prefix,
        "PYTHON_INCLUDE": _run(ctx, [prefix + "/bin/python", "-c", "import sysconfig; print(sysconfig.get_path('include'))"]),
        "TRIPLE": cpu + "-conda-linux-gnu",
    }.items()]))
    ctx.symlink(Label(":env.BUILD"), "BUILD")

build_environment = repository_rule(
    implementation = _build_environment_impl,
    doc = "The compiler, libraries and tools of the environment that bazelw made.",
)

def _lazy_environment_impl(ctx):
    ctx.watch(ctx.attr.file)
    ctx.report_progress("Creating the environment of %s" % ctx.attr.file.name)
    prefix = _run(ctx, [Label("//tools:conda_env.sh"), ctx.attr.file], timeout = 3600)
    ctx.watch(prefix + "/.complete")
    ctx.file("paths.bzl", "PYTHON_PREFIX = %r\nHOME = %r\n" % (prefix, ctx.getenv("HOME", "")))
    ctx.file("prefix", prefix)
    ctx.file("BUILD", 'exports_files(["paths.bzl", "prefix"])')

lazy_environment = repository_rule(
    implementation = _lazy_environment_impl,
    attrs = {"file": attr.label(allow_single_file = True)},
    doc = "Creates the environment of `file` when a target first needs it.",
)

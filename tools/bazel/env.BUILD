load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load(":paths.bzl", "CPU", "CUDA", "LINK_FLAGS", "PREFIX", "TRIPLE")

package(default_visibility = ["//visibility:public"])

exports_files(glob(["bin/*"]))

[
    cc_library(
        name = name,
        linkopts = flags,
    )
    for name, flags in LINK_FLAGS.items()
    if name != "highway"
]

cc_library(
    name = "highway",
    # The kernels need vectors of a fixed size, and gain nothing from the others.
    defines = ["HWY_DISABLED_TARGETS=\\(HWY_ALL_SVE|HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX10_2\\)"],
    linkopts = LINK_FLAGS["highway"],
)

cc_library(
    name = "grpc_reflection",
    linkopts = ["-lgrpc++_reflection"],
    deps = [":grpc"],
)

cc_library(
    name = "prometheus",
    linkopts = [
        "-lprometheus-cpp-pull",
        "-lprometheus-cpp-core",
    ],
)

# Nothing need name a symbol of it: being loaded makes it the allocator.
cc_library(
    name = "tcmalloc",
    linkopts = ["-Wl,--push-state,--no-as-needed,-ltcmalloc_minimal,--pop-state"],
)

# The stable ABI, so that one build loads into Python 3.11 and every later version.
cc_library(
    name = "python_headers",
    defines = ["Py_LIMITED_API=0x030b0000"],
)

cc_library(
    name = "boost_context",
    linkopts = ["-lboost_context"],
)

cc_library(
    name = "libfuzzer",
    linkopts = ["%s/lib/clang/22/lib/linux/libclang_rt.fuzzer-%s.a" % (PREFIX, CPU)],
)

# Static, and it opens the driver at run time, so binaries start without CUDA.
cc_library(
    name = "cuda_runtime",
    linkopts = [
        "-lcudart_static",
        "-ldl",
        "-lrt",
    ],
)

platform(
    name = "platform",
    constraint_values = [
        "@platforms//cpu:" + CPU,
        "@platforms//os:linux",
    ],
)

xcode_config(name = "no_xcode")

cc_toolchain_config(
    name = "gcc_config",
    abi_libc_version = "local",
    abi_version = "local",
    compile_flags = [
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-missing-field-initializers",
        "-Wno-psabi",
        "-fstack-protector-strong",
        # The prebuilt Abseil links only against code compiled this way.
        "-DNDEBUG",
        "-isystem",
        PREFIX + "/include",
        "-isystem",
        CUDA + "/include",
        "-isystem",
        CUDA + "/include/cccl",
    ],
    compiler = "gcc",
    cpu = CPU,
    # Not PREFIX itself: Bazel's output root is inside it, and changes to headers
    # under these folders go unnoticed.
    cxx_builtin_include_directories = [
        CUDA + "/include",
        PREFIX + "/include",
        PREFIX + "/lib/gcc",
        PREFIX + "/" + TRIPLE,
    ],
    cxx_flags = ["-std=c++20"],
    host_system_name = "local",
    link_flags = [
        "-L" + PREFIX + "/lib",
        "-Wl,-rpath," + PREFIX + "/lib",
        "-Wl,--as-needed",
        "-Wl,--allow-shlib-undefined",
        "-Wl,-z,relro,-z,now",
        "-pthread",
    ],
    link_libs = [
        "-lstdc++",
        "-lm",
    ],
    opt_compile_flags = [
        "-O2",
        "-ffunction-sections",
        "-fdata-sections",
    ],
    opt_link_flags = ["-Wl,--gc-sections"],
    target_libc = "local",
    target_system_name = "local",
    tool_paths = {
        tool: "%s/bin/%s-%s" % (PREFIX, TRIPLE, tool)
        for tool in "ar cpp dwp gcc gcov ld llvm-cov nm objcopy objdump strip".split(" ")
    },
    toolchain_identifier = "conda",
)

filegroup(name = "no_files")

cc_toolchain(
    name = "gcc",
    all_files = ":no_files",
    compiler_files = ":no_files",
    dwp_files = ":no_files",
    linker_files = ":no_files",
    objcopy_files = ":no_files",
    strip_files = ":no_files",
    toolchain_config = ":gcc_config",
)

toolchain(
    name = "toolchain",
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

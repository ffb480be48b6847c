"""Runs clang-tidy as one cached action per source: `./bazelw build --config=tidy //...`."""

load("@env//:paths.bzl", "CUDA", "PREFIX", "TRIPLE")

_FLAGS = [
    "--target=" + TRIPLE,
    "--gcc-toolchain=" + PREFIX,
    "--sysroot=%s/%s/sysroot" % (PREFIX, TRIPLE),
    "-std=c++20",
    "-DNDEBUG",
    "-Wthread-safety",
    "-fconstexpr-steps=100000000",  # for the emulator's tables of CuTe layouts
    "-iquote.",
    "-isystem%s/include" % PREFIX,
    "-isystem%s/include" % CUDA,
    "-isystem%s/include/cccl" % CUDA,
]

# clang's own CUDA headers need parts of the toolkit that the build does not, so
# a .cu file is read as C++ with the few built-in names declared.
_CUDA_FLAGS = [
    "-xc++",
    "-includecuda_runtime.h",
    "-includedevice_launch_parameters.h",
    "-D__launch_bounds__(...)=",
    "-D__syncthreads()=",
    "-D__shfl_xor_sync(mask,value,lane)=(value)",
    # This empties `asm volatile(...)`, whose PTX operands mean nothing on the host.
    '-Dvolatile(...)=("")',
]

def _clang_tidy_impl(target, ctx):
    attrs = ctx.rule.attr
    if ctx.rule.kind == "cuda_object":
        sources = [ctx.rule.file.src]
        context = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in attrs.deps]).compilation_context
    elif CcInfo in target and hasattr(attrs, "srcs"):
        sources = [file for file in ctx.rule.files.srcs if file.is_source and file.extension == "cc"]
        context = target[CcInfo].compilation_context
    else:
        return []

    flags = _FLAGS + ["-D" + define for define in context.defines.to_list()]
    flags += ["-isystem" + folder for folder in context.system_includes.to_list()]
    flags += [flag for flag in getattr(attrs, "copts", []) if flag.startswith("-isystem")]
    stamps = []
    for source in sources:
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
        stamps.append(stamp)
        ctx.actions.run_shell(
            command = 'out=$1; shift; "$@" >"$out" 2>&1 || { cat "$out"; exit 1; }',
            arguments = [stamp.path, PREFIX + "/bin/clang-tidy", "--quiet", "--config-file=" + ctx.file._config.path, source.path, "--"] +
                        flags + (_CUDA_FLAGS if source.extension == "cu" else []),
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
            use_default_shell_env = True,
        )
    return [OutputGroupInfo(clang_tidy = stamps)]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)

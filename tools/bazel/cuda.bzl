"""Compiles CUDA sources with the environment's nvcc."""

load("@env//:paths.bzl", "PREFIX", "TRIPLE")

# Machine code for Ampere, Ada, Hopper and Blackwell, and PTX that drivers compile for later GPUs.
_ALL_GPUS = [
    "-gencode=arch=compute_80,code=[sm_80,sm_86,sm_89]",
    "-gencode=arch=compute_90,code=[sm_90,sm_100,sm_120,compute_90]",
]
_HOPPER = ["-gencode=arch=compute_90a,code=sm_90a"]

_FAST_MATH = ["--use_fast_math", "--ftz=false"]

def _cuda_object_impl(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    headers = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps]
    ctx.actions.run(
        executable = PREFIX + "/bin/nvcc",
        arguments = (_HOPPER if ctx.attr.hopper_only else _ALL_GPUS) + (_FAST_MATH if ctx.attr.fast_math else []) + [
            "-ccbin=%s/bin/%s-g++" % (PREFIX, TRIPLE),
            "-std=c++20",
            "-O2",
            "-DNDEBUG",
            "--Werror=all-warnings",
            "--expt-relaxed-constexpr",
            # Division is then good to 2 ulp, and has no slow path that would be a function call.
            "--prec-div=false",
            "--threads=2",
            "-Xcompiler=-fPIC",
            "-I.",
            "-isystem=%s/include" % PREFIX,
            "-c",
            ctx.file.src.path,
            "-o",
            out.path,
        ],
        inputs = depset([ctx.file.src], transitive = headers),
        outputs = [out],
        mnemonic = "Nvcc",
        progress_message = "Compiling %s with nvcc" % ctx.file.src.short_path,
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([out]))]

cuda_object = rule(
    implementation = _cuda_object_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "fast_math": attr.bool(doc = "Approximates exp and division, to about 6 digits."),
        "hopper_only": attr.bool(doc = "Compiles for sm_90a alone, which is what has wgmma."),
        "src": attr.label(allow_single_file = [".cu"], mandatory = True),
    },
    doc = "An object file to list in a cc_library's srcs.",
)

"""Makes the folder that the wheel has as moegate/native/bundle."""

def _native_bundle_impl(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run(
        executable = ctx.file._script,
        arguments = [ctx.file._patchelf.path, folder.path] + [file.path for file in ctx.files.programs],
        inputs = ctx.files.programs + [ctx.file._patchelf, ctx.file._finisher],
        outputs = [folder],
        mnemonic = "Bundle",
        use_default_shell_env = True,
    )

    # Tests then find it where an installed package has it.
    runfiles = ctx.runfiles(symlinks = {"python/moegate/native/bundle": folder})
    return [DefaultInfo(files = depset([folder]), runfiles = runfiles)]

native_bundle = rule(
    implementation = _native_bundle_impl,
    attrs = {
        "programs": attr.label_list(),
        "_finisher": attr.label(default = ":finish_bundle.py", allow_single_file = True),
        "_patchelf": attr.label(default = "@env//:bin/patchelf", allow_single_file = True),
        "_script": attr.label(default = ":bundle.sh", allow_single_file = True),
    },
)

"""Fails the build if a source includes a header that its target does not directly depend on.

GCC has no `layering_check`, and the sandbox alone lets a file use its dependencies' dependencies.
"""

# The environment's headers are not inputs of any action, so they are known by their folders.
_LIBRARY_FOLDERS = {
    "absl": "absl",
    "cli11": "CLI",
    "crypto": "openssl",
    "grpc": "grpcpp",
    "gtest_main": "gtest gmock",
    "highway": "hwy",
    "prometheus": "prometheus",
    "protobuf": "google",
    "tcmalloc": "gperftools",
}

# Libraries that are only headers, and need no target.
_FREE_FOLDERS = ["cute", "cutlass", "indicators", "nlohmann"]

_CHECK = """
out=$1 target=$2 allowed=" $3 "
shift 3
status=0
for source; do
  for header in $(sed -n 's/^#include "\\(.*\\)".*/\\1/p' "$source"); do
    case $allowed in
      *" $header "* | *" ${header%%/*}/ "*) ;;
      *) echo "$source includes $header, but $target does not depend on it" >&2; status=1 ;;
    esac
  done
done
touch "$out"
exit $status
"""

def _layering_impl(target, ctx):
    if not ctx.rule.kind.startswith("cc_") or CcInfo not in target or ctx.label.workspace_name:
        return []
    own = [file for name in ("srcs", "hdrs", "textual_hdrs") for file in getattr(ctx.rule.files, name, [])]
    sources = [file for file in own if file.is_source]
    allowed = [file.short_path for file in own] + [folder + "/" for folder in _FREE_FOLDERS]
    for dep in ctx.rule.attr.deps + [target]:
        context = dep[CcInfo].compilation_context
        headers = context.direct_public_headers + context.direct_textual_headers
        allowed += [header.short_path.removeprefix("proto/") for header in headers]
        allowed += [folder + "/" for folder in _LIBRARY_FOLDERS.get(dep.label.name, "").split(" ")]
    stamp = ctx.actions.declare_file(ctx.label.name + ".layering")
    ctx.actions.run_shell(
        command = _CHECK,
        arguments = [stamp.path, str(ctx.label), " ".join(allowed)] + [file.path for file in sources],
        inputs = sources,
        outputs = [stamp],
        mnemonic = "Layering",
        use_default_shell_env = True,
    )
    return [OutputGroupInfo(layering = [stamp])]

layering = aspect(implementation = _layering_impl)

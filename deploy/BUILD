package(default_visibility = ["//deploy/tests:__pkg__"])

exports_files(["environment.yml"])

filegroup(
    name = "files",
    srcs = [
        "Dockerfile",
        "serve_health.py",
    ] + glob([
        "compose*.yaml",
        "grafana/**",
        "helm/**",
        "prometheus/**",
    ]),
)

genrule(
    name = "package",
    srcs = ["//:moegate"],
    outs = ["moegate.tar.gz"],
    cmd = "$(execpath //tools/bundle:bundle.sh) $(execpath @env//:bin/patchelf) $@ $(SRCS)",
    tools = [
        "//tools/bundle:bundle.sh",
        "//tools/bundle:finish_bundle.py",
        "@env//:bin/patchelf",
    ],
)

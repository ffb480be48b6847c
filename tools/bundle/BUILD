# This package does not load python.bzl, so building a wheel needs no environment with torch.

load(":native_bundle.bzl", "native_bundle")

package(default_visibility = ["//visibility:public"])

exports_files([
    "bundle.sh",
    "finish_bundle.py",
])

native_bundle(
    name = "native",
    programs = [
        "//:moegate",
        "//embedded/python:extension.so",
    ],
)

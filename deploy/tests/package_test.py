"""The package needs nothing but a C library."""

import os
import re
import tomllib
from pathlib import Path

import pytest
import yaml

from deploy.tests.containers import TOOLS, c_library, image, run


def test_the_demo_passes_in_a_bare_root_with_no_environment(package):
    if not os.environ.get("OWN_NETWORK"):
        pytest.skip("needs user namespaces")
    root = [*c_library(package / "bin/moegate"), "--ro-bind", package, "/else where"]
    root += ["--ro-bind", "/proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    output = run("bwrap", "--unshare-net", "--clearenv", *root, "/else where/bin/moegate", "demo")
    assert "Every answer matches" in output


def test_takes_only_the_c_library_from_the_host(package):
    outside = {Path(file).name.split(".")[0] for file in c_library(package / "bin/moegate")[1::3]}
    libraries = {name for name in outside if not name.startswith(("ld-linux", "libnss_"))}
    assert libraries <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}


def test_holds_no_build_path(package):
    cache = re.escape(str(TOOLS.parent).encode())
    for file in filter(Path.is_file, package.rglob("*")):
        assert not re.search(cache + b"|/execroot/", file.read_bytes()), file


def test_names_its_libraries_licences(package):
    assert re.search(r"^libgrpc \S+ Apache-2.0$", (package / "THIRD_PARTY").read_text(), re.M)


def test_every_part_has_one_version(package):
    version = tomllib.loads(Path("python/pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load(Path("deploy/helm/moegate/Chart.yaml").read_text())
    assert run(package / "bin/moegate", "--version") == f"moegate {version}\n"
    assert chart["version"] == chart["appVersion"] == version


def test_the_servers_images_run_alike_and_none_as_root():
    assert image("cpu") == image("cuda")
    assert int(image("cpu")["USER"].split(":")[0]) > 0
    assert image("serve")["USER"] == image("cpu")["USER"]


def test_the_default_image_is_the_small_one():
    last = Path("deploy/Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert last.startswith("debian:12-slim AS cpu\n")
    assert set(re.findall(r"from=(\w+)", last)) == {"files"}

"""Builds the wheel that has the `moegate` program and the extension module.

Its name, version, dependencies and packages are those of python/pyproject.toml.
"""

import platform
import shutil
import subprocess
import tomllib
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).absolute().parent
PURE = tomllib.loads((ROOT / "python/pyproject.toml").read_text())


def build_bundle() -> Path:
    """Returns the folder of compiled code. The first build also installs the compiler."""
    script = [ROOT / "tools/conda_env.sh", ROOT / "environment.yml"]
    environment = Path(subprocess.check_output(script, text=True).strip())
    # pip builds a git URL in a new folder each time. All those builds share one output folder,
    # and leave no server running.
    bazel = [f"{ROOT}/bazelw", "--batch", f"--output_base={environment}/share/bazel/wheel"]
    target = ["--symlink_prefix=/", "//tools/bundle:native"]
    subprocess.check_call([*bazel, "build", *target], cwd=ROOT)
    (folder,) = environment.glob(
        "share/bazel/wheel/execroot/*/bazel-out/*-opt/bin/tools/bundle/native"
    )
    return folder


class BuildWithBundle(build_py):
    def run(self) -> None:
        super().run()
        package = ROOT / "python" if self.editable_mode else Path(self.build_lib)
        source, target = build_bundle(), package / "moegate/native/bundle"
        shutil.rmtree(target, ignore_errors=True)
        for file in filter(Path.is_file, source.rglob("*")):
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy).chmod(0o755 if copy.parent.name == "bin" else 0o644)


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        # embedded/python uses the stable ABI, and environment.yml chooses the oldest glibc.
        return "cp311", "abi3", f"manylinux_2_28_{platform.machine()}"


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    name=PURE["project"]["name"],
    version=PURE["project"]["version"],
    description="Serves Mixture-of-Experts models on ordinary machines",
    python_requires=">=3.11",
    install_requires=PURE["project"]["dependencies"],
    extras_require=PURE["project"]["optional-dependencies"],
    package_dir={"": "python"},
    packages=PURE["tool"]["setuptools"]["packages"],
    package_data={"": PURE["tool"]["setuptools"]["package-data"]["*"]},
    py_modules=["moegate_command"],
    entry_points={"console_scripts": ["moegate = moegate_command:main"]},
    # The default, build/, is the same as BUILD on a file system that ignores case.
    options={"build": {"build_base": "dist/build"}},
    cmdclass={"build_py": BuildWithBundle, "bdist_wheel": PlatformWheel},
    distclass=PlatformDistribution,
)

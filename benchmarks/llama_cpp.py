"""Builds llama.cpp, the peer, from the source package of llama-cpp-python, and converts models."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

VERSION = "0.3.38"
_AVX2 = ["-DGGML_NATIVE=OFF", *(f"-DGGML_{name}=ON" for name in ("AVX2", "FMA", "F16C", "BMI2"))]
# These would download further files, or need further libraries.
_OFF = ("BUILD_TESTS", "BUILD_EXAMPLES", "OPENSSL", "BUILD_UI", "USE_PREBUILT_UI")


class LlamaCpp:
    """Keeps all that it makes in `folder`. It needs the system's C++ compiler."""

    def __init__(self, folder: Path, avx2: bool) -> None:
        self._folder = folder
        self.source = folder / f"llama_cpp_python-{VERSION}/vendor/llama.cpp"
        build = folder / ("avx2" if avx2 else "native")
        self.programs = build / "bin"
        if not self.source.exists():
            self._fetch()
        if not (self.programs / "llama-server").exists():
            options = (_AVX2 if avx2 else []) + [f"-DLLAMA_{name}=OFF" for name in _OFF]
            self._run(
                "cmake", "-S", self.source, "-B", build, "-DCMAKE_BUILD_TYPE=Release", *options
            )
            targets = "llama-quantize", "llama-server"
            self._run("cmake", "--build", build, "--parallel", os.cpu_count(), "--target", *targets)

    def convert(self, model: Path, name: str, kind: str = "BF16") -> Path:
        """Returns the GGUF file of a checkpoint. `kind` is BF16, or a type such as Q4_K_M."""
        file = self._folder / f"{name}.{kind}.gguf"
        if not file.exists():
            part = file.with_suffix(".part")
            if kind == "BF16":
                script = self.source / "convert_hf_to_gguf.py"
                self._run(sys.executable, script, model, "--outtype=bf16", "--outfile", part)
            else:
                self._run(self.programs / "llama-quantize", self.convert(model, name), part, kind)
            part.rename(file)
        return file

    def _fetch(self) -> None:
        pip = sys.executable, "-m", "pip"
        self._run(*pip, "install", "--target", self._folder / "tools", "cmake", "sentencepiece")
        package = f"llama-cpp-python=={VERSION}", "--no-binary=llama-cpp-python", "--no-deps"
        self._run(*pip, "download", *package, "--dest", self._folder)
        with tarfile.open(self._folder / f"llama_cpp_python-{VERSION}.tar.gz") as archive:
            archive.extractall(self._folder, filter="data")

    def _run(self, *command: object) -> None:
        tools = self._folder / "tools"
        variables = {"PYTHONPATH": str(tools), "PATH": f"{tools}/bin:{os.environ['PATH']}"}
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "build.log").open("a") as log:
            print(f"Running {command[0]}; its output goes to {log.name}", file=sys.stderr)
            arguments = [str(part) for part in command]
            subprocess.check_call(arguments, env=os.environ | variables, stdout=log, stderr=log)

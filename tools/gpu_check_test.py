"""Tests that the bundle for GPU hosts is small, and runs without the build environment."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path("tools/gpu_check.tar.gz")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any where")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def run(*command, cwd=None, **variables):
    environment = {"PATH": f"{sys.prefix}/bin:{os.defpath}", "TMPDIR": os.environ["TEST_TMPDIR"]}
    return subprocess.run(
        command, env=environment | variables, cwd=cwd, capture_output=True, text=True, timeout=280
    )


def test_is_under_50_mb():
    assert ARCHIVE.stat().st_size < 50e6


def test_takes_only_the_c_library_from_the_host(bundle):
    for program in (bundle / "bin").iterdir():
        found = re.findall(r"(\S+) => (.*)", run("ldd", program).stdout)
        outside = {name.split(".")[0] for name, path in found if not path.startswith(str(bundle))}
        assert "libc" in outside
        assert outside <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}


def test_every_step_runs_on_the_cpu_and_is_in_the_report(bundle, tmp_path):
    result = run(bundle / "run", "cpu", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    report = (tmp_path / "gpu_check_report.txt").read_text()
    for text in (
        "half on the CPU: the same greedy tokens",
        "gpt-oss-20b, mxfp4",
        "bare grouped_mm",
        "256 callers",
        "sweep  Mixtral",
        "Zipf",
        "racecheck: SKIPPED",
        "gpu_check passed",
    ):
        assert text in report


def test_the_scaling_section_runs_when_asked(bundle, tmp_path):
    result = run(bundle / "run", "cpu", "compare", "--only", "scaling", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "services: 8, callers: 64" in result.stdout


def test_each_filter_names_tests(bundle):
    patterns = re.findall(r"(?:Cuda|Emulator)/[\w*]+", (bundle / "run").read_text())
    assert patterns
    for pattern in patterns:
        listed = run(bundle / "bin/backend_test", "--gtest_list_tests", f"--gtest_filter={pattern}")
        assert "/mma_" in listed.stdout, pattern


def test_an_absent_gpu_fails_the_check_and_later_steps_still_run(bundle, tmp_path):
    result = run(bundle / "run", "cuda:99", "check", cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "cuda:99 is not available" in result.stdout
    assert "Demo on cuda:99: FAILED" in result.stdout
    assert "== Backend tests: cuBLAS" in result.stdout


def test_a_step_that_hangs_is_stopped_and_later_steps_still_run(bundle, tmp_path):
    python = tmp_path / "python3"
    python.write_text('#!/bin/sh\ncase "$*" in *model) exec sleep 1000 ;; esac\n')
    python.chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "GPU_CHECK_STEP_SECONDS": "2"}
    result = run(bundle / "run", "cpu", "compare", cwd=tmp_path, **variables)
    assert result.returncode == 1
    assert "Comparison: model: FAILED: stopped at its time limit" in result.stdout
    assert "Comparison: untuned: passed" in result.stdout

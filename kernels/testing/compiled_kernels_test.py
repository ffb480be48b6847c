"""Checks the machine code that nvcc made: its GPUs, its tensor-core instructions, and no spills."""

import os
import re
import subprocess
from pathlib import Path

import pytest

TOOLS = Path("../env/bin").absolute()
PORTABLE = {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"}
GPUS = {"mma": PORTABLE, "steps": PORTABLE, "wgmma": {"sm_90a"}}


def dump(name, *flags):
    """Returns cuobjdump's output as {(GPU, function): text}."""
    text = cuobjdump(name, *flags)
    functions = {}
    for part in re.split(r"^arch = ", text, flags=re.M)[1:]:
        for function in re.split(r"Function :? ?", part)[1:]:
            functions[part.split()[0], re.match(r"\w+", function)[0]] = function
    assert {gpu for gpu, _ in functions} == GPUS[name]
    return functions


def cuobjdump(name, *flags):
    command = [TOOLS / "cuobjdump", *flags, f"kernels/cuda/launch_{name}.pic.o"]
    return subprocess.check_output(command, text=True, env={"PATH": f"{TOOLS}:{os.defpath}"})


@pytest.mark.parametrize("name", GPUS)
def test_no_kernel_spills_registers_or_uses_local_memory(name):
    for key, usage in dump(name, "--dump-resource-usage").items():
        assert re.search(r"STACK:0 .*LOCAL:0 ", usage), (key, usage)


@pytest.mark.parametrize("name", ["mma", "steps"])
def test_later_gpus_get_ptx(name):
    assert "sm_90.ptx" in cuobjdump(name, "--list-ptx")


def test_every_mma_kernel_uses_tensor_cores_and_asynchronous_copies():
    for key, code in dump("mma", "--dump-sass").items():
        for instruction in ("HMMA.16816.F32.BF16", "LDSM", "LDGSTS"):
            assert instruction in code, (key, instruction)


def test_wgmma_instructions_overlap():
    for key, code in dump("wgmma", "--dump-sass").items():
        # If the compiler cannot prove a batch safe, it waits after each of its instructions.
        assert code.count("HGMMA") >= 4 * code.count("WARPGROUP.DEPBAR") > 0, key
        assert "USETMAXREG" in code, key

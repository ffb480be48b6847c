"""Tests a GPU service's start-up check and its answers, with the emulator as the GPU."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
import torch

import moegate
from tests import cluster as commands
from tests.cluster import Server, eventually
from tests.reference import OwnModel, assert_rows_close, tokens

EMULATED_EXPERT = Path("tests/emulated_expert").absolute()
PROBING = "checking and timing the kernels"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return OwnModel(folder, experts=4, gated=True, activation="silu", dtype=torch.bfloat16)


@pytest.fixture(autouse=True)
def verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "moegate/gpu"


def start(cluster, model):
    return cluster.start("expert", model, "--device", "cuda:0", binary=EMULATED_EXPERT)


def command(model):
    return "expert", "--model", model, "--device=cuda:0", "--listen=127.0.0.1:0", "--metrics=off"


def failed_start(model):
    result = subprocess.run(
        [EMULATED_EXPERT, *map(str, command(model))], capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 1
    return result.stderr


def check_answers(router, model):
    with moegate.Client(router.address) as client:
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            for count in (1, 150):
                x = tokens(count, model.hidden, dtype=dtype)
                result = client.forward("0", x)
                ids = result.expert_ids.long()
                weights = model.weights(model.probabilities(x), ids)
                assert_rows_close(result.output, model.mixture(x, ids, weights))


def kernels(service):
    return re.search(r"an emulated GPU uses (.*)", service.log())[1]


def methods(cluster, model, verdicts):
    """Learns the methods' names from a healthy start, and forgets its verdict."""
    start(cluster, model)
    (file,) = verdicts.glob("*.json")
    names = list(json.loads(file.read_text())["seconds"])
    file.unlink()
    return names


@pytest.mark.parametrize("cublas", ["absent", "broken"])
def test_requests_go_through_a_router_to_the_fused_kernels(cluster, model, monkeypatch, cublas):
    monkeypatch.setenv("EMULATED_CUBLAS", cublas)
    service = start(cluster, model)
    assert "cuBLAS was not found" in service.log()
    assert "failed its check" not in service.log()
    assert re.fullmatch(r"bf16: \w*mma .*; f16: mma .*; f32: mma .*", kernels(service))
    assert "cuBLAS" not in kernels(service)
    router = cluster.router(model, [service])
    check_answers(router, model)
    status = commands.moegate("status", "--router", router.address).stdout
    assert kernels(service).replace("; ", "\n  ") in status


def test_the_verdict_is_cached_until_something_changes(
    cluster, model, verdicts, monkeypatch, tmp_path
):
    # They start together, and the second waits for the first's verdict.
    pair = [Server(*command(model), binary=EMULATED_EXPERT) for _ in range(2)]
    cluster.servers += pair
    for service in pair:
        service.wait_until_listening()
    assert sorted(PROBING in service.log() for service in pair) == [False, True]
    assert kernels(pair[0]) == kernels(pair[1])

    (file,) = verdicts.glob("*.json")
    file.write_text(file.read_text()[:100])
    assert PROBING in start(cluster, model).log()
    assert PROBING not in start(cluster, model).log()
    assert PROBING in start(cluster, OwnModel(tmp_path / "other", experts=2, top_k=1)).log()
    monkeypatch.setenv("EMULATED_DRIVER", "newer")
    assert PROBING in start(cluster, model).log()


def test_the_fastest_method_for_each_size_is_used(cluster, model, verdicts):
    start(cluster, model)
    (file,) = verdicts.glob("*.json")
    verdict = json.loads(file.read_text())
    fused = next(name for name in verdict["seconds"] if name.startswith("mma"))
    verdict["seconds"][fused]["bf16"] = [1e-12] * 3 + [1] * 8
    verdict["seconds"]["cuBLAS"]["bf16"] = [1e-11] * 11
    file.write_text(json.dumps(verdict))
    assert f"bf16: {fused} up to 4 rows, then cuBLAS;" in kernels(start(cluster, model))


def test_a_cache_that_cannot_be_written_does_not_stop_the_service(cluster, model, verdicts):
    verdicts.parent.write_text("a file where the folder should be")
    assert "the next start will check the GPU again" in start(cluster, model).log()


def test_the_service_outlives_kernels_that_hang_crash_fail_or_are_wrong(
    cluster, model, verdicts, monkeypatch
):
    fused = [name for name in methods(cluster, model, verdicts) if name != "cuBLAS"]
    reasons = {
        "fail": "an illegal instruction",
        "hang": "stopped responding",
        "crash": "killed by signal 9",
    }
    faults = dict.fromkeys(fused, "wrong") | dict(zip(fused, reasons, strict=False))
    monkeypatch.setenv("EMULATED_FAULTS", ",".join(map("=".join, faults.items())))
    service = start(cluster, model)
    for name, fault in faults.items():
        reason = reasons.get(fault, "differs from the reference")
        assert re.search(rf"{name} failed its check.*{reason}", service.log())
    assert kernels(service) == "bf16: cuBLAS; f16: cuBLAS; f32: cuBLAS"
    check_answers(cluster.router(model, [service]), model)
    # A hang or a death may have other causes than the kernel.
    assert not list(verdicts.glob("*.json"))


def test_a_wrong_kernel_stays_unused_at_the_next_start(cluster, model, monkeypatch):
    monkeypatch.setenv("EMULATED_FAULTS", "cuBLAS=wrong")
    start(cluster, model)
    monkeypatch.delenv("EMULATED_FAULTS")
    service = start(cluster, model)
    assert re.search(r"cuBLAS failed its check.*; delete \S+ to check again", service.log())
    assert "cuBLAS" not in kernels(service)


def test_a_gpu_with_no_correct_method_does_not_serve(cluster, model, verdicts, monkeypatch):
    faults = ",".join(name + "=wrong" for name in methods(cluster, model, verdicts))
    monkeypatch.setenv("EMULATED_FAULTS", faults)
    assert "no kernel for f32 passed its check" in failed_start(model)


def test_a_lack_of_memory_is_an_error_and_not_a_verdict(model, verdicts, monkeypatch):
    monkeypatch.setenv("EMULATED_MEMORY", "1000000")
    assert "out of memory" in failed_start(model)
    assert not list(verdicts.glob("*.json"))


def test_a_signal_ends_a_service_and_its_hung_probe(cluster, model, verdicts, monkeypatch):
    faults = ",".join(name + "=hang" for name in methods(cluster, model, verdicts))
    monkeypatch.setenv("EMULATED_FAULTS", faults)
    service = Server(*command(model), binary=EMULATED_EXPERT)
    pid = service.process.pid
    try:
        (child,) = eventually(Path(f"/proc/{pid}/task/{pid}/children").read_text).split()
        service.process.send_signal(signal.SIGTERM)
        service.process.wait(timeout=5)
    finally:
        service.kill()
    assert not Path(f"/proc/{child}").exists()
    assert not list(verdicts.glob("*.json"))

"""The GPU check's end-to-end cases: a Qwen3 layer through a client, a router and a GPU service."""

import statistics
import threading
import time
from pathlib import Path

import torch

from benchmarks.suite.deployment import Deployment
from benchmarks.suite.peers import Shape, save_model
from benchmarks.suite.report import Report, Row, sample_ms
from tests import cluster as commands
from tests.cluster import Cluster, Load, Server


def time_loading(report: Report, device: str, model: Path) -> None:
    """Times a service's start. The floor is an upload of as many bytes from pinned memory."""
    size = (model / "model.safetensors").stat().st_size
    source = torch.ones(size, dtype=torch.uint8, pin_memory=device != "cpu")
    target = torch.empty_like(source, device=device)
    upload = min(sample_ms(lambda: lambda: target.copy_(source)[0].item(), 0.1))
    # The first start checks and times the kernels, and the second finds their verdict cached.
    for case in ("a service's first start", "a service's next start"):
        with Cluster() as cluster:
            start = time.perf_counter()
            service = cluster.start("expert", model, "--device", device)
            report.add(Row("call", case, None, 1000 * (time.perf_counter() - start), floor=upload))
            assert "failed its check" not in service.log(), service.log()


def check_full_device(device: str, model: Path) -> None:
    """Checks that a service exits with an error when the GPU has too little free memory."""
    torch.cuda.empty_cache()
    taken = torch.empty(
        torch.cuda.mem_get_info(device)[0] - (1500 << 20), dtype=torch.uint8, device=device
    )
    result = commands.moegate(
        "expert", "--model", model, "--device", device, "--listen=127.0.0.1:0"
    )
    assert result.returncode == 1, result
    print("On a full GPU:", result.stderr.strip())
    del taken
    torch.cuda.empty_cache()


def time_calls(report: Report, deployment: Deployment, shape: Shape, seconds: float) -> None:
    alone = deployment.bench(1, "--verify", seconds=seconds)
    report.add(Row("call", "stream", 1, alone["median_ms"]), {"300 us": alone["median_ms"] <= 0.3})
    call = deployment.own_routing(shape.hidden)
    ms = statistics.median(sample_ms(lambda: call, seconds))
    report.add(Row("call", "own routing, from Python", 64, ms), {"1 ms": ms <= 1})
    gain = (
        deployment.bench(1, "--concurrency=256", seconds=seconds)["tokens_per_second"]
        / alone["tokens_per_second"]
    )
    report.add(Row("call", "256 callers' tokens a second over one's", 1, gain), {"10x": gain >= 10})
    with deployment.stage_ms() as stages:
        stages["the whole call"] = deployment.bench(8192, seconds=seconds)["median_ms"]
    for stage, ms in stages.items():
        report.add(Row("stage", stage, 8192, ms))
    report.add(
        Row(
            "memory",
            "the service's peak on the host (GB)",
            None,
            deployment.expert.peak_memory() / 1e9,
        )
    )


def show_busy_device(
    report: Report, router: Server, gpu_service: Server, device: str, seconds: float
) -> None:
    """Checks that work leaves `gpu_service` when another process keeps its GPU busy.

    `router` must also have a replica on the CPU.
    """

    def share(case: str) -> float:
        before = [
            gpu_service.metric("moegate_expert_tokens_total"),
            router.metric("moegate_router_expert_tokens_total"),
        ]
        assert not Load(router, 2 * seconds, "--tokens=1").result()["failures"]
        here = gpu_service.metric("moegate_expert_tokens_total") - before[0]
        percent = float(
            100 * here / (router.metric("moegate_router_expert_tokens_total") - before[1])
        )
        report.add(Row("busy", f"work on the {case} device (%)", 1, percent))
        return percent

    def keep_busy() -> None:
        square = torch.ones(2 * [256 if device == "cpu" else 16384], device=device)
        while not stop.is_set():
            (square @ square)[0, 0].item()

    idle, stop = share("idle"), threading.Event()
    hog = threading.Thread(target=keep_busy)
    hog.start()
    try:
        moved = idle - share("busy")
        time.sleep(0.6)  # Waits for the service to read its utilisation again.
        reading = 100 * gpu_service.metric("moegate_expert_device_utilization_ratio")
    finally:
        stop.set()
        hog.join()
    report.add(
        Row("busy", "its utilisation (%)", None, reading),
        {"a reading of 50%": reading >= 50, "moving work": moved > 0},
    )


def run(report: Report, shape: Shape, device: str, folder: Path, seconds: float) -> None:
    save_model(shape, folder / "layer")
    time_loading(report, device, folder / "layer")
    if device != "cpu":
        check_full_device(device, folder / "layer")
    with Cluster() as cluster:
        deployment = Deployment(cluster, folder / "layer", device=device)
        time_calls(report, deployment, shape, seconds)
        router = cluster.router(
            folder / "layer", [deployment.expert, cluster.expert(folder / "layer")]
        )
        show_busy_device(report, router, deployment.expert, device, seconds)

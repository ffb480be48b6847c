"""Qwen3's layer in bf16 from client to client, beside the transformers block in this process."""

import mmap
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

import moegate
from benchmarks.suite.kernels import time_kernel
from benchmarks.suite.peers import QWEN3, save_model
from benchmarks.suite.report import Report, Row, sample_ms
from benchmarks.suite.ways import Pair, echo_ms
from tests.cluster import Cluster
from tests.reference import assert_rows_close

# Tokens: the least speed-up over the faster of transformers' two CPU implementations.
SPEEDUPS = {1: 2.5, 16: 2.5, 128: 2.5, 1024: 1.3, 8192: 1}


def new_tokens(count: int) -> torch.Tensor:
    return torch.randn(1, count, QWEN3.hidden, dtype=torch.bfloat16)


def take_turns(sides: dict[str, Callable[[torch.Tensor], object]], count: int) -> dict[str, float]:
    """Median milliseconds. Every input is new, so that weights come from memory."""
    times: dict[str, list[float]] = {name: [] for name in sides}

    def prepare(side: Callable[[torch.Tensor], object]) -> Callable[[], object]:
        x = new_tokens(count)
        return lambda: side(x)

    for _ in range(3 if count <= 1024 else 1):
        for name, side in sides.items():
            time.sleep(0.1)  # until the other side's threads have stopped spinning
            times[name] += sample_ms(lambda side=side: prepare(side), 0.25)  # type: ignore[misc]
    return {name: statistics.median(samples) for name, samples in times.items()}


def time_ways(report: Report, model: Any, plain: Pair, secure: Pair, certs: Path) -> None:
    def local(implementation: str) -> Callable[[torch.Tensor], object]:
        def call(x: torch.Tensor) -> object:
            model.config._experts_implementation = implementation
            return model.layers[0].mlp(x)

        return call

    sides = {name: local(name) for name in ("eager", "grouped_mm")}
    sides |= {
        "Python": moegate.RemoteMoE(plain.client),
        "Python, TLS": moegate.RemoteMoE(secure.client),
    }
    for count, speedup in SPEEDUPS.items():
        (kernel,) = time_kernel(QWEN3, [count])
        ms = take_turns(sides, count)
        peer = min(ms.pop("eager"), ms.pop("grouped_mm"))
        ms["stream"] = plain.bench(count)["median_ms"]
        ms["stream, TLS"] = secure.bench(count)["median_ms"]
        ms["unary"] = plain.bench(count, "--unary")["median_ms"]
        ms["moegate forward"] = plain.forward_ms(new_tokens(count))
        echoes = [echo_ms(2 * count * QWEN3.hidden, each) for each in (None, certs)]
        for way in sorted(ms, key=str.lower):
            floor = kernel["floor_ms"] + 2 * echoes["TLS" in way]
            target = {f"{speedup}x the peer": peer >= speedup * ms[way]}
            report.add(
                Row("layer", way, count, ms[way], peer, floor),
                target if way in ("Python", "stream") else None,
            )


def time_own_routing(report: Report, pair: Pair) -> None:
    call = pair.own_routing(QWEN3.hidden)
    call()
    with pair.stage_ms() as stages:
        ours = statistics.mean(sample_ms(lambda: call, 1))
    kernel = stages["compute"]
    row = Row("layer", "own routing, over its kernel (means)", 64, ours, floor=kernel)
    report.add(row, {"1 ms over the kernel": ours <= kernel + 1})


def read_ms(file: Path) -> float:
    """From the page cache into new huge pages, on every core."""
    size, step = file.stat().st_size, 16 << 20
    with (
        file.open("rb") as source,
        mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory,
        memoryview(memory) as view,
    ):
        memory.madvise(mmap.MADV_HUGEPAGE)
        start = time.perf_counter()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(
                pool.map(
                    lambda at: os.preadv(source.fileno(), [view[at : at + step]], at),
                    range(0, size, step),
                )
            )
        return 1000 * (time.perf_counter() - start)


def time_loading(report: Report, folder: Path) -> None:
    ours, floors = [], []
    for _ in range(5):
        floors.append(read_ms(folder / "model.safetensors"))
        with Cluster() as cluster:
            start = time.perf_counter()
            cluster.expert(folder)
            ours.append(1000 * (time.perf_counter() - start))
    row = Row(
        "layer", "a service's start", None, statistics.median(ours), floor=statistics.median(floors)
    )
    report.add(row, {"2x the read": row.ours <= 2 * statistics.median(floors)})


def run(report: Report, folder: Path, certs: Path) -> None:
    model = save_model(QWEN3, folder)
    os.sync()
    time_loading(report, folder)
    with Cluster() as cluster:
        pairs = Pair(cluster, folder), Pair(cluster, folder, certs)
        time_ways(report, model, *pairs, certs)
        time_own_routing(report, pairs[0])
        block = model.layers[0].mlp.float()
        for count in (1, 16, 128, 1024):
            x = new_tokens(count)
            expected = block(x.float())
            for pair in pairs:
                assert_rows_close(pair.python(x)(), expected)

"""Times the CPU backend alone: Qwen3's layer in bf16, and cases that each change one thing."""

import json
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from benchmarks.suite.peers import QWEN3, Peer, Shape, shapes
from benchmarks.suite.report import Report, Row, sample_ms

TOKENS = (1, 16, 128, 1024)


def time_kernel(shape: Shape, tokens: Sequence[int], *flags: str) -> Iterator[dict[str, Any]]:
    """Runs kernel_benchmark, which also checks its answers, and yields a result for each case.

    The first comes only when the program has ended, so that the caller's own work does not disturb
    it. If the program failed, the error comes after the results that it did give.
    """
    command = ["benchmarks/kernel_benchmark", *shape.flags(), "--tokens", *map(str, tokens), *flags]
    finished = subprocess.run(command, stdout=subprocess.PIPE)
    yield from map(json.loads, finished.stdout.splitlines())
    finished.check_returncode()


def run(report: Report, seed: int) -> None:
    def add(
        case: str, shape: Shape, peer: Peer | None, *flags: str, tokens: Sequence[int] = TOKENS
    ) -> None:
        for result in time_kernel(shape, tokens, *flags):
            count, operands = result["tokens"], f"{result['operand']} on {result['instructions']}"
            report.rates.setdefault("read bytes a second", []).append(
                result["read_bytes_per_second"]
            )
            report.rates.setdefault(f"peak FLOP/s, {operands}", []).append(result["peak_flops"])
            row = Row("kernel", case, count, result["ms"], floor=result["floor_ms"])
            if peer:
                row.peer = peer.best_ms(
                    count, result["zipf"], lambda call: statistics.median(sample_ms(call, 0.4))
                )
            report.add(row)

    # On a CPU, transformers expands quantised weights when it loads them.
    peer = Peer(QWEN3, torch.bfloat16)
    add("Qwen3, bf16", QWEN3, peer, tokens=(*TOKENS, 8192))
    add("fp8 weights", QWEN3, peer, "--weights=fp8")
    add("mxfp4 weights", QWEN3, peer, "--weights=mxfp4")
    add("Zipf routing", QWEN3, peer, "--zipf=1")
    add("AVX-512 off", QWEN3, None, "--no-avx512")
    peer = Peer(QWEN3, torch.float32)
    for weights in ("bf16", "f16", "f32"):
        add(
            f"f32 requests, {weights} weights",
            QWEN3,
            peer,
            f"--weights={weights}",
            "--requests=f32",
        )
    for name, shape in shapes(seed).items():
        add(name, shape, Peer(shape, torch.bfloat16))

"""The CPU backend alone, one axis at a time from Qwen3's layer in bf16."""

import json
import statistics
import subprocess
from collections.abc import Sequence
from typing import Any

import torch

from benchmarks.suite.peers import QWEN3, Peer, Shape, shapes
from benchmarks.suite.report import Report, Row, sample_ms

TOKENS = (1, 16, 128, 1024)
# Tokens: the least share of the floor's speed, for Qwen3 in bf16. For the rest it is 70%.
SHARES = {1: 0.95, 16: 0.95, 128: 0.8, 1024: 0.9}
# The least speed-up over bf16 at one token.
GAINS = {"fp8": 1.6, "mxfp4": 2.5}


def time_kernel(shape: Shape, tokens: Sequence[int], *flags: str) -> list[dict[str, Any]]:
    """It checks its answers against f64 arithmetic."""
    command = ["benchmarks/kernel_benchmark", *shape.flags(), "--tokens", *map(str, tokens), *flags]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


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
            share = (
                0.65
                if "--no-avx512" in flags
                else 0.7
                if flags or shape != QWEN3
                else SHARES.get(count, 0.7)
            )
            targets = {f"{share:.0%} of the floor": result["floor_ms"] >= share * row.ours}
            if peer:
                row.peer = peer.best_ms(
                    count, result["zipf"], lambda call: statistics.median(sample_ms(call, 0.4))
                )
                targets["the peer's speed"] = row.ours <= row.peer
            if count == 1 and (gain := GAINS.get(case.split()[0])):
                targets[f"{gain}x bf16"] = report.rows[0].ours >= gain * row.ours
            report.add(row, targets)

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

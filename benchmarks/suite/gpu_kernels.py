"""Times the CUDA backend's kernels on one layer, beside transformers and torch's grouped_mm."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

from benchmarks.suite.kernels import time_kernel
from benchmarks.suite.peers import GPT_OSS, MIXTRAL, QWEN3, Peer, Shape
from benchmarks.suite.report import Report, Row

TOKENS = (1, 16, 128, 1024, 8192)
# The target times in microseconds for each of TOKENS, on an H100 with balanced routing.
TARGETS = {
    ("Qwen3", QWEN3, "bf16"): (32, 405, 415, 460, 1150),
    ("Qwen3", QWEN3, "fp8"): (20, 215, 225, 290, 1250),
    ("Mixtral", MIXTRAL, "bf16"): (240, 940, 980, 1302, 7147),
    ("gpt-oss-20b", GPT_OSS, "mxfp4"): (30, 160, 180, 370, 2600),
}
# Bytes a second. A copy reaches about nine tenths of an H100's nominal memory bandwidth.
H100_COPY_RATE = 0.9 * 3.35e12
# The calls that each of torch's times is the median of.
PEER_CALLS = 9


class Comparison:
    """Measures the device's copy and GEMM rates, and then reports kernel times against them.

    A dry run goes through the same steps on tiny shapes, so that they can be tested on a CPU.
    """

    def __init__(self, device: str, dry_run: bool) -> None:
        self._device, self._dry_run = device, dry_run
        self._tokens = TOKENS[:2] if dry_run else TOKENS
        self._rotated_bytes = 1 if dry_run else 1 << 29
        self._name = "cpu" if device == "cpu" else torch.cuda.get_device_name(device)
        if device != "cpu":
            torch.cuda.set_device(device)
            self._ballast = torch.empty(1 << 26, dtype=torch.uint8, device=device)
            self._pinned = torch.empty(1 << 26, dtype=torch.uint8, pin_memory=True)
        side = 256 if dry_run else 8192
        square = torch.randn(side, side, dtype=torch.bfloat16, device=device)
        source = square.repeat(8, 1)
        target = torch.empty_like(source)
        self._copy_rate = (
            2e3 * source.nbytes / self._median_ms(lambda: lambda: target.copy_(source))
        )
        self._product_rate = 2e3 * side**3 / self._median_ms(lambda: lambda: square @ square)
        self.report = Report(
            f"{self._name}: copies {self._copy_rate / 1e9:.0f} GB/s, multiplies "
            f"{self._product_rate / 1e12:.1f} TFLOP/s; torch {torch.__version__}, "
            f"transformers {transformers.__version__}"
        )

    def sized(self, shape: Shape) -> Shape:
        return dataclasses.replace(shape, hidden=64, width=32) if self._dry_run else shape

    def add(self, name: str, shape: Shape, weights: str, zipf: float | None = None) -> None:
        """Adds rows for each token count. With no `zipf`, routing is balanced."""
        goals = TARGETS.get((name, shape, weights)) if zipf is None else None
        case = f"{name}, {weights}" + (", Zipf" if zipf else "")
        shape = self.sized(shape)
        # Without further packages, transformers expands quantised weights when it loads them.
        peer = Peer(shape, torch.bfloat16, self._device, self._rotated_bytes)
        for result in self._time(
            shape, weights, "--balanced" if zipf is None else f"--zipf={zipf}"
        ):
            tokens = result["tokens"]
            if tokens == TOKENS[0]:
                print(f"{case} uses {result['kernels'] or 'the CPU'}")
            reading = 1e3 * result["weight_bytes"] / self._copy_rate
            arithmetic = 1e3 * result["operations"] / self._product_rate
            theirs = peer.best_ms(tokens, zipf, self._median_ms)
            row = Row("kernel", case, tokens, result["ms"], theirs, max(reading, arithmetic))
            speedup = 2 if (case, tokens) == ("Qwen3, bf16", 1) else 1
            targets = {f"{speedup}x the peer": speedup * row.ours <= theirs}
            if goals:
                goal: float = goals[TOKENS.index(tokens)]
                # An H200 has more bandwidth, so a memory-bound target is scaled to it.
                if "H200" in self._name and reading > arithmetic:
                    goal *= H100_COPY_RATE / self._copy_rate
                targets[f"{goal:.0f} us"] = 1000 * row.ours <= goal
            self.report.add(row, targets)
            if goals and weights == "bf16":
                bare = self._grouped_mm_ms(shape, tokens)
                self.report.add(Row("", "  against bare grouped_mm", tokens, row.ours, bare))
            if "call_ms" in result:
                self.report.add(
                    Row("", "  with the host's work and copies", tokens, result["call_ms"])
                )
        del peer
        torch.cuda.empty_cache()  # Frees the memory for the next kernel_benchmark process.

    def sweep(self, name: str, shape: Shape, weights: str) -> None:
        """Adds a row for each token count and each method: the tile shapes, and cuBLAS."""
        for result in self._time(self.sized(shape), weights, "--balanced", "--sweep"):
            case = f"{name}, {weights}, {result['kernels'] or 'CPU'}"
            self.report.add(Row("sweep", case, result["tokens"], result["ms"]))

    def _time(self, shape: Shape, weights: str, *flags: str) -> Iterator[dict[str, Any]]:
        return time_kernel(
            shape,
            self._tokens,
            f"--device={self._device}",
            f"--weights={weights}",
            f"--seconds={0.001 if self._dry_run else 0.03}",
            f"--rotated-bytes={self._rotated_bytes}",
            *flags,
        )

    def _grouped_mm_ms(self, shape: Shape, tokens: int) -> float:
        """Times a gated layer's two products alone, on tokens that are already sorted by expert.

        It leaves out the gather, the activation and the sum, so it bounds any layer built on them.
        """

        def random(*size: int) -> torch.Tensor:
            return torch.randn(size, dtype=torch.bfloat16, device=self._device)

        slots = tokens * shape.top_k
        used = min(slots, shape.experts)
        ends = torch.arange(1, used + 1, dtype=torch.int32, device=self._device) * (slots // used)
        up = random(shape.experts, 2 * shape.width, shape.hidden).mT
        down = random(shape.experts, shape.hidden, shape.width).mT
        rows, inner = random(slots, shape.hidden), random(slots, shape.width)
        first = 0

        def prepare() -> Callable[[], object]:
            nonlocal first
            first = (first + used) % shape.experts
            a, b = up[first : first + used], down[first : first + used]
            grouped_mm = torch.nn.functional.grouped_mm
            return lambda: (grouped_mm(rows, a, offs=ends), grouped_mm(inner, b, offs=ends))

        return self._median_ms(prepare)

    def _median_ms(self, prepare: Callable[[], Callable[[], object]]) -> float:
        """`prepare` runs untimed before each call, and returns the function to time."""
        self._once_ms(prepare())  # The first call loads the CUDA kernels.
        return statistics.median(self._once_ms(prepare()) for _ in range(PEER_CALLS))

    def _once_ms(self, call: Callable[[], object]) -> float:
        if self._device == "cpu":
            began = time.perf_counter()
            call()
            return 1000 * (time.perf_counter() - began)
        start, stop = (torch.Event(self._device, enable_timing=True) for _ in range(2))
        # This copy holds the stream for a millisecond, while Python enqueues the call's kernels.
        # The GPU then does not wait for their launches, as it does not for ours.
        self._pinned.copy_(self._ballast, non_blocking=True)
        start.record()
        call()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop)

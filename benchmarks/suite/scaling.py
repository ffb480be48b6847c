"""Times how the CPU kernel scales with cores, and a pool with its number of services."""

import os
from pathlib import Path

from benchmarks.suite.deployment import bench
from benchmarks.suite.kernels import time_kernel
from benchmarks.suite.peers import Shape, save_model
from benchmarks.suite.report import Report, Row
from tests.cluster import Cluster

TOKENS = (1, 128, 1024)


def time_kernel_by_cores(report: Report, shape: Shape, flags: list[str]) -> None:
    allowed = sorted(os.sched_getaffinity(0))
    counts = {min(count, len(allowed)) for count in (1, 4, 8, len(allowed))}
    try:
        for count in sorted(counts):
            # The benchmark inherits this, and starts a thread for each core that it may use.
            os.sched_setaffinity(0, allowed[:count])
            for result in time_kernel(shape, TOKENS, *flags):
                case = f"the CPU kernel, cores: {count}"
                report.add(
                    Row("scale", case, result["tokens"], result["ms"], floor=result["floor_ms"])
                )
    finally:
        os.sched_setaffinity(0, allowed)


def run(report: Report, shape: Shape, folder: Path, dry_run: bool) -> None:
    seconds = 0.01 if dry_run else 0.4
    time_kernel_by_cores(
        report, shape, [f"--seconds={seconds}", f"--rotated-bytes={1 if dry_run else 1 << 30}"]
    )
    save_model(shape, folder)
    for services in (1, 8):
        with Cluster() as cluster:
            # The services divide the cores among them.
            router = cluster.start("up", folder, "--devices", "cpu", "--services", services)
            for tokens, callers in (*((count, 1) for count in TOKENS), (1, 64)):
                result = bench(router, tokens, f"--concurrency={callers}", seconds=seconds)
                case = f"a call, services: {services}, callers: {callers}"
                report.add(Row("scale", case, tokens, result["median_ms"]))

"""Measures the Python client's overhead over a bare grpcio stream call.

The experts cost almost nothing. The bare call sends the same request as prebuilt messages, and
reads the reply without making a tensor. The two kinds of call alternate.

It also measures the time per call of an AsyncClient that many tasks share, and of a pool in
the same process.
"""

import asyncio
import queue
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import torch

import moegate
from tests.cluster import Cluster, Server
from tests.reference import OwnModel, tokens
from tests.wire import Caller, in_chunks, request

HIDDEN = 2048


def bare_call(router: Server, x: torch.Tensor) -> Callable[[], None]:
    frames = list(in_chunks(1, request(x)))
    outgoing: queue.SimpleQueue[object] = queue.SimpleQueue()
    replies = Caller(router).stub.ForwardStream(iter(outgoing.get, None))

    def call() -> None:
        for frame in frames:
            outgoing.put(frame)
        received = len(next(replies).message.output.data)
        while received < x.nbytes:
            received += len(next(replies).frame.data)

    return call


def median_microseconds(router: Server, count: int, calls: int) -> list[float]:
    """Returns the median times of the bare call and of Client.forward, for `count` tokens."""
    x = tokens(count, HIDDEN, dtype=torch.bfloat16)
    client = moegate.Client(router.address)
    variants: list[Callable[[], object]] = [
        bare_call(router, x),
        lambda: client.forward("0", x).output,
    ]
    times: list[list[float]] = [[], []]
    for _ in range(calls):
        for variant, samples in zip(variants, times, strict=True):
            start = time.perf_counter()
            variant()
            samples.append(1e6 * (time.perf_counter() - start))
    return [statistics.median(samples[calls // 10 :]) for samples in times]


async def concurrent_microseconds(router: Server, count: int, tasks: int, calls: int) -> float:
    """Returns the elapsed time per call of tasks that share an AsyncClient. Each makes `calls`."""
    x = tokens(count, HIDDEN, dtype=torch.bfloat16)
    samples = []
    async with moegate.AsyncClient(router.address) as client:

        async def keep_calling() -> None:
            for _ in range(calls):
                await client.forward("0", x)

        for _ in range(6):
            start = time.perf_counter()
            await asyncio.gather(*(keep_calling() for _ in range(tasks)))
            samples.append(1e6 * (time.perf_counter() - start) / (tasks * calls))
    return statistics.median(samples[1:])  # The first round opens the streams.


def in_process_microseconds(model: OwnModel) -> float:
    x = tokens(1, HIDDEN, dtype=torch.bfloat16)
    with moegate.up(model.folder, devices="cpu") as client:
        return 1e3 * statistics.median(
            timeit.repeat(lambda: client.forward("0", x).output, number=1000, repeat=9)
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        model = OwnModel(
            Path(folder), experts=2, top_k=1, hidden=HIDDEN, width=2, dtype=torch.bfloat16
        )
        print(f"4 KiB through moegate.up: {in_process_microseconds(model):.0f} us")
        router = cluster.serve(model)
        bare, ours = median_microseconds(router, 1, 5000)
        print(f"4 KiB:  bare {bare:.0f} us, Client {ours:.0f} us: {ours - bare:+.0f} us")
        bare, ours = median_microseconds(router, 4096, 60)
        print(f"16 MiB: bare {bare / 1000:.1f} ms, Client {ours / 1000:.1f} ms: {ours / bare:.2f}x")
        for count, tasks, calls in (1, 1, 500), (1, 50, 20), (1, 500, 4), (4096, 8, 1):
            ours = asyncio.run(concurrent_microseconds(router, count, tasks, calls))
            print(f"AsyncClient, {count} tokens, {tasks} tasks: {ours:.0f} us per call")


if __name__ == "__main__":
    main()

"""Both hops with experts that cost almost nothing, beside two bare gRPC stream echoes."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.suite.report import Report, Row, sample_ms
from benchmarks.suite.ways import Pair, echo_ms
from tests.cluster import Cluster, http_get
from tests.reference import OwnModel, tokens
from tests.wire import Caller

HIDDEN = 2048
# Tokens, which are 4 KiB each: the most time, in pairs of echoes.
LIMITS = {1: 1.6, 4096: 1.3}
ROUNDS = 3


def time_stream(report: Report, pair: Pair, count: int, certs: Path | None) -> float:
    """Returns the floor, which is by the fastest of gRPC's three APIs."""
    echoes: dict[str, list[float]] = {"blocking": [], "callback": [], "queue": []}
    results = []
    for _ in range(ROUNDS):
        for api, times in echoes.items():
            times.append(2 * echo_ms(2 * HIDDEN * count, certs, api))
        results.append(pair.bench(count))
    pair.bench(count, "--verify", seconds=0.1)
    floors = {api: statistics.median(times) for api, times in echoes.items()}
    floor = min(floors.values())
    ours, p99 = (
        statistics.median(result[key] for result in results) for key in ("median_ms", "p99_ms")
    )
    if certs:
        report.add(Row("wire", "stream, TLS", count, ours, floor=floor))
        return floor
    for api, ms in floors.items():
        report.add(Row("wire", f"two bare echoes, {api} API", count, ms))
    report.add(
        Row("wire", "stream", count, ours, floor=floor),
        {f"{LIMITS[count]}x the echoes": ours <= LIMITS[count] * floor},
    )
    if count == 1:
        report.add(Row("wire", "stream, p99", count, p99), {"3x the median": p99 <= 3 * ours})
    return floor


def check_steady_state(report: Report, pair: Pair) -> None:
    servers = pair.router, pair.expert
    before = sum(server.page_faults() for server in servers)
    calls = pair.bench(4096, seconds=2)["calls"]
    faults = (sum(server.page_faults() for server in servers) - before) / calls
    # One new buffer for a request would be 4096 pages.
    report.add(
        Row("wire", "page faults a call (count)", 4096, faults),
        {"no large allocation": faults < 256},
    )
    time.sleep(1)
    before = sum(server.cpu_seconds() for server in servers)
    time.sleep(5)
    percent = 100 * (sum(server.cpu_seconds() for server in servers) - before) / 5
    report.add(
        Row("wire", "idle router and service (% of a core)", None, percent), {"1%": percent < 1}
    )


def time_scrapes(report: Report, folder: Path) -> None:
    """Of a router with DeepSeek-V3's 58 x 256 experts, and what they do to one-token calls."""
    model = OwnModel(folder, layers=58, experts=256, hidden=16, width=2, biased=False)
    with Cluster() as cluster, ThreadPoolExecutor(1) as pool:
        pair = Pair(cluster, folder)
        for layer in range(58):
            pair.client.forward(
                layer, tokens(2000, model.hidden), capacity_factor=1, overflow="reroute"
            )
        quiet = pair.bench(1, seconds=2)
        load = pool.submit(pair.bench, 1, seconds=2)
        headers = {"Accept-Encoding": "gzip"}  # as Prometheus sends
        ms = statistics.median(
            sample_ms(lambda: lambda: http_get(pair.router.metrics_url, headers), 2)
        )
        report.add(Row("wire", "a scrape of 58 x 256 experts", None, ms), {"200 ms": ms < 200})
        for name, result in (("without", quiet), ("during", load.result())):
            report.add(Row("wire", f"longest call {name} scrapes", 1, result["max_ms"]))


def run(report: Report, folder: Path, certs: Path) -> None:
    model = OwnModel(folder, experts=2, top_k=1, hidden=HIDDEN, width=2, dtype=torch.bfloat16)
    with Cluster() as cluster:
        secure = Pair(cluster, folder, certs)
        for count in LIMITS:
            time_stream(report, secure, count, certs)
    with Cluster() as cluster:
        pair = Pair(cluster, folder)
        for count in LIMITS:
            x = tokens(count, HIDDEN, dtype=torch.bfloat16)
            model.check(x, Caller(pair.router).forward(x))
            floor = time_stream(report, pair, count, None)
            report.add(
                Row(
                    "wire",
                    "unary",
                    count,
                    pair.bench(count, "--unary")["median_ms"],
                    floor=floor,
                )
            )
            python = statistics.median(sample_ms(lambda x=x: pair.python(x), 1))  # type: ignore[misc]
            report.add(Row("wire", "Python", count, python, floor=floor))
        check_steady_state(report, pair)
    time_scrapes(report, folder.with_name("scrapes"))

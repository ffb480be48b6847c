"""Starts a router with one expert service, and calls it through each kind of client."""

import contextlib
import json
import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import moegate
from benchmarks.suite.report import sample_ms
from tests import cluster as commands
from tests.cluster import Cluster, Server


def bench(router: Server, tokens: int, *flags: object, seconds: float) -> dict[str, Any]:
    """Runs `moegate bench`, the C++ client, and returns its JSON result."""
    flags = "--router", router.address, "--tokens", tokens, "--seconds", seconds, *flags
    return dict(json.loads(commands.moegate("bench", "--json", *flags, check=True).stdout)[0])


class Deployment:
    """A router and one expert service on loopback, with a Python client."""

    def __init__(
        self, cluster: Cluster, model: Path, certs: Path | None = None, device: str = "cpu"
    ) -> None:
        """With `certs`, both hops use TLS."""
        self._trust = ["--tls-ca", certs / "ca.pem"] if certs else []
        identity = (
            ["--tls-cert", certs / "server.pem", "--tls-key", certs / "server.key"] if certs else []
        )
        self.expert = cluster.start("expert", model, "--device", device, *identity)
        self.router = cluster.router(model, [self.expert], *identity, *self._trust)
        access = moegate.Access(tls_ca=certs / "ca.pem") if certs else None
        self.client = moegate.Client(self.router.address, access=access)
        self._scratch = model.parent

    def bench(self, tokens: int, *flags: str, seconds: float = 0.6) -> dict[str, Any]:
        return bench(self.router, tokens, *self._trust, *flags, seconds=seconds)

    def python(self, x: torch.Tensor, **fields: Any) -> Callable[[], torch.Tensor]:
        """Returns a function that sends `x` to layer 0 through the Python client."""
        return lambda: self.client.forward(0, x, **fields).output

    def own_routing(self, hidden: int) -> Callable[[], torch.Tensor]:
        """Returns a call like expert-kit's layer test: 64 tokens sent to the same 8 experts."""
        x, ids = torch.randn(64, hidden, dtype=torch.bfloat16), torch.arange(8).expand(64, 8)
        return self.python(
            x, expert_ids=ids, weights=torch.full((64, 8), 1 / 8), return_routing=False
        )

    @contextlib.contextmanager
    def stage_ms(self) -> Iterator[dict[str, float]]:
        """Yields a dict that, after the block, holds each stage's mean time during the block.

        The times are in milliseconds, and come from the servers' own metrics.
        """
        stages = dict.fromkeys(("route", "experts", "combine", "total"), ("router", self.router))
        stages |= dict.fromkeys(("queue", "compute"), ("expert", self.expert))

        def read(part: str) -> torch.Tensor:
            values = [
                server.metric(f"moegate_{kind}_stage_seconds_{part}", stage=name)
                for name, (kind, server) in stages.items()
            ]
            return torch.tensor(values, dtype=torch.float64)

        means: dict[str, float] = {}
        seconds, count = read("sum"), read("count")
        yield means
        means.update(
            zip(
                stages,
                (1000 * (read("sum") - seconds) / (read("count") - count)).tolist(),
                strict=True,
            )
        )

    def forward_ms(self, x: torch.Tensor) -> float:
        """Returns the median time of the whole `moegate forward` command, from file to file."""
        files = self._scratch / "in", self._scratch / "out"
        save_file({"hidden_states": x}, files[0])
        flags = "--layer", 0, "--input", files[0], "--output", files[1]
        times = sample_ms(lambda: lambda: self._run("forward", *flags), 0.4)
        assert torch.equal(load_file(files[1])["output"], self.python(x)())
        return statistics.median(times)

    def _run(self, command: str, *flags: object) -> str:
        flags = "--router", self.router.address, *self._trust, *flags
        return str(commands.moegate(command, *flags, check=True).stdout)


def echo_ms(size: int, certs: Path | None = None, api: str = "queue") -> float:
    """Returns the median time to echo `size` bytes on a bare gRPC stream."""
    command = ["benchmarks/echo_benchmark", f"--api={api}", f"--bytes={size}"]
    return float(
        json.loads(subprocess.check_output(command + [f"--certs={certs}"] * bool(certs)))["ms"]
    )

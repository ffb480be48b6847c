"""A layer's load, as Prometheus and `moegate status` show it."""

import json
import signal
import subprocess

import pytest
import torch

import moegate
from tests import cluster as commands
from tests.cluster import BINARY
from tests.reference import OwnModel, tokens


@pytest.fixture
def skewed(cluster, tmp_path):
    """A router whose expert 2 is overloaded and whose 5 is dead, and what it was asked."""
    model = OwnModel(tmp_path, layers=2)
    model.tensors["layers.0.gate.bias"][[2, 5]] = torch.tensor([4.0, -50.0])
    model.save()
    router = cluster.serve(model)
    options = {
        "capacity_factor": 1,
        "overflow": "reroute",
        "expert_dropout": 0.2,
        "return_stats": True,
    }
    return router, moegate.Client(router.address).forward(0, tokens(500, 32), **options).stats


def test_prometheus_has_each_layers_figures(skewed):
    router, stats = skewed
    assert stats.rerouted[2] > 0
    counters = {
        "choices": stats.chosen,
        "tokens": stats.served,
        "drops": stats.dropped,
        "reroutes": stats.rerouted,
        "probability": 500 * stats.mean_probability,
    }
    for name, values in counters.items():
        seen = [
            router.metric(f"moegate_router_expert_{name}_total", layer=0, expert=e)
            for e in range(8)
        ]
        assert seen == pytest.approx(values.tolist(), rel=1e-5)
    gauges = {
        "balance_loss": stats.balance_loss,
        "entropy_loss": stats.entropy_loss,
        "busiest_to_mean_ratio": stats.chosen.max() / stats.chosen.mean(),
        "never_chosen_experts": (stats.chosen == 0).sum(),
    }
    for name, value in gauges.items():
        assert router.metric("moegate_router_" + name, layer=0) == pytest.approx(value)


def test_status_maps_load_and_names_dead_and_overloaded_experts(skewed):
    router, stats = skewed
    lines = commands.moegate("status", "--router", router.address).stdout.splitlines()
    first, second = (
        line.split()[1][::2] for line in lines[lines.index("Tokens by expert") + 2 :][:2]
    )
    assert (first[2], first[5], second) == ("█", "·", "·" * 8)
    assert [mark == "·" for mark in first] == (stats.chosen == 0).tolist()
    assert lines[-1].split()[:2] == ["0", "2"]
    assert "5" in lines[-1]


def test_status_watch_follows_the_load(skewed):
    router, _ = skewed
    command = [BINARY, "status", "--router", router.address, "--watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        try:
            requests = (json.loads(line)["layers"][1]["requests"] for line in watch.stdout)
            assert next(requests) == 0
            moegate.Client(router.address).forward(1, tokens(1, 32))
            assert 1 in requests
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0

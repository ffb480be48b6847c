"""The Compose file's own commands, with a real Prometheus watching them."""

import signal

import pytest
import torch

import moegate
from deploy.tests.compose import (
    DEPLOY,
    command,
    create,
    dashboard_queries,
    fetch,
    needs_promtool,
    panel_values,
    query,
    services,
    start_pool,
    start_prometheus,
)
from deploy.tests.containers import run
from tests.cluster import eventually


def test_ports_are_published_on_loopback_only():
    ports = [
        port for service in services("compose.yaml").values() for port in service.get("ports", [])
    ]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_our_containers_have_an_init_and_an_image_that_was_just_built():
    config = services("compose.yaml", "compose.gpu.yaml").values()
    ours = [service for service in config if service["image"].startswith("moegate:")]
    assert [service.get("init") for service in ours] == [True] * 6
    built = {service["image"] for service in ours if service["pull_policy"] == "build"}
    pulled = {service["image"] for service in ours if service["pull_policy"] != "never"} - built
    assert (built, pulled) == ({service["image"] for service in ours}, set())


def test_the_gpu_override_moves_only_the_experts():
    plain, gpu = services("compose.yaml"), services("compose.yaml", "compose.gpu.yaml")
    assert {name for name in plain if plain[name] != gpu[name]} == {"expert-0", "expert-1"}
    expert = gpu["expert-1"]
    assert expert["environment"] == {"MOEGATE_INSECURE": "true", "MOEGATE_DEVICE": "cuda:0"}
    assert (expert["image"], expert["deploy"]["replicas"]) == ("moegate:cuda", 2)


@needs_promtool
def test_the_rules_pass_promtool():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "test", "rules", DEPLOY / "prometheus/rules_test.yml")


@pytest.fixture(scope="module")
def stack(network):
    """By service, its containers. Grafana is not run."""
    config = services("compose.yaml")
    made = start_pool(network, config) | start_prometheus(network, config)
    return made | {"load": (create(network, config["load"]), command(config["load"]))}


@needs_promtool
def test_metrics_pass_promtool(stack):
    for name in ("router", "expert-0"):
        run("promtool", "check", "metrics", input=fetch(stack[name][0], 7071, "/metrics"))


def test_prometheus_counts_what_was_sent(stack):
    eventually(lambda: len(query(stack, "up == 1")) == 5, timeout=60)
    client = moegate.Client(stack["router"][0].address + ":7070")
    description = client.describe()
    experts = description.layers[0].num_experts
    torch.manual_seed(0)
    ids = torch.multinomial((torch.arange(experts) + 1.0).expand(900, -1) ** -1.2, 2)
    for part in ids.split(30):
        client.forward(
            0, torch.randn(30, description.hidden_size), expert_ids=part, weights=torch.ones(30, 2)
        )
    sent = dict(enumerate(ids.flatten().bincount(minlength=experts).tolist()))

    def counted(metric):
        return {
            int(s["metric"]["expert"]): int(s["value"][1])
            for s in query(stack, f"sum by (expert) ({metric})")
        }

    eventually(lambda: counted("moegate_router_expert_tokens_total") == sent)
    eventually(lambda: counted("moegate_expert_tokens_total") == sent)


def test_every_query_of_the_dashboard_has_data(stack):
    load, arguments = stack["load"]
    load.start(arguments)
    client = moegate.Client(stack["router"][0].address + ":7070")
    x = torch.randn(64, client.describe().hidden_size)

    def has_data(expression):
        client.forward(0, x)  # through the gate, unlike the load
        return panel_values(stack, expression)

    for expression in dashboard_queries(front_end=False):
        eventually(lambda expression=expression: has_data(expression))
    assert load.process.poll() is None, load.log()
    load.signal(signal.SIGKILL)


def test_killing_a_shard_fires_its_alert(stack):
    firing = 'ALERTS{alertname="MoegateExpertUnserved", alertstate="firing", pool="demo"}'
    first, second = stack["expert-1"]
    first.signal(signal.SIGKILL)
    eventually(lambda: query(stack, "moegate_router_single_replica_experts > 0"))
    assert not query(stack, firing)
    second.signal(signal.SIGKILL)
    eventually(lambda: query(stack, firing), timeout=60)

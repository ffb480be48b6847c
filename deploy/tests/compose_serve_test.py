"""The Compose file's `serve` profile on a tiny chat model, with a real Prometheus watching it."""

import re
import signal
import urllib.error

import openai
import pytest

from deploy.tests.compose import (
    dashboard_queries,
    fetch,
    needs_promtool,
    panel_values,
    query,
    services,
    start_pool,
    start_prometheus,
    start_servers,
)
from deploy.tests.containers import run
from tests.cluster import eventually, http_get
from tests.serving import save_chat_model


def test_the_front_end_is_off_by_default_and_confined_like_the_router():
    assert "serve" not in services("compose.yaml", profiles=())
    serve = services("compose.yaml")["serve"]
    assert (serve["read_only"], serve["cap_drop"]) == (True, ["ALL"])
    assert int(serve["stop_grace_period"].removesuffix("s")) > 20


@pytest.fixture(scope="module")
def stack(network):
    """By service, its containers."""
    folder = network.folder / "chat"
    save_chat_model(folder)
    config = services("compose.yaml", MODEL_DIR=str(folder), MODEL_NAME="tiny")
    made = start_pool(network, config) | start_servers(network, config, "serve")
    return made | start_prometheus(network, config)


def chat(stack, **options):
    client = openai.OpenAI(
        base_url=f"http://{stack['serve'][0].address}:8000/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )
    messages = [{"role": "user", "content": "Name three moons of Jupiter."}]
    return client.chat.completions.create(model="tiny", messages=messages, **options)


def test_prometheus_counts_the_tokens_that_were_generated(stack):
    name = "moegate_serve_generated_tokens_total"
    before = float(re.search(rf"^{name} (.*)", fetch(stack["serve"][0], 8000, "/metrics"), re.M)[1])
    assert chat(stack, max_tokens=7).usage.completion_tokens == 7
    eventually(lambda: panel_values(stack, name + '{pool="$pool"}') == [before + 7], timeout=60)
    eventually(lambda: len(query(stack, "up == 1")) == 6)


def test_it_answers_only_to_its_own_names(stack):
    url = f"http://{stack['serve'][0].address}:8000/v1/models"
    for host in ("serve:8000", "localhost:8000", "127.0.0.1:8000"):
        assert b'"tiny"' in http_get(url, {"Host": host})
    with pytest.raises(urllib.error.HTTPError, match="403"):
        http_get(url, {"Host": "other.example:8000"})


@needs_promtool
def test_metrics_pass_promtool(stack):
    run("promtool", "check", "metrics", input=fetch(stack["serve"][0], 8000, "/metrics"))


def test_the_dashboard_shows_every_metric_of_the_front_end_and_no_other(stack):
    text = fetch(stack["serve"][0], 8000, "/metrics")
    exported = {
        name + "_bucket" * (kind == "histogram")
        for name, kind in re.findall(r"^# TYPE (moegate_serve_\w+) (\w+)$", text, re.M)
        if not name.endswith("_created")
    }
    queries = dashboard_queries(front_end=True)
    assert set(re.findall(r"moegate_\w+", " ".join(queries))) == exported

    def has_data(expression):
        chat(stack, max_tokens=3)
        return panel_values(stack, expression)

    for expression in queries:
        eventually(lambda expression=expression: has_data(expression))


def test_a_stream_is_finished_before_it_stops(stack):
    (container,) = stack["serve"]
    stream = chat(stack, max_tokens=200, stream=True)
    next(stream)
    container.signal(signal.SIGTERM)
    assert list(stream)[-1].choices[0].finish_reason == "length"
    assert container.process.wait(30) == 0, container.log()

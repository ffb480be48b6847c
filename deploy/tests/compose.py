"""Runs the Compose file's services, and asks its Prometheus."""

import json
import os
import re
import shutil
import tempfile
import urllib.parse
from pathlib import Path

import pytest

from deploy.tests.containers import TOOLS, health_check, image, run
from tests.cluster import eventually, http_get

DEPLOY = Path("deploy/compose.yaml").resolve().parent
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/moegate.json").read_text())

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def services(*files, profiles=("load", "serve"), **variables):
    flags = [part for file in files for part in ("-f", DEPLOY / file)]
    flags += [f"--profile={profile}" for profile in profiles]
    environment = os.environ | {"HOME": os.environ["TEST_TMPDIR"]} | variables
    config = run("docker-compose", *flags, "config", "--format", "json", env=environment)
    return json.loads(config)["services"]


def stage(service):
    return service.get("build", {}).get("target", "cpu")


def command(service):
    return json.loads(image(stage(service))["ENTRYPOINT"]) + service["command"]


def create(network, service, **mounts):
    for volume in service.get("volumes", []):
        source = network.folder / volume["source"]
        source.mkdir(exist_ok=True)
        mounts[volume["target"]] = source, not volume.get("read_only")
    for target in service.get("tmpfs", []):
        mounts[target] = tempfile.mkdtemp(dir=network.folder), True
    return network.container(service.get("environment", {}), mounts, stage(service))


def start_servers(network, config, *names):
    """Returns the containers by service, once they are healthy."""
    made = {
        name: [
            create(network, config[name]).start(command(config[name]))
            for _ in range(config[name].get("deploy", {}).get("replicas", 1))
        ]
        for name in names
    }
    network.name(made)
    for name, containers in made.items():
        check = health_check(stage(config[name]))
        for each in containers:
            eventually(lambda each=each, check=check: each.passes(check), timeout=120)
    return made


def start_pool(network, config):
    assert create(network, config["model"]).execute(command(config["model"])).returncode == 0
    made = start_servers(network, config, "router", "expert-0", "expert-1")
    assert made["router"][0].passes(["moegate", "status", "--wait", "20"])
    return made


def start_prometheus(network, config):
    program = {"/bin/prometheus": (TOOLS / "bin/prometheus", False)}
    container = create(network, config["prometheus"], **program)
    return {"prometheus": [container.start([*program, *config["prometheus"]["command"]])]}


def fetch(container, port, path):
    try:
        return http_get(f"http://{container.address}:{port}{path}").decode()
    except OSError:
        assert container.process.poll() is None, container.log()
        return None


def query(stack, expression):
    reply = fetch(
        stack["prometheus"][0],
        9090,
        "/api/v1/query?" + urllib.parse.urlencode({"query": expression}),
    )
    return json.loads(reply)["data"]["result"] if reply else []


def dashboard_queries(*, front_end):
    """Those in the front end's row, or else those above it."""
    panels = DASHBOARD["panels"]
    (row,) = [index for index, panel in enumerate(panels) if panel["type"] == "row"]
    chosen = panels[row + 1 :] if front_end else panels[:row]
    return [target["expr"] for panel in chosen for target in panel["targets"]]


def panel_values(stack, expression):
    """The numbers that a panel would show, for the pool that the dashboard would offer."""
    metric, label = re.fullmatch(
        r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]
    ).groups()
    pool = eventually(lambda: query(stack, metric))[0]["metric"][label]
    series = query(stack, expression.replace("$pool", pool).replace("$__rate_interval", "20s"))
    return [float(each["value"][1]) for each in series if each["value"][1] != "NaN"]

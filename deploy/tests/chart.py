"""Runs helm on the chart."""

import json
from pathlib import Path

import yaml

from deploy.tests.containers import run

CHART = Path("deploy/helm/moegate/Chart.yaml").resolve().parent


def helm(*arguments, values):
    return run(
        "helm", *arguments, CHART, "--namespace", "ml", "--values", "-", input=json.dumps(values)
    )


def render(values, release="pool"):
    documents = filter(
        None, yaml.safe_load_all(helm("template", release, "--kube-version", "1.34", values=values))
    )
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def pod_specs(values):
    """By the name of their Deployment or StatefulSet."""
    return {
        name: each["spec"]["template"]["spec"]
        for (kind, name), each in render(values).items()
        if kind in ("Deployment", "StatefulSet")
    }

"""The chart on a real API server. A small kubelet here runs its pods' commands and probes."""

import base64
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import time

import pytest
import yaml

from deploy.tests.chart import helm, pod_specs, render
from deploy.tests.containers import GATEWAY, health_check, run
from tests.cluster import eventually, http_get
from tests.serving import save_chat_model

DOMAIN = "ml.svc.cluster.local"
VALUES = {
    "groups": {
        "cpu": {"shards": 2, "replicas": 1, "settings": {"threads": 1}},
        "spare": {
            "device": "cpu",
            "shards": ["none"],
            "replicas": 1,
            "settings": {"memory": "1GiB"},
        },
    },
    "router": {"settings": {"max-in-flight": 2000000000}},
    "balancer": {"enabled": True, "settings": {"interval": 0.5}},
}
EVERYTHING = {
    "model": {
        "volume": {"persistentVolumeClaim": {"claimName": "models"}},
        "path": "a b",
        "download": {"id": "a/b", "envSecret": "hub"},
    },
    "groups": {
        "cpu": None,
        "h100": {
            "device": "cuda",
            "shards": ["0-2/4", "3/4"],
            "replicas": 2,
            "pod": {"nodeSelector": {"gpu": "h100"}, "securityContext": {"runAsUser": 1000}},
        },
    },
    "tls": {"existingSecret": "ours", "existingTokenSecret": "tokens"},
    "serve": {"enabled": True, "device": "cuda"},
    "serviceMonitor": {"enabled": True},
    "networkPolicy": {"callers": None, "serveCallers": None, "scrapers": []},
}
FRONT_END = {"serve": {"enabled": True}, "model": {"download": {"id": "a/b"}}}


def kubectl(*arguments, **options):
    return run("kubectl", "--namespace", "ml", *arguments, **options)


def get(kinds):
    return json.loads(kubectl("get", kinds, "--output", "json"))["items"]


@pytest.fixture(scope="module", autouse=True)
def _home(tmp_path_factory):
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def api(network, package):
    folder = network.folder
    run(package / "bin/moegate", "certs", "--out", folder / "pki")
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    network.spawn("etcd", "--data-dir", folder / "etcd")
    key = folder / "pki/server.key"
    network.spawn(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        f"--advertise-address={GATEWAY}",
        f"--tls-cert-file={folder}/pki/server.pem",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder}/tokens.csv",
        f"--service-account-key-file={folder}/pki/server.pem",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.96.0.0/24",
    )
    kubectl(
        "config",
        "set-cluster",
        "test",
        "--server=https://127.0.0.1:6443",
        f"--certificate-authority={folder}/pki/ca.pem",
    )
    kubectl("config", "set-credentials", "admin", "--token=secret")
    kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
    kubectl("config", "use-context", "test")
    eventually(
        lambda: (
            subprocess.run(["kubectl", "get", "--raw", "/readyz"], capture_output=True).returncode
            == 0
        ),
        timeout=120,
    )
    kubectl("create", "namespace", "ml")
    kubectl("label", "namespace", "ml", "pod-security.kubernetes.io/warn=restricted")


def call(container, path, *, host=None, tls=None, key=None, body=None):
    """Returns the status and text of a front end's answer. `host` is the name that is asked for."""
    host = host or container.address
    connection = http.client.HTTPConnection(host, 8000)
    connection.sock = socket.create_connection((container.address, 8000), timeout=120)
    try:
        if tls:
            connection.sock = tls.wrap_socket(connection.sock, server_hostname=host)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


class Pod:
    def __init__(self, network, name, template, secrets):
        self.name, self.labels, spec = name, template["metadata"]["labels"], template["spec"]
        volumes = {}
        for volume in spec["volumes"]:
            folder = volumes[volume["name"]] = network.folder / f"{name}-{volume['name']}"
            folder.mkdir(exist_ok=True)
            if "hostPath" in volume:
                volumes[volume["name"]] = volume["hostPath"]["path"]
            if secret := volume.get("secret"):
                data = secrets[secret["secretName"]]
                for item in secret.get("items", [{"key": key, "path": key} for key in data]):
                    (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))

        def create(container):
            mounts = {
                m["mountPath"]: (volumes[m["name"]], not m.get("readOnly"))
                for m in container["volumeMounts"]
            }
            environment = {each["name"]: each["value"] for each in container.get("env", [])}
            return network.container(environment, mounts, container["image"].partition(":")[2])

        for first in spec.get("initContainers", []):
            result = create(first).execute(["moegate", *first["args"]])
            assert result.returncode == 0, result.stderr
        (self.spec,) = spec["containers"]
        self.container = create(self.spec).start(["moegate", *self.spec["args"]])

    def passes(self, probe):
        if "exec" in probe:
            return self.container.passes(probe["exec"]["command"])
        assert self.container.process.poll() is None, self.container.log()
        request = probe.get("httpGet") or probe["tcpSocket"]
        try:
            socket.create_connection((self.container.address, request["port"])).close()
            if "tcpSocket" in probe:
                return True
            # The kubelet does not verify certificates.
            tls = ssl._create_unverified_context() if request["scheme"] == "HTTPS" else None
            return call(self.container, request["path"], tls=tls)[0] == 200
        except ConnectionError:
            return False

    def is_ready(self):
        probes = [
            self.spec[kind]
            for kind in ("startupProbe", "livenessProbe", "readinessProbe")
            if kind in self.spec
        ]
        return all(map(self.passes, probes))


class Kubelet:
    def __init__(self, network):
        self._network, self.pods = network, {}

    def reconcile(self, get=get):
        """Starts and stops pods until they match the objects, by default the API server's."""
        secrets = {each["metadata"]["name"]: each["data"] for each in get("secrets")}
        wanted = {
            f"{each['metadata']['name']}-{index}": each["spec"]["template"]
            for each in get("deployments,statefulsets")
            for index in range(each["spec"]["replicas"])
        }
        for name in wanted.keys() - self.pods.keys():
            self.pods[name] = Pod(self._network, name, wanted[name], secrets)
        leaving = [self.pods.pop(name) for name in self.pods.keys() - wanted.keys()]
        for pod in self.pods.values():
            eventually(pod.is_ready, timeout=120)
        # A leaving pod gets its signal while DNS still names it, which is the harder order.
        for pod in leaving:
            assert pod.container.stop() == 0, pod.container.log()
        for service in get("services"):
            name = f"{service['metadata']['name']}.{DOMAIN}"
            pods = [
                pod
                for pod in self.pods.values()
                if service["spec"]["selector"].items() <= pod.labels.items()
            ]
            self._network.name(
                {name: [pod.container for pod in pods]}
                | {f"{pod.name}.{name}": [pod.container] for pod in pods}
            )


def test_every_option_is_accepted_by_the_api_server_and_the_restricted_policy(api):
    for values in ({}, VALUES, EVERYTHING, FRONT_END, FRONT_END | {"tls": {"enabled": False}}):
        helm("lint", "--strict", "--kube-version", "1.34", values=values)
        # A ServiceMonitor's kind comes with the Prometheus operator.
        objects = [each for (kind, _), each in render(values).items() if kind != "ServiceMonitor"]
        kubectl(
            "apply",
            "--dry-run=server",
            "--validate=strict",
            "--warnings-as-errors",
            "-f",
            "-",
            input=yaml.dump_all(objects),
        )


def test_a_gpu_group_with_existing_secrets():
    objects = render(EVERYTHING)
    assert not any(kind == "Secret" or "-cpu" in name for kind, name in objects)
    pod = objects["Deployment", "pool-moegate-h100-0"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (container["image"], container["resources"]["limits"]) == (
        "moegate:cuda",
        {"nvidia.com/gpu": 1},
    )
    assert {"name": "MOEGATE_MODEL", "value": "/model/a b"} in container["env"]
    assert pod["nodeSelector"] == {"gpu": "h100"}
    assert pod["securityContext"].items() >= {"runAsUser": 1000, "fsGroup": 65532}.items()
    assert container["lifecycle"]["preStop"]["sleep"]["seconds"] == 35
    for role in ("router", "expert"):
        assert all(
            rule["from"]
            for rule in objects["NetworkPolicy", f"pool-moegate-{role}"]["spec"]["ingress"]
        )
    assert objects["ServiceMonitor", "pool-moegate"]["spec"]["endpoints"][0]["port"] == "metrics"


def test_a_namespace_with_a_quota_admits_every_pod(api):
    hard = {"requests.cpu": "100", "requests.memory": "100Gi"}
    run("kubectl", "create", "namespace", "quota")
    in_namespace = ("kubectl", "--namespace", "quota")
    # The controllers that would make the account, and fill in the quota's status, are not running.
    run(*in_namespace, "create", "serviceaccount", "default")
    run(*in_namespace, "create", "quota", "all", "--hard=requests.cpu=100,requests.memory=100Gi")
    status = json.dumps({"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})
    run(
        *in_namespace, "patch", "quota", "all", "--subresource=status", "--type=merge", "-p", status
    )

    def is_admitted(spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}
        result = subprocess.run(
            [*in_namespace, "create", "--dry-run=server", "-f", "-"],
            input=json.dumps(pod),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0 or "must specify requests.cpu" in result.stderr, result.stderr
        return result.returncode == 0

    bare = pod_specs({})["pool-moegate-router"]
    bare["initContainers"][0]["resources"] = {}
    eventually(lambda: not is_admitted(bare))
    for values in (VALUES, EVERYTHING):
        for name, spec in pod_specs(values).items():
            assert is_admitted(spec), name


def test_the_init_container_has_its_pods_resources_without_devices():
    amounts = {"cpu": 16, "memory": "24Gi"}
    own = {"requests": amounts, "limits": amounts | {"nvidia.com/gpu": 2}}
    groups = {"cpu": {"device": "cuda", "resources": own}}
    chosen = {"limits": {"memory": "4Gi"}}
    for model, wanted in (
        ({}, {"requests": amounts, "limits": amounts}),
        ({"resources": chosen}, chosen),
    ):
        pod = pod_specs({"groups": groups, "model": model})["pool-moegate-cpu-0"]
        assert pod["initContainers"][0]["resources"] == wanted
        assert pod["containers"][0]["resources"] == own


DIGEST = "@sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("image", "download", "init_policy", "main_policy"),
    [
        ({}, {}, "IfNotPresent", "IfNotPresent"),
        ({"repository": "registry.example/moegate"}, {}, "Always", "Always"),
        ({"repository": "a/b", "cpuTag": "cpu" + DIGEST}, {"id": "a/b"}, "Always", "IfNotPresent"),
        ({"pullPolicy": "Never"}, {"id": "a/b", "image": "a" + DIGEST}, "IfNotPresent", "Never"),
        ({"repository": "a/b"}, {"id": "a/b", "pullPolicy": "Never"}, "Never", "Always"),
    ],
)
def test_a_tag_that_can_change_is_pulled_at_every_start(image, download, init_policy, main_policy):
    for pod in pod_specs({"image": image, "model": {"download": download}}).values():
        assert pod["initContainers"][0]["imagePullPolicy"] == init_policy
        assert pod["containers"][0]["imagePullPolicy"] == main_policy


def test_a_generated_certificate_takes_names_and_addresses():
    secret = render({"tls": {"extraNames": ["moe.example", "10.0.0.5"]}})[
        "Secret", "pool-moegate-tls"
    ]
    text = run(
        "openssl",
        "x509",
        "-noout",
        "-text",
        input=base64.b64decode(secret["data"]["tls.crt"]).decode(),
    )
    assert "DNS:moe.example" in text
    assert "IP Address:10.0.0.5" in text


def test_each_shard_may_lose_one_pod_at_a_time():
    objects = render(VALUES | FRONT_END)
    for (kind, name), each in objects.items():
        if kind in ("Deployment", "StatefulSet") and "balancer" not in name:
            budget = objects["PodDisruptionBudget", name]["spec"]
            assert (budget["maxUnavailable"], budget["selector"]) == (1, each["spec"]["selector"])


def test_a_misspelt_value_is_refused():
    with pytest.raises(AssertionError, match="replica"):
        render({"groups": {"cpu": {"replica": 3}}})


def test_a_group_scales_up_and_down_under_load(api, network):
    def deploy(replicas):
        VALUES["groups"]["cpu"]["replicas"] = replicas
        helm("upgrade", "--install", "pool", values=VALUES)
        kubelet.reconcile()

    kubelet = Kubelet(network)
    deploy(1)
    mounts = {
        f"/{name}": (network.folder / f"pool-moegate-router-0-{name}", False)
        for name in ("tls", "tokens")
    }
    caller = network.container({"MOEGATE_TLS_CA": "/tls/ca.crt"}, mounts)
    stranger = ["--router", f"pool-moegate.{DOMAIN}:7070"]
    router = [*stranger, "--token-file", "/tokens/token"]
    for index in range(2):
        each = f"--router=pool-moegate-router-{index}.pool-moegate-routers.{DOMAIN}:7070"
        assert caller.execute(["moegate", "status", "--wait=30", each, *router[2:]]).returncode == 0
    assert "UNAUTHENTICATED" in caller.execute(["moegate", "status", *stranger]).stderr

    def ready():
        result = caller.execute(["moegate", "status", "--json", *router])
        assert result.stdout, result.stderr
        services = json.loads(result.stdout)["services"]
        return [each for each in services if each["state"] == "SERVICE_STATE_READY"]

    def computed(name):
        url = f"http://{kubelet.pods[name].container.address}:7071/metrics"
        lines = http_get(url).decode().splitlines()
        return sum(
            float(line.split()[1])
            for line in lines
            if line.startswith("moegate_expert_tokens_total")
        )

    seconds, start = 20, time.monotonic()
    caller.start(
        [
            "moegate",
            "bench",
            "--json",
            "--verify",
            "--tokens=16",
            "--concurrency=4",
            "--rate=200",
            f"--seconds={seconds}",
            *router,
        ]
    )
    eventually(lambda: "Timing" in caller.log())
    deploy(3)
    eventually(lambda: len(ready()) == 7 and computed("pool-moegate-cpu-1-2") > 0)
    deploy(1)
    eventually(lambda: len(ready()) == 3)
    scaled_in = time.monotonic() - start
    assert caller.process.wait(60) == 0, caller.log()
    assert json.loads(caller.log().splitlines()[-1])[0]["failures"] == {}
    if scaled_in > seconds:
        pytest.skip("the machine was too slow for the load to outlast the scaling")

    # The balancer restores a lost shard on the spare.
    kubectl("scale", "deployment", "pool-moegate-cpu-1", "--replicas=0")
    kubelet.reconcile()
    eventually(lambda: len(ready()) == 2)
    assert caller.execute(["moegate", "status", "--wait", "30", *router]).returncode == 0
    for pod in kubelet.pods.values():
        assert pod.container.stop() == 0
        assert all(
            json.loads(line)["level"] != "error" for line in pod.container.log().splitlines()
        )


def test_the_front_end_is_off_by_default_and_needs_a_language_model():
    assert not any(name.endswith("-serve") for _, name in render({}))
    with pytest.raises(AssertionError, match=r"needs model\.volume or model\.download\.id"):
        render({"serve": {"enabled": True}})


def test_the_front_ends_pod_on_a_gpu():
    pod = pod_specs(EVERYTHING)["pool-moegate-serve"]
    (container,) = pod["containers"]
    assert container["image"] == "moegate:serve"
    assert {"/model/a b", "--device=cuda", "--name=a/b"} <= set(container["args"])
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert container["securityContext"]["readOnlyRootFilesystem"]
    (tokens,) = [each["secret"] for each in pod["volumes"] if each["name"] == "tokens"]
    assert {item["key"] for item in tokens["items"]} == {"api-key", "token"}
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause + 20


def test_only_the_front_ends_callers_and_scrapers_reach_it():
    def policy(callers, scrapers):
        peers = {"serveCallers": callers, "scrapers": scrapers}
        objects = render(FRONT_END | {"networkPolicy": peers})
        spec = objects["NetworkPolicy", "pool-moegate-serve"]["spec"]
        selector = objects["Deployment", "pool-moegate-serve"]["spec"]["selector"]
        assert (spec["podSelector"], spec["policyTypes"]) == (selector, ["Ingress"])
        return spec.get("ingress")

    caller, scraper = ({"podSelector": {"matchLabels": {"app": app}}} for app in ("a", "b"))
    assert policy([caller], [scraper]) == [{"ports": [{"port": 8000}], "from": [caller, scraper]}]
    assert policy([], []) is None


class FrontEnd:
    """A rendered release that is running on a tiny chat model."""

    def __init__(self, network, release, **values):
        save_chat_model(network.folder / release / "tiny")
        origins = ["https://a.example", "https://b.example"]
        values |= {
            "model": {
                "volume": {"hostPath": {"path": str(network.folder / release)}},
                "path": "tiny",
            },
            "router": {"replicas": 1},
            "groups": {"cpu": {"shards": 1, "replicas": 1}},
            "serve": {"enabled": True, "settings": {"cache-gib": 0.01, "allow-origin": origins}},
            "serviceMonitor": {"enabled": True},
        }
        self.release, self.name = release, f"{release}-moegate-serve"
        self.objects, kubelet = render(values, release), Kubelet(network)
        # This kubelet waits for each init container, so the pool must come first.
        pool = [each for (_, name), each in self.objects.items() if name != self.name]
        for objects in (pool, self.objects.values()):
            kubelet.reconcile(
                lambda kinds, all_=objects: [
                    each for each in all_ if each["kind"].lower() + "s" in kinds.split(",")
                ]
            )
        self.pod = kubelet.pods[f"{self.name}-0"]
        spec = self.objects["Deployment", self.name]["spec"]["template"]["spec"]
        assert [each["args"][0] for each in spec["initContainers"]] == ["status"]
        assert {f"--allow-origin={each}" for each in origins} <= set(self.pod.spec["args"])
        self.expert = kubelet.pods[f"{release}-moegate-cpu-0-0"].container
        self.hosts = [self.name + end for end in ("", ".ml", ".ml.svc", f".{DOMAIN}")]

    def secret(self, name, key):
        return base64.b64decode(self.objects["Secret", name]["data"][key]).decode()

    def chat(self, **options):
        """Returns the status."""
        messages = [{"role": "user", "content": "Hello"}]
        body = {"model": self.release, "messages": messages, "max_tokens": 3}
        return call(self.pod.container, "/v1/chat/completions", body=body, **options)[0]

    def scrape(self):
        """Does what the ServiceMonitor asks of Prometheus."""
        monitor = self.objects["ServiceMonitor", f"{self.release}-moegate"]["spec"]
        service = self.objects["Service", self.name]
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        (port,) = service["spec"]["ports"]
        (endpoint,) = [each for each in monitor["endpoints"] if each["port"] == port["name"]]
        assert endpoint["relabelings"] == monitor["endpoints"][0]["relabelings"]
        options = {}
        if endpoint.get("scheme") == "https":
            authority = self.secret(**endpoint["tlsConfig"]["ca"]["secret"])
            options["tls"] = ssl.create_default_context(cadata=authority)
            options["host"] = endpoint["tlsConfig"]["serverName"]
        if "authorization" in endpoint:
            options["key"] = self.secret(**endpoint["authorization"]["credentials"])
        return call(self.pod.container, "/metrics", **options)[1]


def test_the_front_end_takes_only_its_own_key_and_outlives_a_lost_expert(network):
    front = FrontEnd(network, "closed")
    container = front.pod.container
    tls = ssl.create_default_context(cadata=front.secret("closed-moegate-tls", "ca.crt"))
    key, token = (front.secret("closed-moegate-tokens", name) for name in ("api-key", "token"))
    for host in (*front.hosts, "localhost"):
        assert front.chat(host=host, tls=tls, key=key) == 200
    for wrong in (None, token):
        assert front.chat(host=front.name, tls=tls, key=wrong) == 401
    assert call(container, "/metrics", host=front.name, tls=tls)[0] == 401
    assert "moegate_serve_time_to_first_token_seconds_count 5.0" in front.scrape()
    status = ["moegate", "status", f"--router=closed-moegate.{DOMAIN}:7070"]
    assert "UNAUTHENTICATED" in container.execute([*status, "--token-file=/tokens/api-key"]).stderr
    assert container.passes(health_check("serve"))

    front.expert.signal(signal.SIGKILL)
    eventually(lambda: not front.pod.passes(front.pod.spec["readinessProbe"]))
    assert not container.passes(health_check("serve"))
    assert front.pod.passes(front.pod.spec["livenessProbe"])
    assert container.stop() == 0, container.log()


def test_without_tls_the_front_end_answers_only_to_its_own_names(network):
    front = FrontEnd(network, "open", tls={"enabled": False})
    assert [front.chat(host=host) for host in front.hosts] == [200] * 4
    assert front.chat(host="other.example") == 403
    assert "moegate_serve_time_to_first_token_seconds_count 4.0" in front.scrape()

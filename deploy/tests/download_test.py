"""The chart's download step, as helm renders it, with the real huggingface_hub and a mock hub."""

import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save

from deploy.tests.chart import pod_specs
from deploy.tests.containers import TOOLS
from tests.cluster import eventually
from tests.mock_hub import MockHub

FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
COMMIT, NEWER_COMMIT = "1" * 40, "2" * 40


def checkpoint(value):
    return {
        "config.json": b"{}",
        "chat_template.jinja": b"{{ messages }}",
        "merges.txt": b"a b",
        "tokenizer.model": b"pieces",
        "model.safetensors.index.json": json.dumps(
            {"weight_map": {"a": FIRST, "b": SECOND}}
        ).encode(),
        FIRST: save({"a": np.full(5000, value)}),
        SECOND: save({"b": np.full(5000, value)}, {"format": "pt"}),
    }


FILES = checkpoint(1.0)
UNWANTED = dict.fromkeys(["model.bin", "consolidated.safetensors", "original/config.json"], b"x")


@pytest.fixture
def hub():
    server = MockHub(COMMIT, FILES | UNWANTED)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def container():
    pod = pod_specs({"model": {"download": {"id": "a/b"}}})["pool-moegate-router"]
    return pod["initContainers"][0]


class Volume:
    """A folder that pods share."""

    def __init__(self, container, hub, scratch):
        self.folder, self._command = scratch / "the model", container["command"]
        self._environment = {each["name"]: each["value"] for each in container["env"]} | {
            "FOLDER": str(self.folder),
            "HOME": str(scratch),
            "TMPDIR": str(scratch),
            "PATH": f"{TOOLS}/bin",
            "HF_ENDPOINT": hub.url,
            "PIP_NO_INDEX": "1",
        }
        self.pods = []

    def start_pod(self, command=None, **variables):
        pod = subprocess.Popen(
            command or self._command,
            env=self._environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.pods.append(pod)
        return pod

    def run_pod(self, succeeds=True, **options):
        """Returns its output."""
        pod = self.start_pod(**options)
        output = pod.communicate(timeout=120)[0]
        assert (pod.returncode == 0) == succeeds, output
        return output

    def mark_without_checking(self, *names):
        """Leaves the folder as a plain `hf download` of these files, and then a mark, would."""
        self.run_pod(command=["hf", "download", "a/b", *names, "--local-dir", self.folder])
        (self.folder / ".fetched").write_text("a/b@main\n")

    def is_marked(self):
        return (self.folder / ".fetched").exists()

    def check_whole(self):
        assert (self.folder / ".fetched").read_text() == "a/b@main\n"
        assert {file.name: file.read_bytes() for file in self.folder.glob("[!.]*")} == FILES


@pytest.fixture
def volume(container, hub, tmp_path):
    made = Volume(container, hub, tmp_path)
    yield made
    for pod in made.pods:
        pod.kill()
        pod.wait()


def move_main(hub):
    hub.commits[NEWER_COMMIT], hub.main = checkpoint(2.0), NEWER_COMMIT


def test_a_fetched_folder_needs_no_hub_and_takes_no_other_model(volume, hub):
    volume.run_pod()
    hub.requests.clear()
    volume.run_pod()
    assert "holds a/b@main" in volume.run_pod(succeeds=False, REVISION="other")
    assert not hub.requests
    volume.check_whole()


@pytest.mark.parametrize(
    "served",
    [None, FILES[SECOND][:-100], checkpoint(3.0)[SECOND]],
    ids=["missing", "truncated", "corrupt"],
)
def test_a_bad_shard_fails_the_pod_and_a_restart_fetches_the_same_commit(volume, hub, served):
    hub.faults[SECOND] = served
    assert SECOND in volume.run_pod(succeeds=False)
    assert not volume.is_marked()
    hub.faults.clear()
    move_main(hub)
    volume.run_pod()
    volume.check_whole()


def test_a_partial_folder_is_not_marked_while_the_hub_is_unreachable(volume, hub):
    volume.folder.mkdir()
    (volume.folder / "config.json").write_bytes(FILES["config.json"])
    hub.stop()
    assert "Connection refused" in volume.run_pod(succeeds=False)
    assert not volume.is_marked()


def test_pods_that_share_a_volume_fetch_each_file_once(volume, hub):
    hub.flowing.clear()
    first = volume.start_pod()
    eventually(lambda: SECOND in hub.downloads())
    second = volume.start_pod()
    assert "Taking the lock" in second.stdout.readline()
    hub.flowing.set()
    assert (first.wait(120), second.wait(120)) == (0, 0)
    assert "Verifying" not in second.stdout.read()
    assert sorted(hub.downloads()) == sorted(FILES)
    volume.check_whole()


def test_a_waiting_pod_takes_over_from_one_that_is_killed(volume, hub):
    hub.flowing.clear()
    first = volume.start_pod()
    eventually(lambda: SECOND in hub.downloads())
    second = volume.start_pod()
    assert "Taking the lock" in second.stdout.readline()
    first.kill()
    first.wait()
    assert list(volume.folder.rglob("*.incomplete"))
    hub.flowing.set()
    assert second.wait(120) == 0
    volume.check_whole()
    assert not list(volume.folder.rglob("*.incomplete"))


def test_a_shard_that_was_cut_short_later_is_fetched_again(volume, hub):
    volume.run_pod()
    (volume.folder / FIRST).write_bytes(FILES[FIRST][:-1])
    hub.requests.clear()
    volume.run_pod()
    assert hub.downloads() == [FIRST]
    volume.check_whole()


@pytest.mark.parametrize("kept_bytes", [None, 0, 20, -1])
def test_a_wrongly_marked_folder_is_repaired_at_its_own_commit(volume, hub, kept_bytes):
    volume.mark_without_checking(*FILES)
    (volume.folder / SECOND).unlink()
    if kept_bytes is not None:
        (volume.folder / SECOND).write_bytes(FILES[SECOND][:kept_bytes])
    move_main(hub)
    hub.requests.clear()
    volume.run_pod()
    assert hub.downloads() == [SECOND]
    volume.check_whole()


def test_a_whole_folder_with_only_a_mark_needs_no_hub(volume, hub):
    volume.mark_without_checking(*FILES)
    hub.stop()
    volume.run_pod()
    volume.check_whole()


def test_another_models_weights_in_the_folder_are_refused(volume):
    volume.folder.mkdir()
    (volume.folder / "model.safetensors").write_bytes(FILES[FIRST])
    assert "holds model.safetensors" in volume.run_pod(succeeds=False)
    assert not volume.is_marked()


def test_a_model_without_safetensors_is_refused(volume, hub):
    hub.commits[COMMIT] = {"config.json": b"{}"} | UNWANTED
    assert "no .safetensors files" in volume.run_pod(succeeds=False)
    assert not volume.is_marked()

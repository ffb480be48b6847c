"""`moegate serve MODEL` with no router: it downloads the model, and runs or finds the experts."""

import concurrent.futures
import signal
import subprocess
import sys

import pytest
import torch

from moegate.server import download
from tests.cluster import BINARY, eventually
from tests.mock_hub import MockHub
from tests.serving import save_chat_model, start_endpoint


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    local, tokenizer = save_chat_model(folder)
    (folder / "model.safetensors").unlink()
    local.save_pretrained(folder, max_shard_size="400KB")
    return folder, local, tokenizer


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    files = {file.name: file.read_bytes() for file in tiny[0].iterdir()}
    unwanted = ("pytorch_model.bin", "consolidated.safetensors", "original/config.json")
    hub = MockHub("a" * 40, files | dict.fromkeys(unwanted, b"unwanted"))
    hub.wanted = sorted(files)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield hub
    hub.stop()


def check_answers(endpoint, local, tokenizer):
    def check(length):
        prompt = list(range(5, 5 + length))
        reply = endpoint.openai.completions.create(model="tiny", prompt=prompt, max_tokens=12)
        expected = local.generate(torch.tensor([prompt]), max_new_tokens=12)[0, length:]
        assert reply.choices[0].text == tokenizer.decode(expected)

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(check, (1, 9, 40, 200)))


def test_one_command_downloads_and_serves_and_next_time_needs_no_network(cluster, tiny, hub):
    endpoint = start_endpoint(cluster, "a/b", None, "--devices=cpu")
    assert sorted(hub.downloads()) == hub.wanted
    assert "Downloading" in endpoint.log()
    assert "slower" not in endpoint.log()
    check_answers(endpoint, *tiny[1:])
    assert endpoint.metric("moegate_serve_generated_tokens_total") == 4 * 12
    assert endpoint.metric("moegate_router_expert_tokens_total", layer="0") > 3 * 250
    assert endpoint.metric("moegate_build_info") == 1
    endpoint.process.terminate()
    assert endpoint.process.wait(30) == 0
    assert "leaked" not in endpoint.log()

    hub.requests.clear()
    check_answers(start_endpoint(cluster, "a/b", None, "--devices=cpu"), *tiny[1:])
    assert hub.requests == []


def fetch(memory=None, model="a/b"):
    """Runs in a new process, since huggingface_hub reads its variables on import."""
    code = f"from moegate.server import download; download.find_or_download({model!r}, {memory})"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_model_that_cannot_be_served_is_not_downloaded(hub):
    assert "of weights, but only 0.1 MiB of memory" in fetch(memory=100_000)
    size = sum(len(data) for name, data in hub.commits[hub.main].items() if "model-" in name)
    assert "with --quantize int4" in fetch(memory=size // 5)
    assert "cannot be downloaded" in fetch(model="a/missing")
    hub.commits["b" * 40] = hub.commits[hub.main] | {"config.json": b'{"model_type": "gpt2"}'}
    hub.main = "b" * 40
    assert "has model_type 'gpt2'" in fetch()
    assert not [name for name in hub.downloads() if name.endswith(".safetensors")]
    with pytest.raises(FileNotFoundError, match="neither a folder"):
        download.find_or_download("./no/such/folder", None)


def test_a_download_that_was_cut_short_is_finished(hub, tmp_path):
    last = max(name for name in hub.wanted if name.endswith(".safetensors"))
    hub.faults[last] = None
    assert "cannot be downloaded" in fetch()
    hub.faults.clear()
    assert "Error" not in fetch()
    assert last in hub.downloads()
    (template,) = tmp_path.glob("cache/*/snapshots/*/chat_template.jinja")
    template.unlink()
    fetch()
    assert template.exists()


def test_ctrl_c_stops_a_download(hub):
    hub.flowing.clear()
    command = [sys.executable, "-m", "moegate", "serve", "a/b", "--listen=127.0.0.1:0"]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: any(".safetensors" in name[-12:] for name in hub.downloads()), 100)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()


def test_it_uses_the_given_services_and_outlives_one_replica(cluster, tiny):
    experts = [cluster.expert(tiny[0]) for _ in range(2)]
    endpoint = start_endpoint(
        cluster, tiny[0], None, "--experts", ",".join(e.address for e in experts)
    )
    check_answers(endpoint, *tiny[1:])
    experts[0].kill()
    check_answers(endpoint, *tiny[1:])
    assert "local:0" not in endpoint.scrape()


def test_the_program_hands_serve_to_python():
    result = subprocess.run(
        [BINARY, "serve", "x", "--router=a:1", "--experts=b:1"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "--experts: not allowed with argument --router" in result.stderr

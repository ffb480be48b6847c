"""--quantize, on every command that takes it."""

import json
import re
import subprocess
import sys

import pytest
import torch

import moegate
from tests import cluster as commands
from tests.cluster import eventually
from tests.reference import OwnModel, tokens
from tests.serving import save_chat_model, serve_command, start_endpoint

# The least and the most relative error of a row. Each of the three products adds that of its
# weights, which is about 7.5% at 4 bits, 4% at 5 and 0.5% at 8, and 0.5% for its inputs.
ERRORS = {"int8": (0.005, 0.025), "int4": (0.06, 0.2)}
BITS = {"int8": 8.6, "int4": 5}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    settings = {"hidden": 256, "width": 160, "gated": True, "activation": "silu", "biased": False}
    return OwnModel(tmp_path_factory.mktemp("wide"), dtype=torch.bfloat16, **settings)


@pytest.mark.parametrize("mode", ERRORS)
def test_experts_shrink_gates_stay_and_every_way_gives_the_same_bits(cluster, wide, mode):
    x = tokens(70, 256)
    with moegate.up(wide.folder, devices="cpu") as plain:
        exact = plain.forward(0, x)
    with moegate.up(wide.folder, devices="cpu", quantize=mode) as client:
        reply, description = client.forward(0, x), client.describe()
        assert torch.equal(client.forward(0, x[5:6]).output, reply.output[5:6])
    assert torch.equal(reply.expert_ids, exact.expert_ids)
    assert torch.equal(reply.weights, exact.weights)
    errors = (reply.output - exact.output).norm(dim=-1) / exact.output.norm(dim=-1)
    assert ERRORS[mode][0] < errors.min() < errors.max() < ERRORS[mode][1]
    assert 8 * description.services[0].resident_bytes / (8 * 3 * 256 * 160) < BITS[mode]

    router = cluster.router(wide, [cluster.expert(wide, "--quantize", mode)], "--quantize", mode)
    for server in (router, cluster.start("up", wide, "--devices=cpu", "--quantize", mode)):
        client = moegate.Client(server.address, checkpoint_id=description.checkpoint_id)
        assert torch.equal(client.forward(0, x).output, reply.output)
    assert f"quantised to {mode}" in commands.moegate("status", "--router", router.address).stdout
    assert description.checkpoint_id in commands.moegate("inspect", wide, "--quantize", mode).stdout


def test_int4_spends_its_spare_bits_on_the_first_and_last_layers(tmp_path):
    model = OwnModel(tmp_path, layers=8, hidden=256, width=256, gated=True, biased=False)
    x = tokens(20, 256)

    def outputs(**mode):
        with moegate.up(model.folder, devices="cpu", **mode) as client:
            answers = torch.stack([client.forward(layer, x).output for layer in range(8)])
            return answers.flatten(1), client.describe().services[0].resident_bytes

    (exact, _), (rounded, size) = outputs(), outputs(quantize="int4")
    errors = (rounded - exact).norm(dim=1) / exact.norm(dim=1)
    assert errors[[0, 1, 7]].max() < 0.8 * errors[2:7].min()
    assert 8 * size / (8 * 8 * 3 * 256 * 256) <= BITS["int4"]


def test_a_service_in_another_mode_is_refused(cluster, wide):
    experts = [cluster.expert(wide), cluster.expert(wide, "--quantize=int8")]
    client = moegate.Client(cluster.router(wide, experts, "--quantize=int4").address)
    eventually(lambda: all("--quantize" in each.problem for each in client.describe().services))
    with pytest.raises(moegate.UnavailableError):
        client.forward(0, tokens(1, 256))


def test_inspect_shows_each_modes_memory_and_a_wrong_mode_is_named(wide):
    printed = commands.moegate("inspect", wide).stdout
    assert re.search(r"WEIGHTS +--quantize int8 +--quantize int4\n", printed)
    assert re.search(r"between the services +1.875 MiB +1014 KiB +574 KiB\n", printed)
    assert "use int8 or int4" in commands.moegate("inspect", wide, "--quantize=q4").stderr


def test_a_model_that_does_not_fit_gets_a_suggestion_and_is_not_quantised_unasked(tmp_path):
    # The file is sparse, and has half as much again as there is memory.
    with open("/proc/meminfo") as info:
        available = 1024 * int(re.search(r"MemAvailable: +(\d+)", info.read())[1])
    hidden, experts = 2048, 8
    width = int(1.5 * available / (2 * 4 * hidden * experts))
    OwnModel(tmp_path, biased=False)
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"hidden_size": hidden, "intermediate_size": width}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shapes = {"gate": (experts, hidden)}
    for expert in range(experts):
        shapes |= {f"experts.{expert}.w1": (width, hidden), f"experts.{expert}.w2": (hidden, width)}
    header, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 4 * shape[0] * shape[1]]
        header[f"layers.0.{name}.weight"] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    with pytest.raises(moegate.MoegateError, match="would fit with --quantize int"):
        moegate.up(tmp_path, devices="cpu")
    (tmp_path / "model.safetensors").unlink()


def test_serve_quantises_the_rest_of_the_model_too(cluster, tmp_path):
    local, _ = save_chat_model(tmp_path)
    prompt = list(range(5, 45))
    with torch.no_grad():
        logprobs = local(torch.tensor([prompt])).logits[0, :-1].log_softmax(-1)
    expected = logprobs.gather(1, torch.tensor(prompt[1:])[:, None])[:, 0]

    def score(endpoint):
        assert "quantised to int8" in endpoint.log()
        request = {"prompt": prompt, "max_tokens": 0, "echo": True, "logprobs": 0}
        reply = endpoint.openai.completions.create(model="tiny", **request)
        return torch.tensor(reply.choices[0].logprobs.token_logprobs[1:])

    router = cluster.start("up", tmp_path, "--devices=cpu", "--quantize=int8")
    experts_only = score(start_endpoint(cluster, tmp_path, router))
    whole = score(start_endpoint(cluster, tmp_path, None, "--quantize=int8", "--devices=cpu"))
    assert 0 < (experts_only - expected).abs().median() < (whole - expected).abs().median() < 0.1

    command = serve_command(tmp_path, router, "--listen=127.0.0.1:0", "--quantize=int4")
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=100)
    assert "this one has int8" in result.stderr

"""`moegate.up`: a pool in the caller's process."""

import concurrent.futures
import copy
import gc
import os
import pickle
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import peft
import pytest
import torch

import moegate
from moegate.native import linear
from tests import cluster as commands
from tests.cluster import eventually, http_get
from tests.families import IDS, assert_same_logits, create
from tests.reference import TOLERANCE, OwnModel, assert_rows_close, assert_top_k, tokens


def check(model, client, x, layer="0"):
    reply = client.forward(layer, x)
    ids, p = reply.expert_ids.long(), model.probabilities(x, layer)
    assert_top_k(ids, p)
    assert_rows_close(reply.output, model.mixture(x, ids, model.weights(p, ids), layer))


def up(model, **flags):
    return moegate.up(str(model), **{"devices": "cpu"} | flags)


def run(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("flags", [{}, {"services": 3, "replicas": 2}, {"threads": 1}])
def test_answers_match_the_reference_from_any_number_of_threads(model, flags):
    with up(model, **flags) as client, concurrent.futures.ThreadPoolExecutor(6) as threads:
        batches = [
            tokens(count, 32, dtype=dtype, seed=count)
            for count in (1, 2, 70, 3000)
            for dtype in TOLERANCE
        ]
        list(threads.map(lambda x: check(model, client, x, "1"), batches * 3))
        assert len(client.describe().services) == flags.get("services", 1) * flags.get(
            "replicas", 1
        )


def test_it_gives_the_bits_of_a_separate_router_for_any_kind_of_array(model, cluster):
    remote = moegate.Client(cluster.serve(model).address)
    x = tokens(2, 9, 64)[..., ::2]
    odd = np.frombuffer(b"\0" + x.numpy().tobytes(), "float32", offset=1).reshape(x.shape)
    options = {"mask": torch.arange(18).view(2, 9) % 4, "capacity_factor": 0.5}
    with up(model) as client:
        for array in (x, x.numpy(), odd):
            ours, theirs = (each.forward(0, array, **options) for each in (client, remote))
            assert type(ours.output) is type(array)
            assert np.array_equal(ours.output, theirs.output)
            assert ours.dropped == theirs.dropped > 0
        assert client.forward(0, x[:0]).output.shape == (0, 9, 32)
        output = client.forward(0, x).output
    output += 1  # It outlives the pool, and is the caller's own.
    assert torch.equal(output, remote.forward(0, x).output + 1)


def test_flags_and_errors_are_those_of_the_command(model, tmp_path):
    with up(model, top_k=3, renormalize=True, max_request_size="1KiB") as client:
        reply = client.forward(0, tokens(4, 32))
        assert reply.expert_ids.shape == (4, 3)
        assert reply.options["renormalize"] is True
        with pytest.raises(moegate.InvalidRequestError, match="unknown layer"):
            client.forward(7, tokens(1, 32))
        with pytest.raises(moegate.MoegateError, match="limit"):
            client.forward(0, tokens(9, 32))
    for flags, words in [
        ({"top_k": 99}, "top_k"),
        ({"servics": 2}, "--servics"),
        ({"devices": "tpu"}, "unknown device"),
        ({"devices": "none"}, "needs --experts"),
        ({"listen": "0.0.0.0:0"}, "--listen"),
        ({"tls_cert": ""}, "tls_cert"),
    ]:
        with pytest.raises((moegate.MoegateError, ValueError), match=words):
            up(model, **flags)
    with pytest.raises(moegate.MoegateError, match="has neither"):
        up(tmp_path)


def test_it_listens_only_when_asked_and_frees_all_that_it_took(model):
    def held():
        return len(os.listdir("/proc/self/task"))

    code = "import moegate, os, sys\n"
    code += "with moegate.up(sys.argv[1]): os.system(f'ls -l /proc/{os.getpid()}/fd')"
    assert "socket" not in run(code, model)
    before = held()
    with up(model) as client:
        assert held() > before
    with pytest.raises(moegate.UnavailableError, match="stopped"):
        client.forward(0, tokens(1, 32))
    del client
    eventually(lambda: held() <= before)

    with up(model, listen="127.0.0.1:0", metrics="127.0.0.1:0", services=2) as client:
        check(model, client, tokens(5, 32))
        check(model, moegate.Client(client.address), tokens(6, 32))
        assert commands.moegate("status", "--router", client.address).returncode == 0
        for text in (client.scrape(), http_get(client.metrics_url).decode()):
            counts = re.findall(r'^moegate_expert_tokens_total{.*"local:[01]".*} (\d+)', text, re.M)
            assert sum(map(int, counts)) == 2 * 11
            assert text.count("# TYPE moegate_expert_tokens_total") == 1


def test_remote_services_are_used_and_survive_the_loss_of_a_replica(model, cluster):
    experts = [cluster.expert(model) for _ in range(2)]
    with up(model, devices="none", experts=[each.address for each in experts]) as client:
        check(model, client, tokens(9, 32))
        experts[0].kill()
        check(model, client, tokens(9, 32))
    with up(model, experts=experts[1].address) as client:
        assert [each.address for each in client.describe().services] == [
            "local:0",
            experts[1].address,
        ]
        experts[1].freeze()
        for seed in range(5):
            check(model, client, tokens(200, 32, seed=seed))


def test_a_waiting_call_ends_on_a_timeout_a_signal_or_the_pools_end(model, cluster):
    expert, x = cluster.expert(model), tokens(1, 32)
    client = up(model, devices="none", experts=expert.address)
    expert.freeze()
    with pytest.raises(moegate.DeadlineExceededError, match=r"0\.05 s"):
        client.forward(0, x, timeout=0.05)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        client.forward(0, x)
    expert.thaw()
    check(model, client, x)
    expert.freeze()
    threading.Timer(0.05, client.close).start()
    with pytest.raises(moegate.UnavailableError):
        client.forward(0, x)


def test_loading_reports_progress_and_can_be_interrupted(tmp_path):
    model, seen = OwnModel(tmp_path, layers=3), []
    up(model, progress=lambda *amounts: seen.append(amounts)).close()
    assert seen[-1] == (3 * 8 * 2 * 32 * 48 * 4,) * 2
    with pytest.raises(ZeroDivisionError):
        up(model, progress=lambda *_: 1 / 0)


SHARING_A_PROCESS = """
import importlib, os, signal, sys, threading
order, folder, remote = sys.argv[1].split(), sys.argv[2], sys.argv[3]
import numpy
x = numpy.ones((300, 32), "float32")
for step in order:
    if step == "up":
        import moegate
        def state():
            status = open("/proc/self/status").read().splitlines()
            return [line for line in status if line.startswith("SigBlk")], os.popen("env").read()
        before = state()
        client = moegate.up(folder, devices="cpu", experts=remote)
        assert state() == before
    else:
        importlib.import_module(step)
import torch
expected = moegate.Client(sys.argv[4]).forward(0, x).output
assert numpy.array_equal(client.forward(0, x).output, expected)
if os.fork() == 0:
    try:
        client.forward(0, x)
    except RuntimeError as error:
        print("child:", "fork" in str(error), flush=True)
    client.close()
    del client
    os._exit(0)
os.wait()

def keep_calling():
    try:
        while True:
            client.forward(0, torch.ones(50, 32))
    except moegate.UnavailableError:
        pass

threading.Thread(target=keep_calling, daemon=True).start()
print("parent:", client.forward(0, x).output.shape)
"""


@pytest.mark.parametrize("order", ["up torch", "torch grpc up"])
def test_it_shares_a_process_with_torch_and_grpcio_forks_and_exits_while_busy(
    model, cluster, order, monkeypatch
):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore::DeprecationWarning")
    expert = cluster.expert(model)
    router = cluster.router(model, [expert])
    printed = run(SHARING_A_PROCESS, order, model, expert.address, router.address)
    assert printed == "child: True\nparent: (300, 32)\n"


def test_from_pretrained_is_the_local_model_with_its_linears_on_the_kernels(tmp_path):
    local = create("qwen2_moe")
    local.save_pretrained(tmp_path)
    with up(tmp_path) as client:
        model = moegate.from_pretrained(tmp_path, client)
        assert type(model.lm_head) is linear.Linear
        assert_same_logits(model, local)
        assert_same_logits(copy.deepcopy(model), local)
        assert model.generate(IDS, max_new_tokens=9).equal(local.generate(IDS, max_new_tokens=9))
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(model)

        # The weights are the parameters themselves, so a change to them counts.
        config = {"target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}
        for each in (model, local):
            with torch.no_grad():
                each.lm_head.weight[3] *= -2
            torch.manual_seed(0)
            peft.inject_adapter_in_model(peft.LoraConfig(**config), each).eval()
        assert_same_logits(model, local)

        x = tokens(3, 64).requires_grad_()
        model.lm_head(x).sum().backward()
        torch.testing.assert_close(x.grad[0], local.lm_head.weight.sum(0))
        with torch.no_grad():
            torch.testing.assert_close(torch.vmap(model.lm_head)(x), local.lm_head(x))
            _, tangent = torch.func.jvp(model.lm_head, (x,), (x,))
            torch.testing.assert_close(tangent, local.lm_head(x))
        with torch.no_grad(), pytest.raises(RuntimeError, match="shapes"):
            model.lm_head(tokens(3, 63))


def test_a_model_keeps_its_pool_alive(tmp_path):
    local = create("mixtral")
    local.save_pretrained(tmp_path)
    model = moegate.from_pretrained(tmp_path, up(tmp_path))
    gc.collect()
    assert_same_logits(model, local)

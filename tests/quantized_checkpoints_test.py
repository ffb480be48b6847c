"""Published containers of quantised weights give the answer of their exactly expanded weights.

The matrices in data/quantized were packed by each format's own library. Their expansion here must
have the digest of the library's, and is then the reference for the servers.
"""

import functools
import json
import re
from pathlib import Path

import pytest
import safetensors
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import moegate
from moegate.models import quantization, stored_matrix
from tests.cluster import moegate as run
from tests.data.quantized.regenerate import digest
from tests.families import (
    HIDDEN,
    assert_matches_block,
    assert_same_logits,
    create,
    edit_config,
    moe_blocks,
)
from tests.reference import tokens
from tests.wire import Caller

DATA = Path("tests/data/quantized")
CASES = sorted(path.stem for path in DATA.glob("*.safetensors"))
LAYER = "model.layers.0."
EXPERT = LAYER + "mlp.experts.1.up_proj."
ATTENTION = LAYER + "self_attn.k_proj."

# Which of a file's matrices each module gets. With an activation order, every third expert has gate
# and up projections whose orders differ.
MODULES = {"mlp.gate": "c"} | {
    f"self_attn.{name}_proj": matrix for name, matrix in zip("qkvo", "abcd", strict=True)
}
for i in range(32):
    for name, matrices in [("gate", "abc"), ("up", "baa"), ("down", "de")]:
        MODULES[f"mlp.experts.{i}.{name}_proj"] = matrices[i % len(matrices)]


def about(case):
    with safetensors.safe_open(DATA / f"{case}.safetensors", "pt") as file:
        return json.loads(file.metadata()["about"])


def stored_tensors(case, matrix):
    tensors = load_file(DATA / f"{case}.safetensors")
    return {name[2:]: tensor.clone() for name, tensor in tensors.items() if name[0] == matrix}


def expand(case, matrix):
    settings = quantization.parse(about(case)["config"])
    stored = stored_matrix.StoredMatrix(settings, matrix, stored_tensors(case, matrix))
    return stored.expand(torch.float32)


@functools.cache
def exact(case, matrix):
    expanded = expand(case, matrix)
    assert digest(expanded) == about(case)["digests"][matrix]
    return expanded


def save(folder, *cases, config=None):
    """Saves a model whose modules take turns among the cases, and returns it expanded.

    A case of None leaves a module unquantised.
    """
    sizes = {"num_experts": 32, "moe_intermediate_size": 32, "head_dim": 16}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1}
    create("qwen3_moe", decoder_sparse_step=1, mlp_only_layers=[], **sizes).save_pretrained(folder)
    plain = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    stored, read = dict(plain), functools.cache(stored_tensors)
    for i, (module, matrix) in enumerate(MODULES.items()):
        if case := cases[i % len(cases)]:
            del stored[f"{LAYER}{module}.weight"]
            stored |= {f"{LAYER}{module}.{key}": t.clone() for key, t in read(case, matrix).items()}
            plain[f"{LAYER}{module}.weight"] = exact(case, matrix).clone()
    (folder / "exact").mkdir()
    (folder / "exact/config.json").write_text((folder / "config.json").read_text())
    save_file(plain, folder / "exact/model.safetensors")
    save_file(stored, folder / "model.safetensors")
    edit_config(folder, quantization_config=config or about(cases[0])["config"])
    return AutoModelForCausalLM.from_pretrained(folder / "exact")


def edit_tensor(folder, name, change):
    """`change` gets None for a tensor that is absent, and returns None to remove it."""
    tensors = {key: t.clone() for key, t in load_file(folder / "model.safetensors").items()}
    tensors[name] = change(tensors.get(name))
    kept = {key: t.contiguous() for key, t in tensors.items() if t is not None}
    (folder / "model.safetensors").unlink()  # A running server keeps the old file.
    save_file(kept, folder / "model.safetensors")


def assert_serves(cluster, folder, local):
    router = cluster.serve(folder)
    assert_matches_block(Caller(router), "0", moe_blocks(local)["0"], tokens(2, 100, HIDDEN))
    remote = moegate.from_pretrained(folder, router.address)
    for name, tensor in remote.state_dict().items():
        assert torch.equal(tensor, local.state_dict()[name]), name
    assert_same_logits(remote, local)


def inspect(folder):
    result = run("inspect", folder)
    assert result.returncode == 0, result.stderr
    return result.stdout


def checkpoint_id(folder):
    return re.search(r"Checkpoint (\w{64})", inspect(folder))[1]


@pytest.mark.parametrize("case", CASES)
def test_the_client_expands_as_the_library_does(case, monkeypatch):
    monkeypatch.setattr(stored_matrix, "_CHUNK_VALUES", 24 * 64)  # The last chunk is partial.
    assert {matrix: digest(expand(case, matrix)) for matrix in "abcde"} == about(case)["digests"]


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_gives_the_answer_of_its_expanded_weights(cluster, tmp_path, case):
    assert_serves(cluster, tmp_path, save(tmp_path, case))


def mixed_config(*cases):
    groups = {case: about(case)["config"]["config_groups"]["group_0"] for case in cases}
    return about(cases[0])["config"] | {"format": "mixed-precision", "config_groups": groups}


def test_compressed_tensors_may_mix_schemes(cluster, tmp_path):
    cases = ["ct_int4_ordered", "ct_nvfp4", "ct_fp8_block", "ct_int8", "ct_mxfp4", "ct_int4"]
    assert_serves(cluster, tmp_path, save(tmp_path, *cases, None, config=mixed_config(*cases)))


def test_gptq_may_override_its_scheme(cluster, tmp_path):
    override = {"bits": 8, "group_size": -1, "sym": False}
    config = about("gptq_int4")["config"] | {"dynamic": {r"+:.*\.some_proj": override}}
    local = save(tmp_path, "gptq_int4", "gptq_int8_channel", config=config)
    assert_serves(cluster, tmp_path, local)


@pytest.mark.parametrize("own_file", [False, True])
def test_modelopt_may_mix_schemes_and_have_its_own_file(cluster, tmp_path, own_file):
    layers = {"a.b": {"quant_algo": "FP8"}, "a.c": {"quant_algo": "NVFP4", "group_size": 16}}
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    config = settings | {"quant_method": "modelopt"}
    local = save(tmp_path, "modelopt_fp8", "modelopt_nvfp4", config=config)
    edit_tensor(tmp_path, ATTENTION + "k_scale", lambda _: torch.ones(()))
    if own_file:
        edit_config(tmp_path, quantization_config=None)
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    assert_serves(cluster, tmp_path, local)


def test_stored_zero_points_count_even_if_the_config_says_symmetric(cluster, tmp_path):
    config = about("gptq_v2_int4")["config"] | {"sym": True}
    assert_serves(cluster, tmp_path, save(tmp_path, "gptq_v2_int4", config=config))


def test_a_gptq_bias_is_harmless_only_if_it_is_zero(cluster, tmp_path):
    local = save(tmp_path, "gptq_int4")
    for module in (EXPERT, ATTENTION):
        edit_tensor(tmp_path, module + "bias", lambda _: torch.zeros(32))
    assert_serves(cluster, tmp_path, local)
    edit_tensor(tmp_path, ATTENTION + "bias", lambda bias: bias + 1)
    with pytest.raises(ValueError, match=r"k_proj\.bias is not used"):
        moegate.from_pretrained(tmp_path, cluster.serve(tmp_path).address)
    edit_tensor(tmp_path, EXPERT + "bias", lambda bias: bias + 1)
    assert f'"{EXPERT}bias" is in the MoE block' in run("inspect", tmp_path).stderr


@pytest.mark.parametrize(
    "case", ["ct_int4", "ct_int8", "ct_int8_unpacked", "modelopt_nvfp4", "awq", "gptq_int8_channel"]
)
def test_the_clients_memory_counts_expanded_weights(tmp_path, case):
    save(tmp_path, case)
    for name in MODULES:
        if name.startswith("self_attn"):
            edit_tensor(tmp_path / "exact", f"{LAYER}{name}.weight", torch.Tensor.bfloat16)
    sizes = [
        re.search(r"in the caller +(\S+ \w+)", inspect(f))[1]
        for f in (tmp_path, tmp_path / "exact")
    ]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("ct_int8_ordered", ["weight_packed", "weight_scale", "weight_zero_point", "weight_g_idx"]),
        ("gptq_int4_ordered", ["qweight", "scales", "qzeros", "g_idx"]),
        ("ct_nvfp4", ["weight_global_scale"]),
        ("modelopt_nvfp4", ["weight_scale_2"]),
    ],
)
def test_whatever_changes_a_weight_changes_the_identity(tmp_path, case, names):
    save(tmp_path, case)
    for name in names:  # Both projections change, so that they keep a common order.
        before = checkpoint_id(tmp_path)
        for module in (EXPERT, EXPERT.replace("up_", "gate_")):
            edit_tensor(tmp_path, module + name, lambda t: t.roll(1) if t.numel() > 1 else 2 * t)
        assert checkpoint_id(tmp_path) != before, name


def test_the_version_of_gptq_is_part_of_the_identity(tmp_path):
    save(tmp_path, "gptq_v2_int4")
    before = checkpoint_id(tmp_path)
    first = about("gptq_v2_int4")["config"] | {"format": "gptq", "checkpoint_format": "gptq"}
    edit_config(tmp_path, quantization_config=first)
    assert checkpoint_id(tmp_path) != before


def filled(value):
    return lambda tensor: torch.full(tensor.shape, value).to(tensor.dtype)


FAULTS = {
    "missing": lambda _: None,
    "short": lambda tensor: tensor[1:],
    "transposed": lambda tensor: tensor.T,
    "double": lambda tensor: tensor.double(),
    "pair": lambda _: torch.ones(2),
    "nan": filled(torch.nan),
    "zero": filled(0),
    "negative": filled(-1),
    "large": filled(100),
    "255": filled(255),
}


@pytest.mark.parametrize(
    ("case", "name", "faults"),
    [
        ("ct_int4_zero_points", "weight_scale", "missing short transposed double nan"),
        ("ct_int4_zero_points", "weight_zero_point", "missing short double"),
        ("ct_int4_tensor_zero_point", "weight_zero_point", "large pair"),
        ("ct_int4", "weight_shape", "short large"),
        ("ct_int4", "pre_quant_scale", "pair"),
        ("ct_int4_ordered", "weight_g_idx", "missing short double zero negative large"),
        ("ct_fp8_tensor", "weight_scale", "pair nan"),
        ("ct_fp8_tensor", "weight_zero_point", "pair"),
        ("ct_nvfp4", "weight_global_scale", "missing pair zero nan"),
        ("ct_mxfp4", "weight_scale", "double 255"),
        ("modelopt_nvfp4", "weight_scale", "double nan"),
        ("modelopt_nvfp4", "weight_scale_2", "missing nan"),
        ("mxfp8", "weight_scale_inv", "short 255"),
        ("awq", "qzeros", "missing short double"),
        ("awq", "qweight", "double"),
        ("gptq_int4_ordered", "scales", "transposed nan"),
        ("gptq_int4_ordered", "g_idx", "missing zero large"),
    ],
)
def test_a_malformed_tensor_is_named(cluster, tmp_path, case, name, faults):
    save(tmp_path, case)
    address = cluster.serve(tmp_path).address
    good = (tmp_path / "model.safetensors").read_bytes()

    def spoil(module, fault):
        (tmp_path / "model.safetensors").unlink()
        (tmp_path / "model.safetensors").write_bytes(good)
        edit_tensor(tmp_path, module + name, FAULTS[fault])

    for fault in faults.split():
        spoil(ATTENTION, fault)
        with pytest.raises(ValueError, match=re.escape(ATTENTION + name) + r"\b"):
            moegate.from_pretrained(tmp_path, address)
        spoil(EXPERT, fault)
        result = run("expert", "--model", tmp_path, "--device", "cpu", "--listen", "127.0.0.1:0")
        assert result.returncode == 1, fault
        assert f'"{EXPERT}{name}"' in result.stderr, fault


def test_a_matrix_that_fits_two_schemes_is_refused(tmp_path):
    config = mixed_config("ct_int4", "ct_int4_zero_points")
    config["config_groups"]["ct_int4_zero_points"]["weights"] |= {"symmetric": True}
    config["config_groups"]["ct_int4_zero_points"]["weights"] |= {"group_size": 24}
    save(tmp_path, "ct_int4", config=config)
    assert 'down_proj.weight_scale" fits more than one' in run("inspect", tmp_path).stderr
    with pytest.raises(ValueError, match="fits more than one"):
        stored_matrix.StoredMatrix(quantization.parse(config), "d", stored_tensors("ct_int4", "d"))

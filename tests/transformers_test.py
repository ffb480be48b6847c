"""Checkpoints that transformers saved, against its own blocks."""

import json
import math

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from tests.cluster import moegate
from tests.families import (
    FAMILIES,
    HIDDEN,
    assert_matches_block,
    create,
    edit_config,
    moe_blocks,
    quantize_to_fp8,
    quantize_to_mxfp4,
)
from tests.reference import tokens
from tests.wire import Caller, decode

# The class that is saved, its dtype, and save_pretrained's options.
FORMS = {
    "f32": (AutoModelForCausalLM, torch.float32, {}),
    "bf16 shards": (AutoModelForCausalLM, torch.bfloat16, {"max_shard_size": "30KB"}),
    "f16 fused": (AutoModelForCausalLM, torch.float16, {"save_original_format": False}),
    "no head": (AutoModel, torch.float32, {}),
}


def assert_serves(router, model):
    caller = Caller(router)
    blocks = moe_blocks(model.float())
    assert [layer.name for layer in caller.describe().layers] == list(blocks)
    for layer, block in blocks.items():
        assert_matches_block(caller, layer, block, tokens(2, 30, HIDDEN))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_the_familys_block(cluster, tmp_path, family, form):
    auto_class, dtype, options = FORMS[form]
    model = create(family, auto_class).to(dtype)
    model.save_pretrained(tmp_path, **options)
    assert_serves(cluster.serve(tmp_path, 1 if form == "f32" else 3), model)


@pytest.mark.parametrize("family", FAMILIES)
def test_identity_does_not_depend_on_how_it_was_saved(tmp_path, family):
    model = create(family)
    model.save_pretrained(tmp_path / "a", max_shard_size="30KB")
    model.save_pretrained(tmp_path / "b", save_original_format=False)
    first, second = (moegate("inspect", tmp_path / name).stdout.splitlines()[1] for name in "ab")
    assert first.startswith("Checkpoint ")
    assert first == second


@pytest.mark.parametrize(
    ("block", "exponents"), [([128, 128], False), ([24, 12], False), ([1, 32], True)]
)
@pytest.mark.parametrize("family", ["deepseek_v3", "qwen3_moe"])
def test_block_fp8_with_partial_blocks(cluster, tmp_path, family, block, exponents):
    create(family, moe_intermediate_size=141).save_pretrained(tmp_path)
    quantize_to_fp8(tmp_path, tmp_path / "exact", block, exponents)
    exact = AutoModelForCausalLM.from_pretrained(tmp_path / "exact", experts_implementation="eager")
    assert_serves(cluster.serve(tmp_path, 2), exact)


@pytest.mark.parametrize("limit", [7, 1.5])
def test_mxfp4(cluster, tmp_path, limit):
    create("gpt_oss", swiglu_limit=float(limit)).save_pretrained(tmp_path)
    quantize_to_mxfp4(tmp_path, tmp_path / "exact")
    exact = AutoModelForCausalLM.from_pretrained(tmp_path / "exact")
    for block in moe_blocks(exact).values():
        block.experts.limit = limit
    assert_serves(cluster.serve(tmp_path, 2), exact)


def test_quantised_weights_stay_compressed(cluster, tmp_path):
    sizes = {
        "hidden_size": 256,
        "intermediate_size": 256,
        "moe_intermediate_size": 256,
        "num_hidden_layers": 2,
    }
    create("gpt_oss", **sizes).save_pretrained(tmp_path / "mxfp4")
    quantize_to_mxfp4(tmp_path / "mxfp4", tmp_path / "a")
    create("qwen3_moe", decoder_sparse_step=1, **sizes).save_pretrained(tmp_path / "fp8")
    quantize_to_fp8(tmp_path / "fp8", tmp_path / "b", [128, 128])
    for name, bits in (("mxfp4", 4.25), ("fp8", 8.25)):
        held = cluster.expert(tmp_path / name).metric("moegate_expert_resident_bytes")
        assert held == 2 * 7 * 3 * 256 * 256 * bits / 8


@torch.no_grad()
def test_shared_experts_take_no_capacity_and_are_not_counted(cluster, tmp_path):
    model = create("qwen2_moe")
    model.save_pretrained(tmp_path)
    router = cluster.serve(tmp_path, 3)
    caller, block = Caller(router), moe_blocks(model)["0"]
    x, mask = tokens(50, HIDDEN), torch.arange(50) > 0
    reply = caller.forward(x, mask=mask, options={"capacity_factor": 0.01})
    ids, output = decode(reply.expert_ids), decode(reply.output)

    assert ids.max() == 6
    assert router.metric("moegate_router_expert_tokens_total") == (ids >= 0).sum() == 7
    assert sum(service.experts_held for service in caller.describe().services) == 2 * 7
    shared_only = mask & (ids < 0).all(-1)
    shared = block.shared_expert_gate(x).sigmoid() * block.shared_expert(x)
    torch.testing.assert_close(output[shared_only], shared[shared_only], rtol=1e-4, atol=1e-5)
    assert not output[0].any()

    # Where the shared expert runs must not depend on the batch.
    alone = b"".join(caller.forward(row).output.data for row in x.bfloat16().split(1))
    assert alone == caller.forward(x.bfloat16()).output.data


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("deepseek_v2", "norm_topk_prob", True),
        ("deepseek_v2", "topk_method", "noaux_tc"),
        ("deepseek_v2", "scoring_func", "sigmoid"),
        ("deepseek_v3", "scoring_func", "softmax"),
        ("deepseek_v3", "moe_layer_freq", 2),
        ("deepseek_v3", "n_group", 5),
        ("gpt_oss", "swiglu_alpha", 1.0),
        ("gpt_oss", "swiglu_limit", 3),
        ("mixtral", "norm_topk_prob", False),
        ("mixtral", "num_experts", 4),
        ("olmoe", "transformers_weights", "tuned.safetensors"),
        ("phimoe", "num_experts_per_tok", 3),
        ("qwen3_moe", "routed_scaling_factor", 2.5),
    ],
)
def test_a_value_that_is_not_implemented_is_named(tmp_path, family, key, value):
    create(family).save_pretrained(tmp_path)
    edit_config(tmp_path, **{key: value})
    result = moegate("inspect", tmp_path)
    assert result.returncode == 1
    assert f"config.json: {key} " in result.stderr


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    save_file(change({name: t.clone() for name, t in load_file(path).items()}), path)


def assert_refuses_tensor(folder, name):
    """Adds the tensor, and takes it out again."""
    edit_tensors(folder, lambda tensors: tensors | {name: torch.ones(2)})
    result = moegate("inspect", folder)
    assert result.returncode == 1
    assert f'tensor "{name}" is in the MoE block' in result.stderr
    edit_tensors(folder, lambda tensors: {key: t for key, t in tensors.items() if key != name})


@pytest.mark.parametrize("original_format", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_unread_tensor_in_a_block_is_named(tmp_path, family, original_format):
    model = create(family)
    model.save_pretrained(tmp_path, save_original_format=original_format)
    layer = f"model.layers.{list(moe_blocks(model))[-1]}."
    stored = load_file(tmp_path / "model.safetensors")
    block = next(
        layer + name
        for name in ("block_sparse_moe.", "feed_forward.", "mlp.")
        if any(key.startswith(layer + name) for key in stored)
    )
    assert_refuses_tensor(tmp_path, block + "chunk_experts.0.up_proj.weight")


@pytest.mark.parametrize(
    ("family", "sizes", "name"),
    [
        (
            "switch_transformers",
            {"num_layers": 6, "num_decoder_layers": 6, "d_ff": 8},
            "decoder.block.3.layer.2.mlp.router.classifier.bias",
        ),
        (
            "nllb-moe",
            {"encoder_layers": 4, "decoder_layers": 4, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
            "model.decoder.layers.3.ffn.experts.expert_2.fc1.weight",
        ),
    ],
)
def test_an_unread_tensor_in_a_decoder_is_named(tmp_path, family, sizes, name):
    config = AutoConfig.for_model(family, vocab_size=8, d_model=16, num_experts=2, **sizes)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path)
    assert moegate("inspect", tmp_path).returncode == 0
    assert_refuses_tensor(tmp_path, name)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("olmoe", "model.layers.1.mlp.gate.bias"),
        ("olmoe", "model.layers.1.mlp.gate.e_score_correction_bias"),
        ("olmoe", "model.layers.1.mlp.experts.2.up_proj.bias"),
        ("olmoe", "model.layers.1.mlp.experts.7.up_proj.weight"),
        ("olmoe", "model.layers.1.mlp.experts.gate_up_proj"),
        ("olmoe", "model.layers.1.mlp.experts.0.up_proj.weight_scale"),
        ("olmoe", "model.layers.1.mlp.experts.0.up_proj.input_scale"),
        ("olmoe", "model.layers.1.mlp.shared_expert.up_proj.weight"),
        ("olmoe", "layers.1.mlp.gate.weight"),
        ("mixtral", "model.layers.1.mlp.gate.weight"),
        ("gpt_oss", "model.layers.1.mlp.experts.down_proj_blocks"),
    ],
)
def test_a_tensor_that_only_looks_familiar_is_named(tmp_path, family, name):
    create(family).save_pretrained(tmp_path)
    assert_refuses_tensor(tmp_path, name)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize(
    ("family", "key"),
    [("deepseek_v3", "n_shared_experts"), ("qwen2_moe", "shared_expert_intermediate_size")],
)
def test_a_shared_expert_of_no_width_is_harmless(cluster, tmp_path, family, key):
    model = create(family, **{key: 0})
    model.save_pretrained(tmp_path)
    assert any("shared_expert" in name for name in load_file(tmp_path / "model.safetensors"))
    assert_serves(cluster.serve(tmp_path), model)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_the_bias_of_a_shared_expert_of_no_width_is_refused(tmp_path):
    create("deepseek_v2", n_shared_experts=0).save_pretrained(tmp_path)
    assert 'shared_experts.down_proj.bias" is in the MoE' in moegate("inspect", tmp_path).stderr


def test_fp8_input_scales_are_harmless_under_the_dynamic_scheme(tmp_path):
    create("olmoe").save_pretrained(tmp_path)
    quantize_to_fp8(tmp_path, tmp_path / "exact", [128, 128])
    clean = moegate("inspect", tmp_path).stdout
    module = "model.layers.1.mlp.experts.3.up_proj."
    edit_tensors(tmp_path, lambda tensors: tensors | {module + "input_scale": torch.ones(())})
    assert clean.startswith("A olmoe model")
    assert moegate("inspect", tmp_path).stdout == clean
    assert_refuses_tensor(tmp_path, module + "weight_zero_point")


def test_a_checkpoint_of_a_compiled_model_is_explained(tmp_path):
    create("mixtral").save_pretrained(tmp_path)
    edit_tensors(tmp_path, lambda tensors: {"_orig_mod." + k: t for k, t in tensors.items()})
    error = moegate("inspect", tmp_path).stderr
    assert 'has the prefix "_orig_mod."' in error
    assert "model._orig_mod.save_pretrained()" in error


def test_shards_are_read_as_transformers_reads_them(cluster, tmp_path):
    create("olmoe").save_pretrained(tmp_path, max_shard_size="100KB")
    file = tmp_path / "model.safetensors.index.json"
    index = json.loads(file.read_text())
    gate, listed = "model.layers.0.mlp.gate.weight", index["weight_map"]
    save_file({gate: torch.randn(7, HIDDEN)}, tmp_path / "newer.safetensors")
    listed["not.stored"] = "newer.safetensors"
    del listed["model.layers.1.mlp.gate.weight"]
    file.write_text(json.dumps(index))
    assert f'tensor "{gate}" is ambiguous' in moegate("inspect", tmp_path).stderr

    del listed[gate]
    file.write_text(json.dumps(index))
    assert_serves(cluster.serve(tmp_path), AutoModelForCausalLM.from_pretrained(tmp_path))


def test_a_config_as_people_save_it(tmp_path):
    create("mixtral").save_pretrained(tmp_path)
    clean = moegate("inspect", tmp_path).stdout
    edit_config(
        tmp_path, limits=[-math.inf, math.inf, math.nan], note='"NaN" \\', quantization_config=None
    )
    file = tmp_path / "config.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b", ", b",\r\n\t"))
    assert moegate("inspect", tmp_path).stdout == clean

    file.write_bytes(file.read_bytes().replace(b'"hidden_size": 64', b'"hidden_size": Infinity'))
    assert (
        '"hidden_size" must be an integer from 1 to 1048576, not "Infinity"'
        in moegate("inspect", tmp_path).stderr
    )


def test_a_null_norm_topk_prob_is_false(cluster, tmp_path):
    create("deepseek_v3").save_pretrained(tmp_path)
    edit_config(tmp_path, norm_topk_prob=None)
    assert_serves(cluster.serve(tmp_path), AutoModelForCausalLM.from_pretrained(tmp_path))

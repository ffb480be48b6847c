"""A traced program computes what the model's own code does, or the model is left to torch."""

import pytest
import torch

import moegate
from moegate.native import program
from moegate.server import runners
from moegate.server.runners import Piece
from tests.families import create

# Token 0 is padding, whose logits are all zero.
TOKENS = [1 + (7 * i * i + i) % 63 for i in range(300)]


def load(folder, change=None, family="granitemoe", dtype=torch.float32, **config):
    """Returns the runner and the local model, which both have had `change` applied."""
    local = create(family, **config)
    local.save_pretrained(folder)
    client = moegate.up(folder, devices="cpu")
    model = moegate.from_pretrained(folder, client, dtype=dtype)
    for each in (model, local) if change else ():
        each.model.layers[0].input_layernorm.register_forward_hook(lambda _m, _a, x: change(x))
    return runners.runner_for(model, client.threads), local


@torch.no_grad()
def errors(runner, local, tokens):
    (logits,) = runner.forward([Piece(runner.new_cache(), tokens, len(tokens))])
    expected = local(torch.tensor([tokens])).logits[0]
    return (logits - expected).norm(dim=-1) / expected.norm(dim=-1)


def through_a_view(x):
    y = x.clone()
    y[..., 3:9].mul_(2)
    y += x
    return y


functional = torch.nn.functional
TRACEABLE = {
    "interleaving": lambda x: torch.stack((x[..., 1::2], -x[..., ::2]), -1).flatten(-2),
    "broadcasting": lambda x: (x.view(1, -1, 4, 16) - x[..., :4, None] / 3).flatten(2),
    "joining two results": lambda x: torch.cat((x[..., :20] * 2, x[..., 20:] * 3), -1),
    "in place": through_a_view,
    "activations": lambda x: functional.gelu(x, approximate="tanh") + x.sigmoid() * x.relu(),
    "a constant first": lambda x: torch.arange(64.0) / (x.square() + 50) + functional.gelu(x),
    "clamps": lambda x: x.clamp(min=-0.3) + x.clamp(max=0.2),
}
UNTRACEABLE = {
    "it calls cumsum": lambda x: x.cumsum(1),
    "it mixes tokens": lambda x: x + x[:, :1],
    "by their place": lambda x: x * (1 + torch.arange(x.shape[1]) // 8)[:, None],
    "mean over another axis": lambda x: x + x.mean(1, keepdim=True),
    "it calls gt": lambda x: x * (x > 0),
    "further arguments": lambda x: torch.add(x, x, alpha=2),
    "it moves constants": lambda x: torch.cat((x[..., 1:], torch.ones(1, x.shape[1], 1)), -1),
    "tracing it failed": lambda x: functional.linear(x, weight=torch.eye(64)),
    "it converts to torch.bfloat16": lambda x: x.clamp(1, 1).to(torch.bfloat16) * x,
    "it converts to torch.int32": lambda x: x.to(torch.int32).float(),
}


@pytest.mark.parametrize("name", TRACEABLE)
def test_other_ways_to_write_a_layer_are_traced(tmp_path, name):
    runner, local = load(tmp_path, TRACEABLE[name])
    assert isinstance(runner, runners.ProgramRunner)
    assert errors(runner, local, TOKENS[:9]).max() < 1e-4


@pytest.mark.parametrize("reason", UNTRACEABLE)
def test_what_a_program_cannot_do_is_left_to_torch(tmp_path, caplog, reason):
    runner, local = load(tmp_path, UNTRACEABLE[reason])
    assert isinstance(runner, runners.PackedRunner)
    assert reason in caplog.text
    assert errors(runner, local, TOKENS[:9]).max() < 1e-4


@pytest.mark.parametrize("tied", [False, True])
def test_a_matrix_that_moves_in_parts_is_whole_and_spares_a_tied_embedding(
    tmp_path, monkeypatch, tied
):
    monkeypatch.setattr(program, "_PART_BYTES", 20_000)
    runner, local = load(tmp_path, vocab_size=1001, tie_word_embeddings=tied, attention_bias=True)
    assert errors(runner, local, [*range(1, 1001, 9)]).max() < 1e-4


@pytest.mark.parametrize(("dtype", "limit"), [(torch.bfloat16, 0.03), (torch.float16, 0.004)])
def test_in_16_bits_a_token_has_the_same_bits_in_any_batch(tmp_path, dtype, limit):
    runner, local = load(tmp_path, family="qwen3_moe", dtype=dtype, initializer_range=0.05)
    # Rounding changes the experts of a few tokens.
    assert errors(runner, local, TOKENS).median() < limit
    (whole,) = runner.forward([Piece(runner.new_cache(), TOKENS, len(TOKENS))])
    cache, rows = runner.new_cache(), []
    for start, end in [(0, 1), (1, 200), (200, 257), (257, 258), (258, 300)]:
        other = Piece(runner.new_cache(), TOKENS[end - 1 :], start % 2)
        rows.append(runner.forward([other, Piece(cache, TOKENS[start:end], end - start)])[1])
    assert torch.equal(torch.cat(rows), whole)
    (branch,) = runner.forward([Piece(cache.copy_prefix(280), TOKENS[280:], 1)])
    assert torch.equal(branch, whole[-1:])

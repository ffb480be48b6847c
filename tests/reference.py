"""Checkpoints in our own format, and their layers worked out in f64 from its definition."""

import json
import math
from fractions import Fraction

import torch
from safetensors.torch import save_file

from tests.wire import decode

TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}

ACTIVATIONS = {
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_pytorch_tanh": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}


def tokens(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def assert_rows_close(actual, expected):
    """Each row's relative L2 error is within the promise for `actual`'s dtype."""
    assert actual.shape == expected.shape
    error = (actual.double() - expected).norm(dim=-1)
    size = expected.double().norm(dim=-1)
    assert (error <= TOLERANCE[actual.dtype] * size).all(), (error / size).nan_to_num(0).max()


def assert_top_k(ids, scores):
    """`ids` are each row's best experts, best first, but for scores within 1e-4."""
    assert (ids.sort().values.diff() > 0).all()
    assert (scores.gather(-1, ids) - scores.topk(ids.shape[-1]).values).abs().max() <= 1e-4


class OwnModel:
    def __init__(
        self,
        folder,
        *,
        layers=1,
        experts=8,
        hidden=32,
        width=48,
        top_k=2,
        activation="gelu",
        renormalize=True,
        gated=False,
        biased=True,
        dtype=torch.float32,
        seed=0,
        **settings,
    ):
        self.folder = folder
        self.hidden = hidden
        self.config = {
            "model_type": "moegate",
            "format_version": 1,
            "num_hidden_layers": layers,
            "hidden_size": hidden,
            "intermediate_size": width,
            "num_experts": experts,
            "num_experts_per_tok": top_k,
            "hidden_act": activation,
            "norm_topk_prob": renormalize,
            **settings,
        }
        groups = settings.get("num_groups", 0)
        shapes = {"gate": (groups or experts, hidden)}
        shapes |= {f"group_gates.{group}": (experts // groups, hidden) for group in range(groups)}
        for expert in range(experts):
            shapes[f"experts.{expert}.w1"] = (width, hidden)
            shapes[f"experts.{expert}.w2"] = (hidden, width)
            if gated:
                shapes[f"experts.{expert}.w3"] = (width, hidden)
        random = torch.Generator().manual_seed(1000 + seed)
        self.tensors = {}
        for layer in range(layers):
            for name, shape in shapes.items():
                weight = torch.randn(shape, generator=random) / math.sqrt(shape[1])
                self.tensors[f"layers.{layer}.{name}.weight"] = weight.to(dtype)
                if biased:
                    bias = torch.randn(shape[0], generator=random) / 4
                    self.tensors[f"layers.{layer}.{name}.bias"] = bias.to(dtype)
        self.save()

    def __str__(self):
        return str(self.folder)

    def save(self):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "config.json").write_text(json.dumps(self.config))
        save_file(self.tensors, self.folder / "model.safetensors")

    def linear(self, name, x):
        y = x.double() @ self.tensors[name + ".weight"].double().T
        return y + self.tensors.get(name + ".bias", torch.zeros(1)).double()

    def probabilities(self, x, layer="0"):
        return self.linear(f"layers.{layer}.gate", x).softmax(-1)

    def mixture(self, x, ids, weights, layer="0"):
        y = torch.zeros(x.shape, dtype=torch.float64)
        for expert in ids[ids >= 0].unique().tolist():
            name = f"layers.{layer}.experts.{expert}"
            rows = (ids == expert).any(-1)
            inner = ACTIVATIONS[self.config["hidden_act"]](self.linear(name + ".w1", x[rows]))
            if name + ".w3.weight" in self.tensors:
                inner *= self.linear(name + ".w3", x[rows])
            weight = (weights * (ids == expert))[rows].sum(-1, keepdim=True)
            y[rows] += weight * self.linear(name + ".w2", inner)
        return y

    def weights(self, p, ids):
        chosen = p.gather(-1, ids)
        return chosen / chosen.sum(-1, keepdim=True) if self.config["norm_topk_prob"] else chosen

    def check(self, x, reply, layer="0"):
        """Checks a reply that carries its routing, to a request with no mask or capacity."""
        output, ids = decode(reply.output), decode(reply.expert_ids).long()
        p = self.probabilities(x, layer)
        assert output.dtype == x.dtype
        assert ids.shape[-1] == reply.options.top_k
        assert reply.dropped == 0
        assert_top_k(ids, p)
        weights = self.weights(p, ids)
        torch.testing.assert_close(decode(reply.weights).double(), weights, rtol=1e-4, atol=0)
        assert_rows_close(output, self.mixture(x, ids, weights, layer))

    def route_with_capacity(self, x, mask, factor):
        """The ids and weights of layer 0 for [tokens, hidden], and the capacity."""
        k, experts = self.config["num_experts_per_tok"], self.config["num_experts"]
        p = self.probabilities(x.nan_to_num())
        ids = p.topk(k).indices
        weights = self.weights(p, ids)
        ids[~mask] = -1
        capacity = math.ceil(Fraction(str(factor)) * k * int(mask.sum()) / experts)
        for expert in range(experts):
            asking = (ids == expert).nonzero().tolist()
            asking.sort(key=lambda place: -p[place[0], expert])
            for token, slot in asking[capacity:]:
                ids[token, slot] = -1
        return ids, weights * (ids >= 0), capacity

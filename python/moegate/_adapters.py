"""How each family's MoE block sits in its transformers model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Stack:
    """A run of layers: a decoder, or an encoder."""

    # Its path in the model, and from there that of layer {}'s block.
    path: str
    block: str


@dataclass(frozen=True)
class Adapter:
    # By what comes before the dot in a layer's name.
    stacks: Mapping[str, Stack]
    # Whether the layer expects (output, router scores) from its block.
    returns_pair: bool = False
    # How the names of the text model's tensors start, in a checkpoint that holds more.
    text_prefix: str = ""
    # Given the config: whether padding competes for capacity, and so is sent like any token.
    routes_padding: Callable[[Any], bool] = lambda _config: False


_MLP = {"": Stack("model", "layers.{}.mlp")}
_FEED_FORWARD = {"": Stack("model", "layers.{}.feed_forward")}

ADAPTERS = {
    "deepseek_v2": Adapter(_MLP),
    "deepseek_v3": Adapter(_MLP),
    "glm4_moe": Adapter(_MLP),
    "gpt_oss": Adapter(_MLP, returns_pair=True),
    "granitemoe": Adapter({"": Stack("model", "layers.{}.block_sparse_moe")}),
    "llama4": Adapter(_FEED_FORWARD, returns_pair=True, text_prefix="language_model."),
    "llama4_text": Adapter(_FEED_FORWARD, returns_pair=True),
    "mixtral": Adapter(_MLP),
    "nllb-moe": Adapter(
        {name: Stack("model." + name, "layers.{}.ffn") for name in ("encoder", "decoder")},
        routes_padding=lambda config: config.router_ignore_padding_tokens,
    ),
    "olmoe": Adapter(_MLP),
    "phimoe": Adapter(_MLP),
    "qwen2_moe": Adapter(_MLP),
    "qwen3_moe": Adapter(_MLP),
    "switch_transformers": Adapter(
        {
            "encoder": Stack("encoder", "block.{}.layer.1.mlp"),
            "decoder": Stack("decoder", "block.{}.layer.2.mlp"),
        },
        routes_padding=lambda _config: True,
    ),
}

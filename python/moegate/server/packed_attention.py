"""Attention for several sequences that are laid end to end in one row, with no padding.

All but attention treats tokens one by one, so a model can compute such a row with its own code.
This takes attention's place through transformers' attention interface, and keeps the keys and
values of each sequence apart.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

NAME = "moegate_packed"
# A sequence's memory is counted, and grows, in blocks of this many tokens.
BLOCK_TOKENS = 256


def room_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS) * BLOCK_TOKENS


class KeyValues:
    """One sequence's keys and values. The first `length` positions are valid."""

    def __init__(self) -> None:
        self.length = 0
        # By layer, the keys and the values: [1, heads, room, size].
        self.layers: dict[int, list[torch.Tensor]] = {}

    def copy_prefix(self, length: int) -> "KeyValues":
        copy = KeyValues()
        copy.length = length
        for layer, pair in self.layers.items():
            copy.layers[layer] = [part[:, :, : room_for(length)].clone() for part in pair]
        return copy

    def append(self, layer: int, *new: torch.Tensor) -> list[torch.Tensor]:
        """Stores new keys and values after `length`, and returns all those that the layer has."""
        end = self.length + new[0].shape[2]
        old = self.layers.get(layer)
        if old is None or old[0].shape[2] != room_for(end):
            grown = [part.new_empty(1, part.shape[1], room_for(end), part.shape[3]) for part in new]
            for to, part in zip(grown, old or (), strict=False):
                to[:, :, : self.length] = part[:, :, : self.length]
            self.layers[layer] = grown
        for to, part in zip(self.layers[layer], new, strict=True):
            to[:, :, self.length : end] = part
        return [part[:, :, :end] for part in self.layers[layer]]


def sliding_windows(config: Any) -> list[int | None] | None:
    """Returns each layer's sliding window, or None if the model cannot be packed.

    That is so if a layer has another kind of attention, or if a token's position is encoded in a
    way that depends on the rest of the call.
    """
    rope = str(getattr(config, "rope_parameters", None))
    if "dynamic" in rope or "longrope" in rope or getattr(config, "attn_temperature_tuning", False):
        return None
    window = getattr(config, "sliding_window", None)
    if window and not hasattr(type(config), "sliding_window"):
        return None  # The family has no such setting, so only its own code knows the effect.
    kinds = getattr(config, "layer_types", None)
    if kinds is None:
        return [window] * int(config.num_hidden_layers)
    if set(kinds) - {"full_attention", "sliding_attention"}:
        return None
    return [window if kind == "sliding_attention" else None for kind in kinds]


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    scale: float,
    window: int | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """Causal attention for one sequence, whose last positions the queries are."""
    _, heads, queries, size = query.shape
    if window:
        key, value = (part[:, :, -(window + queries - 1) :] for part in (key, value))
    groups, keys = key.shape[1:3]
    mask = None
    if queries > 1:
        mask = query.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
        mask = mask.triu(keys - queries - window + 1) if window else mask
    if sinks is None and queries > 1:
        return torch.nn.functional.scaled_dot_product_attention(
            query, key, value, mask, scale=scale, enable_gqa=groups != heads
        )
    # The heads that share keys become rows of one product, which reads those keys only once.
    rows = query.reshape(1, groups, -1, size)
    if sinks is None:
        output = torch.nn.functional.scaled_dot_product_attention(rows, key, value, scale=scale)
    else:
        # A sink is one more logit for each head, with no value behind it.
        scores = (rows @ key.mT).view(1, heads, queries, keys).float() * scale
        if mask is not None:
            scores.masked_fill_(~mask, -torch.inf)
        extra = sinks.float().view(1, heads, 1, 1).expand(1, heads, queries, 1)
        weights = torch.cat([scores, extra], -1).softmax(-1)[..., :-1].to(value.dtype)
        output = weights.reshape(1, groups, -1, keys) @ value
    return output.reshape(1, heads, queries, -1)


def attend_packed(
    caches: Sequence[KeyValues],
    lengths: list[int],
    layer: int,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *settings: Any,
) -> torch.Tensor:
    """Extends each sequence's cache. The `settings` are the last three arguments of `_attend`."""
    parts = (torch.split(part, lengths, 2) for part in (query, key, value))
    outputs = []
    for cache, queries, *new in zip(caches, *parts, strict=True):
        outputs.append(_attend(queries, *cache.append(layer, *new), *settings).transpose(1, 2))
    return torch.cat(outputs, 1)


def _packed_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    packed_attend: Callable[..., torch.Tensor],
    packed_windows: Sequence[int | None],
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """The `packed_` arguments are given to the model's `forward`, which passes them down."""
    layer = module.layer_idx
    return packed_attend(layer, query, key, value, scaling, packed_windows[layer], s_aux), None


transformers.AttentionInterface.register(NAME, _packed_attention)

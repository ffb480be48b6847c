"""A transformers model class whose MoE blocks are remote."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from moegate._adapters import Adapter
from moegate._client import Client
from moegate._remote_moe import RemoteMoE

# Blocks are not given the attention mask, so it goes round them. It starts at the
# call's first token, and threads that share a model each have their own.
_padding_mask: ContextVar[torch.Tensor | None] = ContextVar("padding_mask", default=None)
# With a static cache, `generate` hands the model another form of its mask: that, and the original.
_generation_masks: ContextVar[tuple[Any, Any]] = ContextVar(
    "generation_masks", default=(None, None)
)


class RemoteBlock(torch.nn.Module):
    """Stands in for one block of a layer, with the signature that transformers calls."""

    def __init__(self, moe: RemoteMoE, returns_pair: bool) -> None:
        super().__init__()
        self.moe = moe
        self.returns_pair = returns_pair

    def forward(self, hidden_states: torch.Tensor, _attention_mask: object = None) -> Any:
        sequences, length = hidden_states.shape[:2]
        mask = _padding_mask.get()
        if mask is not None:
            mask = mask[:, :length] if len(mask) == sequences and mask.shape[1] >= length else None
        output = self.moe(hidden_states, mask)
        return (output, None) if self.returns_pair else output


def _find_padding(mask: Any, cache: Any) -> torch.Tensor | None:
    handed_on, original = _generation_masks.get()
    _generation_masks.set((None, None))
    if mask is not None and mask is handed_on:
        mask = original
    if not isinstance(mask, torch.Tensor) or mask.dim() != 2:
        return None
    mask = mask[:, 0 if cache is None else int(cache.get_seq_length()) :].to("cpu", torch.bool)
    return None if mask.all() else mask


def _gradients_only_if_wanted(
    module: Any, kwargs: dict[str, Any]
) -> contextlib.AbstractContextManager[Any]:
    """A plain call must work, and one that is after gradients must reach a block and raise.

    Freezing the parameters would do both, but torch then copies them in some products.
    """
    embeddings = kwargs.get("inputs_embeds")
    wanted = module.training or (embeddings is not None and embeddings.requires_grad)
    return contextlib.nullcontext() if wanted else torch.no_grad()


def _subclass(base: Any, *methods: Callable[..., Any]) -> Any:
    """transformers decides what a model can do by its class's name, module and signatures."""
    members = {
        method.__name__: functools.wraps(getattr(base, method.__name__))(method)
        for method in methods
    }
    return type(base.__name__, (base,), {"__module__": base.__module__, **members})


def _remote_stack_class(base: Any, routes_padding: bool) -> Any:
    parameters = list(inspect.signature(base.forward).parameters)[1:]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        mask = _find_padding(given.get("attention_mask"), given.get("past_key_values"))
        before = _padding_mask.set(None if routes_padding else mask)
        try:
            with _gradients_only_if_wanted(self, given):
                return base.forward(self, *args, **kwargs)
        finally:
            _padding_mask.reset(before)

    return _subclass(base, forward)


def remote_model_class(
    base: Any, adapter: Adapter, client: Client, layers: Sequence[str], options: dict[str, Any]
) -> Any:
    """A subclass of `base`, so that no other model changes."""

    def __init__(self: Any, config: Any) -> None:
        # Loading builds models on the meta device, so these blocks never hold weights.
        base.__init__(self, config)
        for stack in adapter.stacks.values():
            module = self.get_submodule(stack.path)
            module.__class__ = _remote_stack_class(type(module), adapter.routes_padding(config))
        for layer in layers:
            block = RemoteBlock(RemoteMoE(client, layer, **options), adapter.returns_pair)
            name, _, index = layer.rpartition(".")
            stack = adapter.stacks[name]
            self.set_submodule(f"{stack.path}.{stack.block.format(index)}", block, strict=True)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("output_router_logits") or self.config.output_router_logits:
            raise ValueError(
                "router logits stay in the router; "
                "read moegate.remote_layers(model)[layer].last_routing"
            )
        with _gradients_only_if_wanted(self, kwargs):
            return base.forward(self, *args, **kwargs)

    def prepare_inputs_for_generation(self: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = base.prepare_inputs_for_generation(self, *args, **kwargs)
        name = "decoder_attention_mask" if self.config.is_encoder_decoder else "attention_mask"
        _generation_masks.set((inputs.get(name), kwargs.get(name)))
        return inputs

    def save_pretrained(self: Any, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(
            "this model holds none of its experts, so what it saved would be incomplete"
        )

    return _subclass(base, __init__, forward, prepare_inputs_for_generation, save_pretrained)

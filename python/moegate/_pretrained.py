"""Loads a transformers model without its experts."""

import copy
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from moegate import _channel
from moegate._adapters import ADAPTERS, Adapter
from moegate._checkpoint import Checkpoint
from moegate._client import Client
from moegate._errors import CheckpointMismatchError
from moegate._remote_model import remote_model_class
from moegate.v1 import router_pb2


def from_pretrained(
    model: str | os.PathLike[str],
    router: Client | str = _channel.DEFAULT_ROUTER,
    *,
    dtype: torch.dtype | str = "auto",
    timeout: float | None = None,
    **kwargs: Any,
) -> Any:
    """Returns a language model whose MoE blocks call a router. It is for inference only.

    Args:
        model: a folder, or the id of a model in the local Hugging Face cache.
        router: the HOST:PORT of a router that serves this checkpoint, or a `Client` of it.
        dtype: that of the weights held here, and so of the requests. "auto" is the checkpoint's.
        timeout: seconds allowed for each call to the router.
        **kwargs: routing options, such as `top_k` and `capacity_factor`. The rest, such as
            `device_map`, go to transformers.

    Raises:
        CheckpointMismatchError: if the router serves other weights, now or at any later call.
    """
    options = {
        name: kwargs.pop(name)
        for name in (*router_pb2.RoutingOptions.DESCRIPTOR.fields_by_name, "return_stats")
        if name in kwargs
    }
    dtype = kwargs.pop("torch_dtype", dtype)
    for name in ("config", "state_dict", "output_loading_info"):
        if name in kwargs:
            raise TypeError(f"from_pretrained does not take {name}")
    # A copy, since it is about to be tied to this checkpoint.
    client = copy.copy(router) if isinstance(router, Client) else Client(router)
    client.timeout = client.timeout if timeout is None else timeout
    folder = _find_folder(model, kwargs.pop("revision", None), kwargs.pop("cache_dir", None))

    with Checkpoint.open(folder) as checkpoint:
        model_type = checkpoint.config.get("model_type")
        if model_type not in ADAPTERS:
            raise ValueError(
                f"{folder} has model_type {model_type!r}, but from_pretrained takes "
                f"{', '.join(ADAPTERS)}; for layers of your own, use RemoteMoE"
            )
        adapter = ADAPTERS[model_type]
        description = client.describe()
        layers = [layer.name for layer in description.layers]
        blocks = []
        for layer in layers:
            identity = client.identify(layer)
            checkpoint.check(identity)
            blocks.append(identity.block)
        if client.checkpoint_id not in ("", description.checkpoint_id):
            raise CheckpointMismatchError(f"the router does not serve {client.checkpoint_id}")
        client.checkpoint_id = description.checkpoint_id

        config, kwargs = _load_config(folder, kwargs, fixed=identity.settings)
        if dtype == "auto":
            dtype = config.dtype or checkpoint.stored_dtype()
        chosen: torch.dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        names = _local_names(checkpoint, adapter, tuple(blocks), config.num_hidden_layers)
        weights = {
            name.removeprefix(adapter.text_prefix): checkpoint.load(name, chosen) for name in names
        }
    if config.is_encoder_decoder:
        _share_embeddings(weights)

    base = (
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        if config.is_encoder_decoder
        else transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    )[type(config)]
    if (folder / "generation_config.json").exists():
        kwargs.setdefault(
            "generation_config", transformers.GenerationConfig.from_pretrained(folder)
        )
    loaded = remote_model_class(base, adapter, client, layers, options).from_pretrained(
        None, config=config, state_dict=weights, dtype=chosen, **kwargs
    )
    loaded.name_or_path = loaded.config.name_or_path = os.fspath(model)
    return loaded


def _find_folder(
    model: str | os.PathLike[str], revision: str | None, cache_dir: str | None
) -> Path:
    if Path(model).is_dir():
        return Path(model)
    try:
        config = huggingface_hub.try_to_load_from_cache(
            os.fspath(model), "config.json", cache_dir, revision
        )
    except ValueError:  # which is not even an id
        config = None
    if not isinstance(config, str):
        raise FileNotFoundError(
            f"{model} is neither a folder nor in the Hugging Face cache; "
            "`hf download ID` puts a model there"
        )
    return Path(config).parent


def _load_config(
    folder: Path, kwargs: dict[str, Any], fixed: Iterable[str]
) -> tuple[Any, dict[str, Any]]:
    """The text model's config with what `kwargs` changes in it, and the other arguments."""
    whole = transformers.AutoConfig.from_pretrained(folder)
    config = whole.get_text_config()
    config.dtype = config.dtype or whole.dtype
    # What is held here is expanded as it is loaded, and there is no gate to report on.
    vars(config).pop("quantization_config", None)
    config.output_router_logits = False

    keys = {path.split(".")[-1] for path in fixed} | {"text_config"}
    rest = {}
    for name, value in kwargs.items():
        if name in keys or config.attribute_map.get(name) in keys:
            raise ValueError(f"{name} cannot be changed: the router's value counts")
        if hasattr(config, name):
            setattr(config, name, value)
        else:
            rest[name] = value
    return config, rest


def _share_embeddings(weights: dict[str, torch.Tensor]) -> None:
    """Under an untied head, transformers 5 also unties these, which version 4 saved only once."""
    for root in ("", "model."):
        if (shared := weights.get(root + "shared.weight")) is not None:
            for stack in ("encoder", "decoder"):
                weights.setdefault(f"{root}{stack}.embed_tokens.weight", shared)


def _local_names(
    checkpoint: Checkpoint, adapter: Adapter, blocks: tuple[str, ...], layer_count: int
) -> list[str]:
    """The text model's tensors, but for its MoE blocks and any extra prediction layers."""

    def is_local(name: str) -> bool:
        layer = re.search(r"(?<!coder\.)\blayers\.(\d+)\.", name)
        is_extra = layer is not None and int(layer[1]) >= layer_count
        return name.startswith(adapter.text_prefix) and not name.startswith(blocks) and not is_extra

    return list(filter(is_local, checkpoint.names()))

"""Has transformers load a model without its experts."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch
import transformers

from moegate.client.blocking_client import Client
from moegate.client.channel import DEFAULT_ROUTER
from moegate.client.errors import CheckpointMismatchError
from moegate.layers.remote_moe import RemoteMoE
from moegate.models import adapters, checkpoint, dense_weights
from moegate.models.families import FAMILIES
from moegate.models.remote_block import take_routing_options
from moegate.models.remote_model import model_class_for, refuse_router_logits
from moegate.native import linear
from moegate.native.pool import LocalClient


def from_pretrained(
    model: str | os.PathLike[str],
    router: Client | str = DEFAULT_ROUTER,
    *,
    dtype: torch.dtype | str = "auto",
    timeout: float | None = None,
    **kwargs: Any,
) -> Any:
    """Returns a language model whose MoE blocks call a router. It is for inference only.

    Args:
        model: a folder, or the id of a model in the local Hugging Face cache. It may be, or
            hold, a PEFT adapter that leaves the MoE blocks alone.
        router: the HOST:PORT of a router that serves this checkpoint, or a `Client` of it. With
            one from `moegate.up`, the Linear modules on the CPU use its kernels too.
        dtype: that of the weights held here, and so of the requests. "auto" is the checkpoint's.
        timeout: seconds allowed for each call to the router.
        **kwargs: routing options, such as `routing_top_k` and `capacity_factor`. The rest, such
            as `device_map`, go to transformers.

    Raises:
        CheckpointMismatchError: if the router serves other weights, now or at any later call.
    """
    options = take_routing_options(kwargs)
    for name in ("config", "state_dict", "gguf_file", "output_loading_info"):
        if name in kwargs:
            raise TypeError(f"from_pretrained does not take {name}")
    cache_dir = kwargs.pop("cache_dir", None)
    named = checkpoint.find_folder(os.fspath(model), kwargs.pop("revision", None), cache_dir)
    named /= kwargs.pop("subfolder", "")
    folder = adapters.find_base_model(named, cache_dir)
    stored = json.loads((folder / "config.json").read_bytes())
    variant = kwargs.get("variant")
    weights = stored.get("transformers_weights") or checkpoint.find_weights(folder, variant)
    tensors = checkpoint.locate_tensors(folder / weights)
    if (family := FAMILIES.get(stored.get("model_type"))) is None:
        raise ValueError(
            f"{folder} has model_type {stored.get('model_type')!r}, but from_pretrained takes "
            f"{', '.join(FAMILIES)}; for layers of your own, use RemoteMoE"
        )

    # A copy, since it is about to be tied to this checkpoint.
    client = copy.copy(router) if isinstance(router, Client) else Client(router)
    client.timeout = client.timeout if timeout is None else timeout
    description = client.describe()
    blocks: dict[str, RemoteMoE] = {}
    router_keys: set[str] = set()
    for layer in description.layers:
        identity = client.identify(layer.name)
        checkpoint.check_layer(identity, stored, tensors)
        router_keys.update(path.rpartition(".")[2] for path in identity.settings)
        blocks[identity.block] = RemoteMoE(client, layer.name, **options)
    if client.checkpoint_id not in ("", description.checkpoint_id):
        raise CheckpointMismatchError(f"the router does not serve {client.checkpoint_id}")
    client.checkpoint_id = description.checkpoint_id

    config = _load_config(folder, kwargs, router_keys)
    if not variant:  # transformers would not find a lone file that has another name
        config.transformers_weights = weights
    dtype = kwargs.pop("torch_dtype", dtype)
    loaded = model_class_for(config).from_pretrained(
        str(folder), family, blocks, config=config, dtype=dtype, **kwargs
    )
    if isinstance(client, LocalClient):
        linear.use_kernels(loaded, client)
    if named != folder:
        loaded.load_adapter(str(named), kwargs.get("adapter_name"))
    loaded.name_or_path = loaded.config.name_or_path = os.fspath(model)
    return loaded


def _load_config(folder: Path, kwargs: dict[str, Any], router_keys: set[str]) -> Any:
    """The text model's config. The arguments that change it leave `kwargs`."""
    whole = transformers.AutoConfig.from_pretrained(folder)
    if kwargs.get("trust_remote_code") and hasattr(whole, "auto_map"):
        raise ValueError(
            "the router cannot run a checkpoint's own code: leave out trust_remote_code"
        )
    config = whole.get_text_config()
    config.dtype = config.dtype or whole.dtype
    refuse_router_logits(kwargs.get("output_router_logits"))
    dense_weights.choose_quantizer(folder, whole, config, kwargs)
    for name in kwargs.keys() - {"quantization_config"}:
        if {name, config.attribute_map.get(name)} & {"text_config", *router_keys}:
            raise ValueError(f"{name} cannot be changed: the router's value counts")
        if hasattr(config, name):
            setattr(config, name, kwargs.pop(name))
    return config

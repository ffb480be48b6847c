"""Calls a moegate router or starts one, and runs PyTorch models whose experts are behind one."""

import importlib
import sys
from typing import TYPE_CHECKING

from moegate.client.async_client import AsyncClient
from moegate.client.blocking_client import Client
from moegate.client.channel import Access
from moegate.client.errors import (
    CheckpointMismatchError,
    DeadlineExceededError,
    InvalidRequestError,
    MoegateError,
    UnavailableError,
)
from moegate.client.reply import Reply, Routing, Stats
from moegate.native.pool import up

if TYPE_CHECKING:
    from moegate.layers.export import export as export
    from moegate.layers.remote_moe import RemoteMoE as RemoteMoE
    from moegate.layers.remote_moe import remote_layers as remote_layers
    from moegate.models.pretrained import from_pretrained as from_pretrained

__all__ = [
    "Access",
    "AsyncClient",
    "CheckpointMismatchError",
    "Client",
    "DeadlineExceededError",
    "InvalidRequestError",
    "MoegateError",
    "Reply",
    "Routing",
    "Stats",
    "UnavailableError",
    "up",
]

# A pickle records the module of each class. Recording this one lets the classes move.
for _name in __all__:
    globals()[_name].__module__ = __name__

# Pickles that users stored with version 0.1.0 look for the public classes in these modules.
for _name in ("_async_client", "_channel", "_client", "_errors", "_forward", "_remote_moe"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]

# The names that are imported on first use, each with its module and the extra that it needs.
_OPTIONAL = {
    "RemoteMoE": ("layers.remote_moe", "torch"),
    "export": ("layers.export", "torch"),
    "from_pretrained": ("models.pretrained", "transformers"),
    "remote_layers": ("layers.remote_moe", "torch"),
}


def __getattr__(name: str) -> object:
    if name not in _OPTIONAL:
        raise AttributeError(f"module 'moegate' has no attribute {name!r}")
    module, extra = _OPTIONAL[name]
    try:
        return getattr(importlib.import_module("moegate." + module), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"moegate.{name} needs {error.name}: install moegate[{extra}]") from error

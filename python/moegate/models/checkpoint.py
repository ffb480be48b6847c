"""Finds a checkpoint's files, and checks that a router serves the same ones."""

import functools
import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import safetensors
import torch

from moegate.client.errors import CheckpointMismatchError
from moegate.v1 import router_pb2


def find_folder(model: str, revision: str | None, cache_dir: str | None) -> Path:
    """`model` is a folder, or an id in the Hugging Face cache. Nothing is downloaded."""
    if Path(model).is_dir():
        return Path(model)
    cache = Path(cache_dir or huggingface_hub.constants.HF_HUB_CACHE).expanduser()
    repository = cache / ("models--" + model.replace("/", "--"))
    reference = repository / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision
    # A download of one commit writes no reference, so a lone snapshot stands for the model.
    commits = [path.name for path in repository.glob("snapshots/[!.]*") if path.is_dir()]
    found = sorted(name for name in commits if commit in (None, name))
    if len(found) > 1:
        raise ValueError(f"{model} has no main branch in the cache; set revision to one of {found}")
    if not found:
        raise FileNotFoundError(
            f"{model} is neither a folder nor in the Hugging Face cache at {cache} with revision "
            f"{revision or 'main'}; `hf download ID` puts a model there"
        )
    return repository / "snapshots" / found[0]


def find_weights(folder: Path, variant: str | None) -> str:
    """The name of the safetensors file or the index, in the order that the servers look."""
    infix = f".{variant}" if variant else ""
    usual = [f"model{infix}.safetensors", f"model.safetensors.index{infix}.json"]
    others = [path.name for path in folder.glob("[!.]*.safetensors")]
    for name in usual + (others if len(others) == 1 and not variant else []):
        if os.path.lexists(folder / name):
            return name
    raise FileNotFoundError(f"{folder} has neither {usual[0]} nor {usual[1]}")


def locate_tensors(weights: Path) -> dict[str, Path]:
    """Each tensor's file. As in transformers, an index only names the shards, and the last wins."""
    paths = [weights]
    if weights.suffix == ".json":
        shards = sorted(set(json.loads(weights.read_bytes())["weight_map"].values()))
        for shard in shards:
            if os.path.isabs(shard) or Path(os.path.normpath(shard)).parts[:1] == ("..",):
                raise ValueError(f"{weights}: shard {shard!r} is outside the model's folder")
        paths = [weights.parent / shard for shard in shards]
    return {name: path for path in paths for name in safetensors.safe_open(path, "pt").keys()}  # noqa: SIM118


def check_layer(
    identity: router_pb2.IdentifyResponse, config: dict[str, Any], tensors: dict[str, Path]
) -> None:
    """Raises unless a router's layer is the one in this config.json and these files."""
    mismatch = "the router serves another checkpoint: "
    for path, text in sorted(identity.settings.items()):
        value: Any = config
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value != json.loads(text):
            raise CheckpointMismatchError(
                f"{mismatch}its {path} is {text}, not {json.dumps(value)}"
            )
    digest, open_file = hashlib.sha256(), functools.cache(safetensors.safe_open)
    for suffix, samples in itertools.groupby(identity.samples, lambda sample: sample.tensor):
        if (name := identity.block + suffix) not in tensors:
            raise CheckpointMismatchError(f"{mismatch}it has a tensor {name}")
        # The tensor is mapped, so only the samples' pages are read.
        data = open_file(tensors[name], "pt").get_tensor(name).view(-1).view(torch.uint8).numpy()
        for sample in samples:
            digest.update(data[sample.offset : sample.offset + sample.bytes])
    if digest.hexdigest() != identity.sha256:
        raise CheckpointMismatchError(f"{mismatch}the weights of {identity.block}* differ")

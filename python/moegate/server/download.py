"""Fetches the files of a model that serving needs, once it is known that the model will fit."""

import contextlib
import json
import shutil
from pathlib import Path

import huggingface_hub.constants
from huggingface_hub.utils import validate_repo_id

from moegate.models import checkpoint
from moegate.models.families import FAMILIES

# The configuration, the index of the shards and the tokenizer. Folders hold other formats.
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken"]
_INDEX = "model.safetensors.index.json"


def format_bytes(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def _weight_files(folder: Path) -> list[str]:
    if not (folder / _INDEX).exists():
        return ["model.safetensors"]
    return sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))


def _cached_folder(model: str) -> Path | None:
    """Returns the model's snapshot, unless it is missing or a download of it was cut short."""
    with contextlib.suppress(FileNotFoundError):
        folder = checkpoint.find_folder(model, None, None)
        needed = ["config.json", *_weight_files(folder)]
        if all((folder / name).exists() for name in needed) and any(folder.glob("tokenizer*")):
            return folder
    return None


def _download(model: str, memory: int | None) -> Path:
    folder = Path(
        huggingface_hub.snapshot_download(model, allow_patterns=_SMALL_FILES, ignore_patterns="*/*")
    )
    family = json.loads((folder / "config.json").read_bytes()).get("model_type")
    if family not in FAMILIES:
        raise ValueError(f"{model} has model_type {family!r}; serve takes {', '.join(FAMILIES)}")
    names, commit = _weight_files(folder), folder.name
    files = [
        huggingface_hub.hf_hub_download(model, n, revision=commit, dry_run=True) for n in names
    ]
    size = sum(file.file_size for file in files)
    if memory is not None and size > memory:
        raise ValueError(
            f"{model} has {format_bytes(size)} of weights, but only {format_bytes(memory)} of "
            "memory is available, so it was not downloaded; --experts can hold it on other hosts"
        )
    missing = sum(file.file_size for file in files if file.will_download)
    if missing > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"{model} needs {format_bytes(missing)} of disk, but only {format_bytes(free)} is free "
            f"in {huggingface_hub.constants.HF_HUB_CACHE}; HF_HOME chooses another place"
        )
    print(f"Downloading {format_bytes(missing)} of {model}", flush=True)
    huggingface_hub.snapshot_download(model, revision=commit, allow_patterns=names)
    return folder


def find_or_download(model: str, memory: int | None) -> Path:
    """Returns the model's folder. A model that is here already needs no network.

    Args:
        model: a folder, or an id on the Hugging Face Hub.
        memory: the bytes that are available for all the weights, or None if others hold some.
    """
    if Path(model).is_dir():
        return Path(model)
    try:
        validate_repo_id(model)
    except ValueError:
        raise FileNotFoundError(f"{model} is neither a folder nor the id of a model") from None
    try:
        return _cached_folder(model) or _download(model, memory)
    except ValueError:
        raise
    except Exception as error:  # The library passes on the errors of its HTTP client.
        raise OSError(f"{model} is not a folder, and cannot be downloaded: {error}") from None

"""Fetches the files of a model that serving needs, once it is known that the model will fit."""

import contextlib
import functools
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import huggingface_hub.constants
from huggingface_hub.utils import validate_repo_id

from moegate.models import checkpoint
from moegate.models.families import FAMILIES

# The configuration, the index of the shards and the tokenizer. Folders hold other formats.
_SMALL_FILES = ["*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken"]
_INDEX = "model.safetensors.index.json"
# For each weight, from the mildest mode on.
_QUANTIZED_BITS = {"int8": 8.4, "int4": 5.0}

_log = logging.getLogger(__name__)


def format_bytes(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def _weight_files(folder: Path) -> list[str]:
    if not (folder / _INDEX).exists():
        return ["model.safetensors"]
    return sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))


def _cached_folder(model: str) -> Path | None:
    """Returns the model's snapshot, unless it is missing or lacks some weights."""
    with contextlib.suppress(FileNotFoundError):
        folder = checkpoint.find_folder(model, None, None)
        if all((folder / name).exists() for name in ["config.json", *_weight_files(folder)]):
            return folder
    return None


def _fetch_small_files(model: str, commit: str | None) -> Path:
    patterns: Any = {"allow_patterns": _SMALL_FILES, "ignore_patterns": "*/*"}
    return Path(huggingface_hub.snapshot_download(model, revision=commit, **patterns))


def _complete(model: str, folder: Path) -> Path:
    """Asks the Hub for any usual file that an earlier, partial download may have left out."""
    usual = ("generation_config.json", "tokenizer.json", "tokenizer_config.json")
    if all((folder / name).exists() for name in usual) and (
        (folder / "chat_template.jinja").exists()
        or b'"chat_template"' in (folder / "tokenizer_config.json").read_bytes()
    ):
        return folder
    try:
        _fetch_small_files(model, folder.name)
    except Exception as error:
        _log.warning("the cached %s may lack files, and the Hub was not asked: %s", model, error)
    return folder


def _check_memory(model: str, config: Any, size: int, memory: int, quantize: str | None) -> None:
    """`size` is that of the weights' files. Quantised sizes are estimates."""
    method = (config.get("quantization_config") or {}).get("quant_method")
    is_f32 = (config.get("dtype") or config.get("torch_dtype")) == "float32"
    bits = 8 if method else 32 if is_f32 else 16
    sizes = {mode: int(size * mode_bits / bits) for mode, mode_bits in _QUANTIZED_BITS.items()}
    needed = sizes[quantize] if quantize else size
    if needed <= memory:
        return
    fitting = [mode for mode in sizes if sizes[mode] <= memory and method in (None, "fp8")]
    advice = "--experts can hold it on other hosts"
    if fitting:
        advice = f"it would take {format_bytes(sizes[fitting[0]])} with --quantize {fitting[0]}"
    raise ValueError(
        f"{model} has {format_bytes(needed)} of weights, but only {format_bytes(memory)} of "
        f"memory is available, so it was not downloaded; {advice}"
    )


def _download(model: str, memory: int | None, quantize: str | None) -> Path:
    folder = _fetch_small_files(model, None)
    config = json.loads((folder / "config.json").read_bytes())
    if (family := config.get("model_type")) not in FAMILIES:
        raise ValueError(f"{model} has model_type {family!r}; serve takes {', '.join(FAMILIES)}")
    fetch: Any = functools.partial(huggingface_hub.hf_hub_download, model, revision=folder.name)
    files = [fetch(name, dry_run=True) for name in _weight_files(folder)]
    if memory is not None:
        _check_memory(model, config, sum(file.file_size for file in files), memory, quantize)
    missing = sum(file.file_size for file in files if file.will_download)
    if missing > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"{model} needs {format_bytes(missing)} of disk, but only {format_bytes(free)} is free "
            f"in {huggingface_hub.constants.HF_HUB_CACHE}; HF_HOME chooses another place"
        )
    # On this thread, and not the library's own, Ctrl-C stops a file at once.
    for number, file in enumerate(files, 1):
        size = format_bytes(file.file_size)
        print(f"Downloading {file.filename} ({size}, {number} of {len(files)})", flush=True)
        fetch(file.filename)
    return folder


def find_or_download(model: str, memory: int | None, quantize: str | None = None) -> Path:
    """Returns the model's folder. A model that is here already needs no network.

    Args:
        model: a folder, or an id on the Hugging Face Hub.
        memory: the bytes that are available for all the weights, or None if others hold some.
        quantize: the mode in which they will be held.
    """
    if Path(model).is_dir():
        return Path(model)
    try:
        validate_repo_id(model)
    except ValueError:
        raise FileNotFoundError(f"{model} is neither a folder nor the id of a model") from None
    try:
        cached = _cached_folder(model)
        return _complete(model, cached) if cached else _download(model, memory, quantize)
    except ValueError:
        raise
    except Exception as error:  # The library passes on the errors of its HTTP client.
        raise OSError(f"{model} is not a folder, and cannot be downloaded: {error}") from None

"""Reads which schemes a checkpoint's quantised matrices may have.

The router has already refused the settings that are not implemented, in
model/families/quantization.cc, so this reads only what is needed to expand a matrix.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

# A number of rows or columns that no matrix exceeds.
ALL = 1 << 30


@dataclass(frozen=True)
class Scheme:
    kind: Literal["int", "float"]
    bits: int
    # The rows and the columns that share a scale.
    rows: int = 1
    group: int = ALL
    needs_zero_points: bool = False
    needs_group_index: bool = False


@dataclass(frozen=True)
class Quantization:
    # A quant_method, or "gptq_v2". It is empty if the checkpoint is not quantised.
    container: str = ""
    schemes: tuple[Scheme, ...] = ()


def modelopt_settings(folder: Path) -> dict[str, Any]:
    """What hf_quant_config.json holds, as a quantization_config. It is empty without that file."""
    path = folder / "hf_quant_config.json"
    return json.loads(path.read_bytes()) | {"quant_method": "modelopt"} if path.exists() else {}


def parse(settings: dict[str, Any]) -> Quantization:
    """`settings` is a quantization_config, or empty."""
    settings = _without_nulls(settings)
    method = settings.get("quant_method", "modelopt" if "quant_algo" in settings else "")
    if method in ("", "mxfp4"):  # Only experts are stored in transformers' MXFP4.
        return Quantization()
    if method in ("fp8", "mxfp8"):
        schemes = [Scheme("float", 8, *settings.get("weight_block_size", (1, 32)))]
    elif method == "compressed-tensors":
        groups = settings.get("config_groups", {}).values()
        schemes = [_compressed_scheme(group["weights"]) for group in groups if "weights" in group]
    elif method == "modelopt":
        settings = settings.get("quantization", settings)
        mixed = settings.get("quant_algo", "").upper() == "MIXED_PRECISION"
        layers = settings.get("quantized_layers", {}).values() if mixed else [settings]
        schemes = [_modelopt_scheme(each["quant_algo"]) for each in layers if "quant_algo" in each]
    elif method in ("awq", "gptq"):
        overrides = [{}, *settings.get("dynamic", {}).values()]
        schemes = [_integer_scheme(settings | override) for override in overrides]
        if settings.get("format", settings.get("checkpoint_format", "")).lower() == "gptq_v2":
            method = "gptq_v2"
    else:
        raise ValueError(f"quantization_config has the method {method!r}, which is not supported")
    return Quantization(method, tuple(dict.fromkeys(schemes)))


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(member) for key, member in value.items() if member is not None}


def _group(size: int) -> int:
    return ALL if size == -1 else int(size)


def _compressed_scheme(weights: dict[str, Any]) -> Scheme:
    strategy = weights.get("strategy", "group" if "group_size" in weights else "tensor").lower()
    rows, group = ALL if strategy == "tensor" else 1, ALL
    if strategy == "block":
        rows, group = weights["block_structure"]
    elif strategy.endswith("group"):
        group = _group(weights["group_size"])
    return Scheme(
        weights.get("type", "int").lower(),
        weights.get("num_bits", 8),
        rows,
        group,
        needs_zero_points=not weights.get("symmetric", True),
        needs_group_index=str(weights.get("actorder")).lower() in ("true", "group", "dynamic"),
    )


def _modelopt_scheme(algorithm: str) -> Scheme:
    if algorithm.upper() == "FP8":
        return Scheme("float", 8, rows=ALL)
    if algorithm.upper() in ("NVFP4", "W4A16_NVFP4"):
        return Scheme("float", 4, group=16)
    raise ValueError(f"ModelOpt's quant_algo is {algorithm!r}, which is not supported")


def _integer_scheme(settings: dict[str, Any]) -> Scheme:
    return Scheme(
        "int",
        settings.get("bits", 4),
        group=_group(settings.get("group_size", 128)),
        needs_zero_points=True,
        needs_group_index=settings.get("desc_act", False),
    )

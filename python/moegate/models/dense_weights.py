"""A transformers quantizer that expands the weights outside the MoE blocks as they load.

transformers chooses each parameter's tensors and maps them. This copies them a few rows at a time,
so that no weight is in memory twice and none changes with its file. It expands block FP8 with the
config's block size, since transformers' guess from the shapes is wrong for partial edge blocks.
"""

import math
from typing import Any

import safetensors
import torch
from transformers import ConversionOps, WeightConverter
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from moegate.native.tensors import release_pages

_METHOD = "moegate"
_CHUNK_VALUES = 1 << 18
_DTYPES = {"F8_E4M3": "float8_e4m3fn", "F16": "float16", "BF16": "bfloat16", "F32": "float32"}


def choose_quantizer(whole: Any, config: Any, kwargs: dict[str, Any]) -> None:
    """Has the text model's `config` use this quantizer, unless `kwargs` bring the caller's own."""
    stored = vars(config).pop("quantization_config", None)
    stored = getattr(whole, "quantization_config", None) or stored or {}
    if getattr(kwargs.get("quantization_config"), "dequantize", False):
        del kwargs["quantization_config"]  # It asks for what happens anyway.
    size = stored.get("weight_block_size")
    if kwargs.get("quantization_config") is None:
        config.quantization_config = {"quant_method": _METHOD, "weight_block_size": size}
    elif size:
        raise ValueError("quantization_config cannot be applied to a checkpoint that is in FP8")


class _Expand(ConversionOps):  # type: ignore[misc]
    # transformers hands tensors over as they are stored to an operation that has this.
    hf_quantizer = True

    def convert(self, tensors: Any, full_layer_name: str, model: Any, **_: Any) -> dict[str, Any]:
        """`tensors` has a matrix and perhaps its scales, each in a list under its pattern."""
        found = {"scales" if "_scale_inv" in key else "matrix": t[0] for key, t in tensors.items()}
        stored, scales = found["matrix"], found.get("scales")
        if scales is not None:
            block_rows, block_columns = model.config.quantization_config.weight_block_size
            scales = (
                (scales.float() - 127).exp2() if scales.dtype == torch.uint8 else scales.float()
            )
            scales = scales.repeat_interleave(block_rows, 0)[: len(stored)]
        matrix = torch.empty_like(stored, dtype=model.config.dtype)
        step = max(1, _CHUNK_VALUES // stored.shape[1])
        for rows in (slice(first, first + step) for first in range(0, len(stored), step)):
            part = stored[rows]
            if scales is not None:
                factors = scales[rows].repeat_interleave(block_columns, 1)[:, : part.shape[1]]
                part = factors.mul_(part.float())
            matrix[rows] = part
            release_pages(stored[rows])
        # A parameter that is offloaded keeps the dtype of its placeholder.
        placeholder = model.get_parameter(full_layer_name)
        placeholder.data = placeholder.data.to(matrix.dtype)
        return {full_layer_name: matrix}


@register_quantization_config(_METHOD)
class _Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, quant_method: str, weight_block_size: list[int] | None) -> None:
        self.quant_method, self.weight_block_size = quant_method, weight_block_size
        self.dequantize = True  # so that the loaded model is a plain one


@register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = False

    def is_serializable(self) -> bool:
        return False

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        files = [safetensors.safe_open(path, "pt") for path in kwargs["checkpoint_files"]]
        self.stored = {name: file.get_slice(name) for file in files for name in file.keys()}  # noqa: SIM118
        for name, tensor in self.stored.items():
            scaled = (
                tensor.get_dtype() in ("F8_E4M3", "F8_E5M2") or name + "_scale_inv" in self.stored
            )
            if scaled and len(tensor.get_shape()) == 2:
                self._check_scales(name)
        self.shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
        # transformers 5.17 casts a whole matrix to its parameter's dtype before `_Expand` runs.
        for name, parameter in model.named_parameters():
            if parameter.dim() == 2 and name in self.stored:
                dtype = _DTYPES.get(self.stored[name].get_dtype(), "float32")
                parameter.data = parameter.data.to(getattr(torch, dtype))

    def _check_scales(self, name: str) -> None:
        if not (block := self.quantization_config.weight_block_size):
            raise ValueError(
                f"tensor {name} is FP8 or scaled, but config.json has no weight_block_size"
            )
        shape = [
            math.ceil(a / b) for a, b in zip(self.stored[name].get_shape(), block, strict=True)
        ]
        if (scales := self.stored.get(name + "_scale_inv")) is None or scales.get_shape() != shape:
            raise ValueError(f"FP8 tensor {name} needs {name}_scale_inv of shape {shape}")

    def param_element_size(self, model: Any, _name: str, _parameter: torch.Tensor) -> int:
        return int(model.config.dtype.itemsize)

    def get_weight_conversions(self) -> list[Any]:
        ends = {".".join(n.split(".")[-2:]) for n, shape in self.shapes.items() if len(shape) == 2}
        return [WeightConverter([f"{e}$", f"{e}_scale_inv$"], e, [_Expand()]) for e in sorted(ends)]

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        # Under a quantizer, transformers 5.17 checks no shapes and casts no renamed tensors.
        for name, parameter in model.named_parameters():
            if (shape := list(parameter.shape)) != self.shapes[name]:
                raise RuntimeError(f"size mismatch: {name} is {shape}, not {self.shapes[name]}")
            if parameter.dim() != 2:
                dtype = parameter.dtype if name in self.stored else model.config.dtype
                parameter.data = parameter.data.to(dtype, copy=True)
        self.stored.clear()  # which closes the files

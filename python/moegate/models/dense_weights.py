"""A transformers quantizer that expands the weights outside the MoE blocks as they load.

transformers chooses each parameter's tensors and maps them. This copies them a few rows at a time,
so that no weight is in memory twice and none changes with its file. Quantised weights are expanded
with our own readers: transformers needs other packages for most containers, skips ModelOpt's
scales, and guesses the wrong block size for FP8 with partial edge blocks.
"""

import collections
import re
from pathlib import Path
from typing import Any

import safetensors
import torch
from transformers import ConversionOps, WeightConverter
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from moegate.models import quantization
from moegate.models.stored_matrix import CODES, COMPANIONS, UNUSED, StoredMatrix

_METHOD = "moegate"
_DTYPES = {"F8_E4M3": "float8_e4m3fn", "F16": "float16", "BF16": "bfloat16", "F32": "float32"}


def choose_quantizer(folder: Path, whole: Any, config: Any, kwargs: dict[str, Any]) -> None:
    """Has the text model's `config` use this quantizer, unless `kwargs` bring the caller's own."""
    stored = vars(config).pop("quantization_config", None)
    stored = getattr(whole, "quantization_config", None) or stored
    stored = stored or quantization.modelopt_settings(folder)
    if getattr(kwargs.get("quantization_config"), "dequantize", False):
        del kwargs["quantization_config"]  # It asks for what happens anyway.
    schemes = quantization.parse(stored).schemes
    if kwargs.get("quantization_config") is None:
        config.quantization_config = {"quant_method": _METHOD, "stored": stored}
    elif schemes:
        form = (
            "FP8" if {(s.kind, s.bits) for s in schemes} == {("float", 8)} else "a quantised format"
        )
        raise ValueError(f"quantization_config cannot be applied to a checkpoint that is in {form}")


class _Expand(ConversionOps):  # type: ignore[misc]
    # transformers hands tensors over as they are stored to an operation that has this.
    hf_quantizer = True

    def __init__(self, stored: quantization.Quantization) -> None:
        self.stored = stored

    def convert(self, tensors: Any, full_layer_name: str, model: Any, **_: Any) -> dict[str, Any]:
        """`tensors` has those of one matrix, each in a list under its pattern."""
        module, _dot, parameter = full_layer_name.rpartition(".")
        found = {key.rstrip("$").rpartition(".")[2]: t[0] for key, t in tensors.items()}
        if parameter != "weight":
            found = {"weight": found[parameter]}
        matrix = StoredMatrix(self.stored, module, found).expand(model.config.dtype)
        # A parameter that is offloaded keeps the dtype of its placeholder.
        placeholder = model.get_parameter(full_layer_name)
        placeholder.data = placeholder.data.to(matrix.dtype)
        return {full_layer_name: matrix}


@register_quantization_config(_METHOD)
class _Config(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, quant_method: str, stored: dict[str, Any]) -> None:
        self.quant_method, self.stored = quant_method, stored
        self.dequantize = True  # so that the loaded model is a plain one


@register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = False

    def is_serializable(self) -> bool:
        return False

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        files = [safetensors.safe_open(path, "pt") for path in kwargs["checkpoint_files"]]
        self.stored = {name: file.get_slice(name) for file in files for name in file.keys()}  # noqa: SIM118
        self.quantization = quantization.parse(self.quantization_config.stored)
        self._check_matrices(model, files)
        self.shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
        # transformers 5.17 casts a whole matrix to its parameter's dtype before `_Expand` runs.
        for name, parameter in model.named_parameters():
            if parameter.dim() == 2 and name in self.stored:
                dtype = _DTYPES.get(self.stored[name].get_dtype(), "float32")
                parameter.data = parameter.data.to(getattr(torch, dtype))

    def _check_matrices(self, model: Any, files: list[Any]) -> None:
        """transformers would bury an error of `_Expand` in its report, so this raises it first."""
        in_block = re.compile(model.adapter_guard.pattern).search
        modules: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for file in files:
            for name in file.keys():  # noqa: SIM118
                module, _, key = name.rpartition(".")
                if not in_block(name):
                    modules[module][key] = file
        unbiased = [
            name for name, module in model.named_modules() if getattr(module, "bias", 0) is None
        ]
        ignored = [rf"\.({'|'.join(UNUSED)})$"] if self.quantization.container else []
        for module, keys in modules.items():
            if keys.keys().isdisjoint(CODES):
                continue
            weight = self.stored.get(f"{module}.weight")
            plain = (
                weight is None
                or weight.get_dtype() in ("F16", "BF16", "F32", "F64")
                or len(weight.get_shape()) != 2
            )
            if plain and keys.keys().isdisjoint({*CODES, *COMPANIONS} - {"weight"}):
                continue
            tensors = {key: file.get_tensor(f"{module}.{key}") for key, file in keys.items()}
            StoredMatrix(self.quantization, module, tensors)
            unread = keys.keys() - {*CODES, *COMPANIONS, *UNUSED, "bias"}
            if "bias" in keys and any(f".{module}".endswith(f".{name}") for name in unbiased):
                # AutoGPTQ saves a bias of zeros for a module that has none.
                ignored.append(rf"{re.escape(module.removeprefix('language_model.'))}\.bias$")
                unread |= {"bias"} if tensors["bias"].any() else set()
            if unread:
                raise ValueError(f"tensor {module}.{min(unread)} is not used by the model")
        model._keys_to_ignore_on_load_unexpected.update(ignored)

    def param_element_size(self, model: Any, _name: str, _parameter: torch.Tensor) -> int:
        return int(model.config.dtype.itemsize)

    def get_weight_conversions(self) -> list[Any]:
        ends = {".".join(n.split(".")[-2:]) for n, shape in self.shapes.items() if len(shape) == 2}
        converters = []
        for end in sorted(ends):
            module, _, parameter = end.rpartition(".")
            keys = CODES + COMPANIONS if parameter == "weight" else (parameter,)
            patterns = [f"{module}.{key}$" for key in keys]
            converters.append(WeightConverter(patterns, end, [_Expand(self.quantization)]))
        return converters

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        # Under a quantizer, transformers 5.17 checks no shapes and casts no renamed tensors.
        for name, parameter in model.named_parameters():
            if (shape := list(parameter.shape)) != self.shapes[name]:
                raise RuntimeError(f"size mismatch: {name} is {shape}, not {self.shapes[name]}")
            if parameter.dim() != 2:
                dtype = parameter.dtype if name in self.stored else model.config.dtype
                parameter.data = parameter.data.to(dtype, copy=True)
        self.stored.clear()  # which closes the files

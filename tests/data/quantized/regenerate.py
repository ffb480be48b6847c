"""Writes the files in this folder: seeded random matrices, packed by each format's own library.

Each file holds the tensors of the modules in MODULES. Its metadata has the quantization_config, the
library's version, and a digest of each matrix as the library expands it to f32. Run it once for
each library, with that version installed:

    python regenerate.py compressed-tensors  # 0.21.0
    python regenerate.py activation-order    # compressed-tensors 0.13.0, as 0.21.0 refuses it
    python regenerate.py modelopt            # nvidia-modelopt 0.49.0
    python regenerate.py awq                 # autoawq 0.2.9
    python regenerate.py gptq                # gptqmodel 7.7.0
    python regenerate.py mxfp8               # transformers 5.27.1
"""

import functools
import hashlib
import importlib.metadata
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import save_file

# Each module's shape, and the seed of its activation order. Only a and b share an order.
MODULES = {
    "a": ((32, 64), 0),
    "b": ((32, 64), 0),
    "c": ((32, 64), 1),
    "d": ((64, 32), 2),
    "e": ((64, 32), 3),
}


def digest(matrix):
    """Adding zero turns a negative zero into a positive one."""
    assert matrix.dtype == torch.float32
    return hashlib.sha256((matrix + 0.0).contiguous().numpy()).hexdigest()


def write(name, library, config, pack):
    """`pack` takes weights and an order of their columns, and returns tensors and their meaning."""
    torch.manual_seed(0)
    tensors, digests = {}, {}
    for module, (shape, seed) in MODULES.items():
        weight = torch.randn(shape) * (0.05 + 0.2 * torch.rand(shape[0], 1))
        weight[3] = weight[3].abs()  # which has zero points of 0
        order = torch.randperm(shape[1], generator=torch.Generator().manual_seed(seed))
        stored, exact = pack(weight, order)
        # This catches a wrong call of the library. Four bits with one scale in all lose over 20%.
        assert (exact - weight).norm() < 0.3 * weight.norm(), name
        tensors |= {f"{module}.{key}": t.detach().contiguous().clone() for key, t in stored.items()}
        digests[module] = digest(exact.detach())
    version = f"{library} {importlib.metadata.version(library)}"
    about = json.dumps({"config": config, "digests": digests, "library": version})
    save_file(tensors, Path(__file__).with_name(f"{name}.safetensors"), {"about": about})


def ranges(weight, rows, columns):
    """The least and the greatest value of each block, with zero counted as one."""
    padding = (0, -weight.shape[1] % columns, 0, -weight.shape[0] % rows)
    blocks = torch.nn.functional.pad(weight, padding).unflatten(1, (-1, columns))
    blocks = blocks.unflatten(0, (-1, rows))
    return blocks.amin((1, 3)).clamp(max=0), blocks.amax((1, 3)).clamp(min=0)


def integer_grid(weight, bits, group, symmetric):
    """Scales that f16 holds, and unsigned zero points."""
    low, high = ranges(weight, 1, group)
    if symmetric:
        high = torch.maximum(high, -low)
        low = -high
    scales = ((high - low) / (2**bits - 1.5)).half().float()
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if symmetric else (-low / scales).round()
    return scales, zeros


def linear(weight):
    module = torch.nn.Linear(*reversed(weight.shape), bias=False)
    module.weight.data = weight
    return module


def compressed_config(form, **weights):
    from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme

    scheme = QuantizationScheme(targets=["Linear"], weights=weights, format=form)
    config = QuantizationConfig(
        config_groups={"group_0": scheme}, format=form, quantization_status="compressed"
    )
    return scheme, json.loads(json.dumps(config.model_dump(), default=str))


def pack_compressed(scheme, dtype, weight, _order):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization.lifecycle.forward import dequantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    args = scheme.weights
    rows = len(weight) if args.strategy == "tensor" else 1
    low, high = ranges(weight, *args.block_structure or (rows, args.group_size or weight.shape[1]))
    if args.strategy == "tensor":
        low, high = low.view(1), high.view(1)
    state, overall = {"weight": weight}, None
    if args.strategy == "tensor_group":
        overall = state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    scales, state["weight_zero_point"] = calculate_qparams(low, high, args, overall)
    state["weight_scale"] = scales.to(dtype)
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    stored = compressor.compress(state, scheme)
    if args.type == "float" and args.num_bits == 4:
        # These are the steps of `decompress`, which would round to bf16.
        codes = unpack_fp4_from_uint8(stored["weight_packed"], *weight.shape, dtype=torch.float32)
        scales = compressor._decompress_scale(stored["weight_scale"], torch.float32)
        return stored, dequantize(codes, scales, args=args, global_scale=overall)
    scales = stored["weight_scale"]
    wide = stored | {"weight_scale": scales.float() if scales.is_floating_point() else scales}
    return stored, compressor.decompress(wide, scheme)["weight"].float()


def compressed_tensors():
    int4, fp8 = {"num_bits": 4}, {"type": "float"}
    fp4, asymmetric = int4 | fp8, {"symmetric": False}
    grouped, channel = {"strategy": "group", "group_size": 16}, {"strategy": "channel"}
    tensor, block = {"strategy": "tensor"}, {"strategy": "block", "block_structure": [16, 8]}
    mx = {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}
    nv = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}
    for name, form, dtype, weights in [
        ("int4", "pack", torch.bfloat16, int4 | grouped),
        ("int4_zero_points", "pack", torch.float16, int4 | grouped | asymmetric),
        ("int4_tensor_zero_point", "pack", torch.float32, int4 | tensor | asymmetric),
        ("int8", "pack", torch.bfloat16, channel),
        ("int8_zero_points", "pack", torch.float32, grouped | asymmetric),
        ("int8_unpacked", "int", torch.bfloat16, channel | asymmetric),
        ("fp8_tensor", "float", torch.float32, fp8 | tensor),
        ("fp8_channel", "float", torch.bfloat16, fp8 | channel),
        ("fp8_block", "float", torch.bfloat16, fp8 | block),
        ("nvfp4", "nvfp4-pack", torch.float32, fp4 | nv),
        ("mxfp4", "mxfp4-pack", torch.float32, fp4 | mx),
        ("mxfp8", "mxfp8", torch.float32, fp8 | mx),
    ]:
        scheme, config = compressed_config(f"{form}-quantized", **weights)
        pack = functools.partial(pack_compressed, scheme, dtype)
        write(f"ct_{name}", "compressed-tensors", config, pack)


def activation_order():
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization.utils import calculate_qparams

    def pack(args, weight, order):
        scales, zeros = calculate_qparams(*ranges(weight[:, order], 1, 16), args)
        compressor, scales = PackedQuantizationCompressor(), scales.bfloat16()
        groups = (order.argsort() // 16).int()
        stored = {"weight_scale": scales, "weight_g_idx": groups}
        stored |= compressor.compress_weight(weight, scales, args, zero_point=zeros, g_idx=groups)
        return stored, compressor.decompress_weight(stored | {"weight_scale": scales.float()}, args)

    for name, bits, symmetric in [("ct_int4_ordered", 4, True), ("ct_int8_ordered", 8, False)]:
        scheme, config = compressed_config(
            "pack-quantized", num_bits=bits, symmetric=symmetric, group_size=16, actorder="group"
        )
        write(name, "compressed-tensors", config, functools.partial(pack, scheme.weights))


def modelopt():
    if not hasattr(torch.jit, "script"):  # ModelOpt decorates functions with it when imported.
        torch.jit.script = lambda function: function
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    def fp8(weight, _order):
        packed, scale = FP8QTensor.quantize(weight)
        stored = {"weight": packed._quantized_data, "weight_scale": scale}
        return stored | {"input_scale": torch.tensor(0.5)}, packed.dequantize(scale=scale)

    def nvfp4(weight, _order):
        packed, scales, overall = NVFP4QTensor.quantize(weight, 16)
        stored = {"weight": packed._quantized_data, "weight_scale": scales}
        stored |= {"weight_scale_2": overall, "input_scale": torch.tensor(0.5)}
        return stored, packed.dequantize(scale=scales, double_scale=overall, block_sizes={-1: 16})

    for name, pack in [("FP8", fp8), ("NVFP4", nvfp4)]:
        settings = {"quant_algo": name, "kv_cache_quant_algo": "FP8"}
        config = convert_hf_quant_config_format({"quantization": settings})
        write(f"modelopt_{name.lower()}", "nvidia-modelopt", config, pack)


def awq():
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    def pack(weight, _order):
        scales, zeros = (t.T.contiguous() for t in integer_grid(weight, 4, 16, False))
        module = WQLinear_GEMM.from_linear(linear(weight), 4, 16, scales=scales, zeros=zeros)
        exact = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, 16)
        return module.state_dict(), exact.T

    write("awq", "autoawq", AwqConfig(q_group_size=16).to_transformers_dict(), pack)


def gptq():
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import QuantizeConfig
    from gptqmodel.utils import model as versions

    def pack(config, weight, order):
        rows, columns = weight.shape
        group = columns if config.group_size == -1 else config.group_size
        order = order if config.desc_act else torch.arange(columns)
        grid = integer_grid(weight[:, order], config.bits, group, config.sym)
        module = TorchLinear(
            config.bits, config.group_size, config.sym, config.desc_act, columns, rows
        )
        module.pack_original(linear(weight), *grid, (order.argsort() // group).int())
        if config.format == "gptq":
            versions.convert_gptq_v2_to_v1_format_module(module, config)
        stored = {name: tensor.clone() for name, tensor in module.state_dict().items()}
        if config.format == "gptq":
            versions.convert_gptq_v1_to_v2_format_module(module, config.bits, torch.int32)
        module.scales = module.scales.float()
        return stored, module.dequantize_weight().T

    for name, form, bits, group, symmetric, ordered in [
        ("gptq_int4", "gptq", 4, 16, True, False),
        ("gptq_int4_ordered", "gptq", 4, 16, False, True),
        ("gptq_int8_channel", "gptq", 8, -1, False, False),
        ("gptq_v2_int4", "gptq_v2", 4, 16, False, False),
        ("gptq_v2_int8_ordered", "gptq_v2", 8, 16, True, True),
    ]:
        config = QuantizeConfig(
            bits=bits, group_size=group, sym=symmetric, desc_act=ordered, format=form
        )
        # The rest of `meta` describes the run, and has a temporary folder's name.
        settings = json.loads(json.dumps(config.to_dict() | {"meta": {}}))
        write(name, "gptqmodel", settings, functools.partial(pack, config))


def mxfp8():
    """transformers expands this format. Its tensors are plain, so they are made here."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    def pack(weight, _order):
        low, high = ranges(weight, 1, 32)
        exponents = (torch.maximum(high, -low) / 448).log2().ceil()
        codes = (weight / exponents.exp2().repeat_interleave(32, 1)).to(torch.float8_e4m3fn)
        scales = (exponents + 127).byte()
        exact = Fp8Dequantize(SimpleNamespace())._dequantize_one(codes, scales, torch.float32)
        return {"weight": codes, "weight_scale_inv": scales}, exact

    write("mxfp8", "transformers", {"quant_method": "mxfp8", "weight_block_size": [1, 32]}, pack)


if __name__ == "__main__":
    writers = (compressed_tensors, activation_order, modelopt, awq, gptq, mxfp8)
    {writer.__name__.replace("_", "-"): writer for writer in writers}[sys.argv[1]]()

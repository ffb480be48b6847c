"""Runs a model's Linear modules on the experts' kernels, with the weights in place."""

import torch
from torch.autograd import forward_ad

from moegate.layers import openmp
from moegate.native import library
from moegate.native.pool import LocalClient
from moegate.native.tensors import DTYPE_NAMES


class Linear(torch.nn.Linear):
    """Leaves to torch whatever the kernels do not do, such as gradients and other devices."""

    client: LocalClient

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        outputs, inputs = weight.shape
        if not (
            _is_plain(weight, input.dtype)
            and _is_plain(input, weight.dtype)
            and (bias is None or (_is_plain(bias, weight.dtype) and bias.shape == (outputs,)))
            and input.shape[-1:] == (inputs,)
            and inputs > 0
        ) or _torch_is_watching(input, weight):
            return super().forward(input)
        output = input.new_empty((*input.shape[:-1], outputs))
        rows = input.contiguous()
        matrix, offsets = weight.contiguous(), None if bias is None else bias.contiguous()
        self.client.use_team(openmp.team_function())
        library.extension().linear(
            self.client.threads,
            DTYPE_NAMES[weight.dtype],
            matrix.data_ptr(),
            0 if offsets is None else offsets.data_ptr(),
            outputs,
            inputs,
            rows.data_ptr(),
            rows.numel() // inputs,
            output.data_ptr(),
        )
        return output


def _is_plain(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype is dtype
        and dtype in DTYPE_NAMES
        and tensor.layout is torch.strided
    )


def _torch_is_watching(*tensors: torch.Tensor) -> bool:
    """Whether torch needs to see the product, to record, change or compile it."""
    return (
        torch.is_grad_enabled()
        or torch.compiler.is_compiling()
        or torch.is_autocast_enabled("cpu")
        or torch.overrides.has_torch_function(tensors)
        or any(_is_transformed(tensor) for tensor in tensors)
    )


def _is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it carries a tangent, or is one of the wrappers that `torch.vmap` and its kin use."""
    try:
        tensor.data_ptr()
    except RuntimeError:
        return True
    return forward_ad.unpack_dual(tensor).tangent is not None


def use_kernels(model: torch.nn.Module, client: LocalClient) -> None:
    """Makes each plain Linear of `model` one of the above."""
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
            vars(module)["client"] = client

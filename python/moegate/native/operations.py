"""What happens to one token in a model, as a list of simple operations on numbered f32 values.

Each operation writes new *slots*, numbered in order from 0, and reads earlier ones.
kernels/dense/program.h describes how such a list is run.
"""

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

Slots = npt.NDArray[np.int64]
# An array of slots, or of f32 constants.
Operand = npt.NDArray[Any]


@dataclasses.dataclass(frozen=True)
class Input:
    """Values that torch computes for each token, such as its embedding."""


@dataclasses.dataclass(frozen=True)
class RowOp:
    """An elementwise function or a mean, by its name in embedded/python/dense_methods.cc."""

    name: str


@dataclasses.dataclass(frozen=True)
class Linear:
    weight: torch.Tensor
    bias: torch.Tensor | None


@dataclasses.dataclass(frozen=True)
class Attention:
    """Its operands are the query, the key and the value. See kernels/dense/attention.h."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    scale: float
    window: int | None
    sinks: torch.Tensor | None


@dataclasses.dataclass(frozen=True)
class Experts:
    layer: str


Kind = Input | RowOp | Linear | Attention | Experts


@dataclasses.dataclass(frozen=True)
class Operation:
    """Only a RowOp may read constants, or slots that are not consecutive."""

    kind: Kind
    operands: list[Operand]
    output: range

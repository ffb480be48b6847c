"""Keeps torch's idle threads from spinning on the cores that the experts need."""

import ctypes
import functools
from collections.abc import Callable

import torch

_SOFT_PAUSE = 1  # OpenMP's omp_pause_soft.


@functools.cache
def _pause_function() -> Callable[[int], int] | None:
    """Finds the function in the OpenMP runtime that torch is linked with, if there is one."""
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


@functools.cache
def team_function() -> int:
    """Returns the address of the function that runs code on torch's threads, or 0 without one."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(function, ctypes.c_void_p).value or 0 if function else 0


def pause_threads() -> None:
    """Pauses torch's OpenMP threads, which resume at its next parallel operation."""
    if (pause := _pause_function()) is not None:
        pause(_SOFT_PAUSE)

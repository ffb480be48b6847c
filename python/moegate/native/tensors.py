"""Passes torch tensors to the compiled code."""

import ctypes
import mmap
import sys
from typing import Any

import torch

# The compiled code's names for the types that it computes with.
DTYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def bytes_of(tensor: torch.Tensor) -> Any:
    """Returns an array of the tensor's bytes, uncopied if it is contiguous."""
    return tensor.detach().contiguous().view(torch.uint8).numpy()


def release_pages(tensor: torch.Tensor) -> None:
    """Gives a contiguous tensor's memory back to the system. It must not be read again.

    The pages of a mapped file count towards the process's memory until then, and so do those that
    the allocator keeps.
    """
    start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
    length = (tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and tensor.is_cpu and length > 0:
        madvise = ctypes.CDLL(None).madvise
        madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)

"""A checkpoint's files, as the client reads them.

Tensors are read, not mapped, because mapped pages would count towards the process's memory.
"""

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch

from moegate._errors import CheckpointMismatchError
from moegate.v1 import router_pb2

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E8M0": torch.uint8,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}
_SCALE_SUFFIX = "_scale_inv"
_SCRATCH_VALUES = 1 << 20  # the longest row that the servers take


@dataclass(frozen=True)
class _Stored:
    file: BinaryIO
    offset: int
    dtype: str
    shape: list[int]

    def read_into(self, offset: int, out: Any) -> None:
        self.file.seek(self.offset + offset)
        if self.file.readinto(out) != len(out):  # type: ignore[attr-defined]
            raise ValueError(f"{self.file.name} is truncated")

    def read(self) -> torch.Tensor:
        return self.read_rows(0, torch.empty(self.shape, dtype=_DTYPES[self.dtype], device="cpu"))

    def read_rows(self, first: int, out: torch.Tensor) -> torch.Tensor:
        offset = first * math.prod(self.shape[1:]) * out.itemsize
        self.read_into(offset, out.view(-1).view(torch.uint8).numpy())
        return out


def _tensor_files(folder: Path) -> dict[Path, set[str] | None]:
    """Each with the tensors that an index takes from it, if there is one, as in the servers."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return {single: None}
    if index.exists():
        shards: dict[str, set[str]] = {}
        for tensor, shard in json.loads(index.read_bytes())["weight_map"].items():
            shards.setdefault(os.path.normpath(shard), set()).add(tensor)
        for shard in shards:
            if os.path.isabs(shard) or shard.split("/")[0] == "..":
                raise ValueError(f"{index}: shard {shard!r} is outside the model's folder")
        return {folder / shard: names for shard, names in shards.items()}
    found = list(folder.glob("[!.]*.safetensors"))
    if len(found) != 1:
        raise FileNotFoundError(f"{folder} has neither {single.name} nor {index.name}")
    return {found[0]: None}


class Checkpoint:
    def __init__(self, folder: Path, files: Mapping[BinaryIO, set[str] | None]) -> None:
        self.folder = folder
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
        self._tensors: dict[str, _Stored] = {}
        # Reused, since temporaries between the weights would leave holes in the heap.
        self._scratch = torch.empty(2, _SCRATCH_VALUES, dtype=torch.float64, device="cpu")
        for file, names in files.items():
            length = int.from_bytes(file.read(8), "little")
            if length > 100_000_000:
                raise ValueError(f"{file.name} is not a safetensors file")
            for name, entry in json.loads(file.read(length)).items():
                if name != "__metadata__" and (names is None or name in names):
                    offset = 8 + length + entry["data_offsets"][0]
                    self._tensors[name] = _Stored(file, offset, entry["dtype"], entry["shape"])

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path) -> Iterator["Checkpoint"]:
        with contextlib.ExitStack() as stack:
            files = _tensor_files(folder).items()
            yield cls(
                folder, {stack.enter_context(path.open("rb")): names for path, names in files}
            )

    def names(self) -> list[str]:
        """Of the tensors that a model takes: scales are folded into their weights."""
        return [name for name in self._tensors if not name.endswith(_SCALE_SUFFIX)]

    def stored_dtype(self) -> torch.dtype:
        """That of its largest unquantised tensor."""
        plain = [
            stored for stored in self._tensors.values() if stored.dtype in ("F16", "BF16", "F32")
        ]
        return _DTYPES[max(plain, key=lambda stored: math.prod(stored.shape)).dtype]

    def load(self, name: str, dtype: torch.dtype) -> torch.Tensor:
        """A matrix becomes `dtype`, a few rows at a time. The rest is small, and as stored."""
        stored = self._tensors[name]
        if (
            len(stored.shape) != 2
            or not _DTYPES[stored.dtype].is_floating_point
            or _DTYPES[stored.dtype] == dtype
        ):
            return stored.read()
        rows, columns = stored.shape
        scales = self._row_scales(name) if stored.dtype == "F8_E4M3" else None
        matrix = torch.empty(rows, columns, dtype=dtype, device="cpu")
        step = _SCRATCH_VALUES // columns
        for first in range(0, rows, step):
            target = matrix[first : first + step]
            raw, floats = (
                buffer.view(kind)[: target.numel()].view(target.shape)
                for buffer, kind in zip(
                    self._scratch, (_DTYPES[stored.dtype], torch.float32), strict=True
                )
            )
            part = stored.read_rows(first, raw)
            if scales is not None:
                part = floats.copy_(part)
                for index, block in enumerate(part.split(self._block()[1], 1)):
                    block *= scales[first : first + step, index, None]
            target.copy_(part)
        return matrix

    def _block(self) -> list[int]:
        return list(self.config["quantization_config"]["weight_block_size"])

    def _row_scales(self, name: str) -> torch.Tensor:
        """[rows, blocks of columns] for an FP8 matrix, whose edge blocks may be partial."""
        shape = self._tensors[name].shape
        blocks = [math.ceil(size / block) for size, block in zip(shape, self._block(), strict=True)]
        stored = self._tensors.get(name + _SCALE_SUFFIX)
        if stored is None or stored.shape != blocks:
            raise ValueError(f"FP8 tensor {name} needs {name + _SCALE_SUFFIX} of shape {blocks}")
        scales = stored.read()
        scales = (scales.float() - 127).exp2() if scales.dtype == torch.uint8 else scales.float()
        return scales.repeat_interleave(self._block()[0], 0)[: shape[0]]

    def check(self, identity: router_pb2.IdentifyResponse) -> None:
        """Raises unless a router's layer is the one in these files."""

        def mismatch(detail: str) -> CheckpointMismatchError:
            return CheckpointMismatchError(
                f"the router serves another checkpoint than {self.folder}: {detail}"
            )

        for path, text in sorted(identity.settings.items()):
            value: Any = self.config
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value != json.loads(text):
                raise mismatch(f"its {path} is {text}, not {json.dumps(value)}")
        digest = hashlib.sha256()
        for sample in identity.samples:
            name = identity.block + sample.tensor
            if name not in self._tensors:
                raise mismatch(f"it has a tensor {name}")
            data = bytearray(sample.bytes)
            try:
                self._tensors[name].read_into(sample.offset, data)
            except ValueError as error:
                raise mismatch(f"its tensor {name} is larger, or {error}") from None
            digest.update(data)
        if digest.hexdigest() != identity.sha256:
            raise mismatch(f"the weights of {identity.block}* differ")

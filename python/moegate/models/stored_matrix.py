"""Checks and expands one module's weights, as each container of quantised weights stores them.

It reads the same layouts as model/storage/containers.cc.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import torch

from moegate.models.quantization import Quantization, Scheme
from moegate.native.tensors import release_pages

# The last parts of the names of a module's tensors: its codes, what else changes its weights, and
# what only says how to round activations or the KV cache.
CODES = ("weight_packed", "qweight", "weight")
COMPANIONS = (
    *("weight_scale", "weight_scale_inv", "weight_scale_2", "weight_global_scale", "scales"),
    *("weight_zero_point", "qzeros", "weight_g_idx", "g_idx", "weight_shape"),
)
UNUSED = (
    *("activation_scale", "input_scale", "input_global_scale", "input_zero_point"),
    *("output_scale", "output_zero_point", "q_scale", "k_scale", "v_scale"),
    *("q_zero_point", "k_zero_point", "v_zero_point"),
)

_CHUNK_VALUES = 1 << 18
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_EXPONENTS = (torch.uint8, getattr(torch, "float8_e8m0fnu", torch.uint8))
_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# The nibble in which AWQ keeps each of a word's eight outputs.
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _unpack(words: torch.Tensor, bits: int, order: Sequence[int] | None = None) -> torch.Tensor:
    """Splits each element of a matrix into unsigned fields, which go side by side."""
    fields = order or range(8 * words.element_size() // bits)
    shifts = torch.tensor([bits * i for i in fields], dtype=words.dtype, device=words.device)
    return (words.unsqueeze(-1) >> shifts).bitwise_and_((1 << bits) - 1).flatten(1)


def _as_floats(scales: torch.Tensor) -> torch.Tensor:
    if scales.dtype not in _EXPONENTS:
        return scales.float()
    return (scales.view(torch.uint8).float() - 127).exp2()


class StoredMatrix:
    """The weights of one module, which may be quantised or plain.

    `tensors` has the module's tensors by the last part of their names. The constructor raises a
    ValueError that names any whose shape, type or values do not fit the checkpoint's schemes.
    """

    def __init__(
        self, quantization: Quantization, module: str, tensors: Mapping[str, torch.Tensor]
    ) -> None:
        self._container, self._module = quantization.container, module
        # Each tensor leaves this as it is accounted for.
        self._unread = {key: t for key, t in tensors.items() if key in CODES + COMPANIONS}
        self._outputs_last = self._container in ("awq", "gptq", "gptq_v2")
        self._codes_name = next((name for name in CODES if name in tensors), "weight")
        self._codes = self._take(self._codes_name)
        if self._codes.dim() != 2:
            self._fail(self._codes_name, f"has shape {list(self._codes.shape)}, and is no matrix")
        self.shape = (self._codes.shape[0], self._codes.shape[1])
        self._scheme: Scheme | None = None
        plain = self._codes.is_floating_point() and self._codes.element_size() > 1
        if not plain or self._codes_name != "weight":
            self._scheme = scheme = self._choose_scheme(quantization.schemes)
            self.shape = self._shape_under(scheme)
            self._unread.pop("weight_shape", None)
            self._scales = self._read_scales(scheme)
            self._zero_points = self._read_zero_points(scheme)
            self._group_index = self._read_group_index(scheme)
        for name in self._unread:
            self._fail(
                self._codes_name,
                f"is FP8 or scaled, but config.json has no scheme that uses {module}.{name}",
            )

    def expand(self, dtype: torch.dtype) -> torch.Tensor:
        """Copies a few rows at a time, so that no weight is in memory twice."""
        rows, columns = self.shape
        matrix = torch.empty(self.shape, dtype=dtype, device=self._codes.device)
        step = 8 * max(1, _CHUNK_VALUES // (8 * max(1, columns)))  # AWQ packs 8 rows together.
        for first in range(0, rows, step):
            part = slice(first, min(first + step, rows))
            matrix[part] = (
                self._expand_rows(self._scheme, part) if self._scheme else self._codes[part]
            )
            if self._codes_name != "qweight":
                release_pages(self._codes[part])
        return matrix

    def _expand_rows(self, scheme: Scheme, rows: slice) -> torch.Tensor:
        values = self._code_values(scheme, rows)[: rows.stop - rows.start, : self.shape[1]]
        blocks = torch.arange(rows.start, rows.stop, device=values.device) // scheme.rows
        if self._zero_points is not None:
            values -= self._zero_points[blocks].index_select(1, self._group_index)
        return self._scales[blocks].index_select(1, self._group_index).mul_(values)

    def _code_values(self, scheme: Scheme, rows: slice) -> torch.Tensor:
        """Integers are returned signed, as the zero points are."""
        codes = self._codes
        if codes.dtype == torch.uint8:
            magnitudes = torch.tensor(_FP4_MAGNITUDES, device=codes.device)
            return torch.cat([magnitudes, -magnitudes])[_unpack(codes[rows], 4).int()]
        if codes.dtype != torch.int32:
            return codes[rows].float()
        if self._container == "awq":
            words = codes[:, rows.start // 8 : _ceil_div(rows.stop, 8)]
            fields = _unpack(words, 4, _AWQ_NIBBLES).T
        else:
            fields = _unpack(codes[:, rows].T if self._outputs_last else codes[rows], scheme.bits)
        return fields.float().sub_(1 << (scheme.bits - 1))

    def _fail(self, name: str, problem: str) -> NoReturn:
        raise ValueError(f"tensor {self._module}.{name} {problem}")

    def _take(
        self, name: str, shape: Sequence[int] | None = None, dtypes: Sequence[torch.dtype] = ()
    ) -> torch.Tensor:
        if shape is not None:
            self._check_shape(name, shape)
        if (tensor := self._unread.pop(name, None)) is None:
            self._fail(name, "is missing")
        if dtypes and tensor.dtype not in dtypes:
            self._fail(name, f"is {tensor.dtype}, not {' or '.join(map(str, dtypes))}")
        return tensor if shape is None else tensor.reshape(tuple(shape))

    def _check_shape(self, name: str, shape: Sequence[int]) -> None:
        """A lone value may have any number of dimensions."""
        tensor = self._unread.get(name)
        if tensor is None or not (
            list(tensor.shape) == list(shape) or tensor.numel() == 1 == torch.Size(shape).numel()
        ):
            self._fail(self._codes_name, f"needs {self._module}.{name} of shape {list(shape)}")

    def _choose_scheme(self, schemes: Sequence[Scheme]) -> Scheme:
        fitting = [scheme for scheme in schemes if self._holds(scheme)]
        if not fitting:
            self._fail(
                self._codes_name, f"is {self._codes.dtype}, which suits no scheme in config.json"
            )
        checks: list[Callable[[Scheme], object]] = [
            self._shape_under,
            lambda scheme: self._check_shape(self._scales_name(), self._scales_shape(scheme)),
            self._check_nothing_is_missing,
        ]
        for check in checks:
            fitting = _passing(fitting, check)
        # Two group sizes can give the same number of groups.
        if len({self._layout_under(scheme) for scheme in fitting}) > 1:
            self._fail(self._scales_name(), "fits more than one scheme in config.json")
        return fitting[0]

    def _holds(self, scheme: Scheme) -> bool:
        if self._outputs_last:
            return self._codes_name == "qweight" and self._codes.dtype == torch.int32
        if scheme.kind == "int":
            return self._codes.dtype in (torch.int32, torch.int8)
        return self._codes.dtype == (torch.uint8 if scheme.bits == 4 else torch.float8_e4m3fn)

    def _shape_under(self, scheme: Scheme) -> tuple[int, int]:
        """The shape of the expanded matrix. It raises if the other tensors rule the scheme out."""
        first, second = self._codes.shape
        per_word = 32 // scheme.bits
        if self._outputs_last:
            awq = self._container == "awq"
            rows, columns = (second * per_word, first) if awq else (second, first * per_word)
            if (zeros := self._unread.get("qzeros")) is not None and zeros.dim() == 2:
                self._check_shape("qzeros", [len(zeros), _ceil_div(rows, per_word)])
            return rows, columns
        if self._codes.dtype != torch.int32:
            return first, second * (2 if self._codes.dtype == torch.uint8 else 1)
        self._check_shape("weight_shape", [2])
        rows, columns = map(int, self._unread["weight_shape"].tolist())
        if (rows, _ceil_div(columns, per_word)) != (first, second):
            self._fail("weight_shape", f"holds {[rows, columns]}, which does not fit the codes")
        return rows, columns

    def _layout_under(self, scheme: Scheme) -> tuple[int, ...]:
        rows, columns = self._shape_under(scheme)
        bits = 8 if self._codes.dtype == torch.int8 else scheme.bits
        return bits, min(scheme.rows, rows), min(scheme.group, columns)

    def _scales_name(self) -> str:
        if self._container in ("fp8", "mxfp8"):
            return "weight_scale_inv"
        return "scales" if self._outputs_last else "weight_scale"

    def _zero_points_name(self) -> str:
        return "qzeros" if self._outputs_last else "weight_zero_point"

    def _group_index_name(self) -> str:
        return "g_idx" if self._outputs_last else "weight_g_idx"

    def _scales_shape(self, scheme: Scheme) -> list[int]:
        rows, columns = self._shape_under(scheme)
        shape = [_ceil_div(rows, scheme.rows), _ceil_div(columns, scheme.group)]
        return shape[::-1] if self._outputs_last else shape

    def _check_nothing_is_missing(self, scheme: Scheme) -> None:
        for needed, name in [
            (scheme.needs_zero_points, self._zero_points_name()),
            (scheme.needs_group_index, self._group_index_name()),
        ]:
            if needed and name not in self._unread:
                self._fail(name, "is missing")

    def _read_scales(self, scheme: Scheme) -> torch.Tensor:
        """Returns [blocks of rows, groups], in f32."""
        fp4 = scheme.kind == "float" and scheme.bits == 4
        nvfp4 = fp4 and scheme.group == 16
        dtypes: Sequence[torch.dtype] = _FLOATS if scheme.kind == "int" else _FLOATS + _EXPONENTS
        if fp4:
            dtypes = [torch.float8_e4m3fn] if nvfp4 else _EXPONENTS
        # Their shape was checked when the scheme was chosen.
        stored = self._take(self._scales_name(), dtypes=dtypes)
        scales = _as_floats(stored) if stored.dim() == 2 else _as_floats(stored.reshape(1, 1))
        if not scales.isfinite().all():
            self._fail(self._scales_name(), "holds NaN or infinity")
        if nvfp4:
            multiplies = self._container == "modelopt"
            name = "weight_scale_2" if multiplies else "weight_global_scale"
            overall = self._take(name, [1], _FLOATS).float()
            scales = scales * overall if multiplies else scales / overall
            if not (overall.isfinite() and scales.isfinite().all()):
                self._fail(name, f"holds {overall.item()}, which cannot scale weights")
        return scales.T if self._outputs_last else scales

    def _read_zero_points(self, scheme: Scheme) -> torch.Tensor | None:
        """Returns signed ones, in the shape of the scales."""
        name, (blocks, groups) = self._zero_points_name(), self._scales.shape
        if (stored := self._unread.get(name)) is None:
            return None
        if scheme.kind == "float":
            # Early releases of compressed-tensors save zero points of zero for FP8.
            if not stored.float().any():
                del self._unread[name]
            return None
        packed = self._codes.dtype == torch.int32
        middle = 1 << (scheme.bits - 1) if packed else 128
        if not self._outputs_last and (stored.dtype == torch.int8 or not packed or scheme.rows > 1):
            points = self._take(name, [blocks, groups], [torch.int8]).short()
            if points.min() < -middle or points.max() >= middle:
                self._fail(name, f"holds a value that does not fit in {scheme.bits} bits")
            return points
        count = _ceil_div(blocks * scheme.bits, 32)
        if self._outputs_last:
            words = self._take(name, [groups, count], [torch.int32]).long()
        else:
            words = self._take(name, [count, groups], [torch.int32]).long().T
        if self._container == "gptq":
            # Version 1 subtracts one from every field of a word at once, so a zero point of 0
            # borrows from the next. Adding to the word undoes that.
            words += 0xFFFFFFFF // ((1 << scheme.bits) - 1)
        order = _AWQ_NIBBLES if self._container == "awq" else range(32 // scheme.bits)
        return _unpack(words, scheme.bits, order).T[:blocks].short() - middle

    def _read_group_index(self, scheme: Scheme) -> torch.Tensor:
        """Returns each column's group."""
        name, columns = self._group_index_name(), self.shape[1]
        usual = torch.arange(columns, device=self._codes.device) // scheme.group
        if name not in self._unread or scheme.kind != "int":
            return usual
        index = self._take(name, [columns], [torch.int32, torch.int64]).long()
        if not torch.equal(index.sort().values, usual):
            self._fail(name, "does not give each group its number of columns")
        return index


def _passing(schemes: Sequence[Scheme], check: Callable[[Scheme], object]) -> list[Scheme]:
    """The schemes for which `check` does not raise. If there is none, it raises the first error."""
    passed, errors = [], []
    for scheme in schemes:
        try:
            check(scheme)
            passed.append(scheme)
        except ValueError as error:
            errors.append(error)
    if not passed:
        raise errors[0]
    return passed

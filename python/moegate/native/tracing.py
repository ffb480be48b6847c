"""Derives the operations on one token from a call of a model's own `forward`.

The model runs on two tokens. Beside each tensor that depends on them, the tracer keeps a *shadow*
of the same shape, which says for each element whose token it is and in which slot. A function that
only moves elements, such as `view` or `cat`, is simply applied to the shadows too. Any other
function must be one of those below, and must do the same to both tokens without mixing them.
Otherwise the model is untraceable, and torch runs it instead.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from moegate.client.errors import MoegateError
from moegate.layers.remote_moe import RemoteMoE
from moegate.native import operations
from moegate.native.operations import Operand, Operation, RowOp, Slots
from moegate.native.tensors import DTYPE_NAMES

# A shadow's element is slot * _TOKENS + token, as an f64, so that it can be half of a complex one.
_TOKENS = 2

_MOVES = {
    *("get", "getitem", "view", "view_as", "reshape", "flatten", "unflatten", "squeeze"),
    *("unsqueeze", "transpose", "permute", "expand", "repeat", "repeat_interleave", "narrow"),
    *("cat", "concat", "stack", "split", "chunk", "unbind", "view_as_complex", "view_as_real"),
    "copy_",
}
# Every slot is an f32, so a conversion to the model's type or a wider one is left out.
_COPIES = {"to", "type_as", "float", "contiguous", "clone", "detach"}
_IN_PLACE = {"clamp_": "clamp"} | {
    spelling: name for name in ("add", "sub", "mul", "div") for spelling in (name + "_", "i" + name)
}
_QUERIES = {"get", "size", "dim", "len", "numel", "is_contiguous", "is_floating_point"}
_ELEMENTWISE = {
    **dict.fromkeys(("add", "radd"), "add"),
    **dict.fromkeys(("mul", "rmul"), "multiply"),
    **dict.fromkeys(("div", "truediv"), "divide"),
    "sub": "subtract",
    "clamp_max": "at_most",
    "clamp_min": "at_least",
    **{name: name for name in ("rsqrt", "sigmoid", "relu", "silu", "gelu")},
}


_BY_PLACE = "it treats tokens differently by their place"


class UntraceableError(Exception):
    pass


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise UntraceableError(problem)


# These rewrite a function in terms of simpler ones.


def _pow(x: Any, exponent: object) -> Any:
    _require(exponent in (2, -0.5), f"it raises to the power of {exponent}")
    return x * x if exponent == 2 else x.rsqrt()


def _clamp(x: Any, min: float | None = None, max: float | None = None) -> Any:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


def _layer_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    _require(len(shape) == 1, "it normalises over several axes")
    x = x - x.mean(-1, keepdim=True)
    x = x * ((x * x).mean(-1, keepdim=True) + eps).rsqrt()
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _dropout(x: Any, p: float, training: bool, inplace: bool) -> Any:
    _require(not training, "it is in training mode")
    return x


def _complex_product(x: Any, y: Any) -> Any:
    (a, b), (c, d) = torch.view_as_real(x).unbind(-1), torch.view_as_real(y).unbind(-1)
    return torch.view_as_complex(torch.stack((a * c - b * d, a * d + b * c), -1))


_REWRITES: dict[str, Callable[..., Any]] = {
    "neg": lambda x: x * -1,
    "square": lambda x: x * x,
    "pow": _pow,
    "clamp": _clamp,
    "layer_norm": _layer_norm,
    "dropout": _dropout,
}


def _blank_shadow(tensor: torch.Tensor) -> torch.Tensor:
    """It has the tensor's strides, so that shadows share memory exactly when their tensors do."""
    return torch.full_like(
        tensor, -1, dtype=torch.complex128 if tensor.is_complex() else torch.float64
    )


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


@dataclasses.dataclass(frozen=True)
class Source:
    """A module that torch runs in every step: the embedding, or an encoding of positions.

    Each of its arguments is a constant, or a key of the values that `compute` is given.
    """

    module: torch.nn.Module
    args: list[Any]
    kwargs: dict[str, Any]

    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str

    def compute(self, values: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        def fill(argument: Any) -> Any:
            return values[argument.name] if isinstance(argument, Source.Key) else argument

        kwargs = {name: fill(argument) for name, argument in self.kwargs.items()}
        return list(_leaves(self.module(*map(fill, self.args), **kwargs)))


@dataclasses.dataclass(frozen=True)
class Trace:
    # The embedding is first. There is one Input operation for each tensor that they return.
    sources: list[Source]
    operations: list[Operation]
    logits: Slots


class Tracer(torch.overrides.TorchFunctionMode):
    """Call `trace` once. The model's attention must call `attend`."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: list[Source] = []
        self._operations: list[Operation] = []
        # By a tensor's id: the tensor, which keeps the id taken, and its shadow.
        self._shadows: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        # What a Source may be given: the ids and the positions.
        self._step_values: dict[str, torch.Tensor] = {}
        self._dtypes = {torch.float32, torch.float64, torch.complex64}
        self._watching = True

    def trace(self, model: Any, forward: Callable[[torch.Tensor, torch.Tensor], Any]) -> Trace:
        """`forward` takes token ids and positions, both [1, tokens], and returns all the logits.

        Raises UntraceableError, and leaves the model as it was.
        """
        ids, positions = torch.zeros(1, _TOKENS, dtype=torch.long), torch.arange(_TOKENS)[None]
        self._step_values = {"ids": ids, "positions": positions}
        self._dtypes.add(model.dtype)
        with contextlib.ExitStack() as hooks:
            for module in model.modules():
                is_source = type(module).__name__.endswith("RotaryEmbedding")
                if is_source or module is model.get_input_embeddings():
                    record = self._record_source
                elif isinstance(module, RemoteMoE):
                    record = self._record_experts
                else:
                    continue
                after = functools.partial(self._after_module, record)
                hooks.enter_context(module.register_forward_pre_hook(self._before_module))
                hooks.enter_context(module.register_forward_hook(after, with_kwargs=True))
            try:
                with self:
                    logits = forward(ids, positions)
            except (IndexError, RuntimeError, TypeError, ValueError) as error:
                if isinstance(error, MoegateError):
                    raise
                # If the fault is the model's own, it comes again when torch runs the model.
                raise UntraceableError(f"tracing it failed: {error}") from error
        result = self._consecutive(logits)
        return Trace(self._sources, self._operations, result)

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        window: int | None,
        sinks: torch.Tensor | None,
    ) -> torch.Tensor:
        """Takes [1, heads, tokens, size], and returns [1, tokens, heads, size]."""
        self._watching = False
        _require(scale > 0, "its attention's scale is not positive")
        _require(id(sinks) not in self._shadows, "its sinks depend on the tokens")
        heads, (_, kv_heads, _, key_size), value_size = query.shape[1], key.shape, value.shape[3]
        kind = operations.Attention(heads, kv_heads, key_size, value_size, scale, window, sinks)
        output = query.new_zeros(1, _TOKENS, heads, value_size)
        operands = [self._consecutive(part, token_axis=2) for part in (query, key, value)]
        self._add_by_token(kind, operands, output)
        self._watching = True
        return output

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        given = [id(leaf) for leaf in _leaves([args, list(kwargs.values())])]
        uses_ids = any(id(self._step_values[name]) in given for name in ("ids", "positions"))
        if not self._watching or not (uses_ids or self._shadows.keys() & given):
            return function(*args, **kwargs)
        name = function.__name__
        name = name.strip("_") if name.startswith("__") else name
        rewrite = _REWRITES.get(name)
        if name == "mul" and args[0].is_complex():
            rewrite = _complex_product
        if name in _IN_PLACE:
            rewrite = lambda x, *a, **k: x.copy_(getattr(x, _IN_PLACE[name])(*a, **k))  # noqa: E731
        if rewrite is not None and not uses_ids:
            with self:
                return rewrite(*args, **kwargs)
        result = function(*args, **kwargs)
        if name not in _QUERIES or isinstance(result, torch.Tensor):
            _require(not uses_ids, f"it calls {name} on the token ids or the positions")
            self._record(name, function, args, kwargs, result)
        return result

    def _record(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        if name in _MOVES:
            self._record_move(function, args, kwargs, result)
        elif name in _COPIES:
            _require(result.is_cpu, "it uses another device")
            _require(result.dtype in self._dtypes, f"it converts to {result.dtype}")
            if id(args[0]) in self._shadows:  # Otherwise a constant took a traced tensor's type.
                shadow = self._shadow(args[0])
                if result.data_ptr() != args[0].data_ptr():
                    shadow = _blank_shadow(result).copy_(shadow)
                self._shadows[id(result)] = result, shadow
        elif name == "new_empty":
            self._shadows[id(result)] = result, _blank_shadow(result)
        elif name in _ELEMENTWISE:
            options = {k: v for k, v in kwargs.items() if v is not False and v != "none"}
            operation = _ELEMENTWISE[name]
            if name == "gelu" and options.pop("approximate", None):
                operation = "gelu_pytorch_tanh"
            _require(not options and len(args) <= 2, f"it gives {name} further arguments")
            self._record_elementwise(RowOp(operation), args, result)
        elif name == "mean":
            axes = [*_leaves([args[1:2], kwargs.get("dim", ())])]
            _require(axes in ([-1], [args[0].dim() - 1]), "it takes a mean over another axis")
            shadow = self._shadow(args[0])
            tokens = shadow[..., :1] % _TOKENS
            operand = self._operand(args[0], tokens.expand_as(shadow))
            self._add(RowOp("mean"), [operand], result, tokens.view(result.shape))
        elif name == "linear":
            x, weight, bias = (*args, kwargs.get("bias"))[:3]
            constant = not self._shadows.keys() & {id(weight), id(bias)}
            _require(constant and weight.dtype in DTYPE_NAMES, "a Linear has unusual weights")
            _require(x.numel() == _TOKENS * x.shape[-1], "a Linear takes parts of a token")
            self._add_by_token(operations.Linear(weight, bias), [self._consecutive(x)], result)
        else:
            raise UntraceableError(f"it calls {name}")

    def _record_move(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        def swap(value: Any) -> Any:
            if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
                return type(value)(map(swap, value))
            return self._shadow(value) if isinstance(value, torch.Tensor) else value

        try:
            moved = function(*swap(args), **{key: swap(value) for key, value in kwargs.items()})
        except RuntimeError as error:
            raise UntraceableError(f"it moves values in an unusual way: {error}") from None
        for tensor, shadow in zip(_leaves(result), _leaves(moved), strict=True):
            _require(shadow.dtype in (torch.float64, torch.complex128), "it reinterprets bits")
            self._shadows[id(tensor)] = tensor, shadow

    def _record_elementwise(self, kind: RowOp, args: Any, result: torch.Tensor) -> None:
        _require(not result.is_complex(), "it computes with complex numbers")
        traced = next(argument for argument in args if id(argument) in self._shadows)
        tokens = self._shadow(traced).expand(result.shape) % _TOKENS
        self._add(kind, [self._operand(argument, tokens) for argument in args], result, tokens)

    def _before_module(self, *_: object) -> None:
        self._watching = False

    def _after_module(self, record: Any, module: Any, args: Any, kwargs: Any, output: Any) -> None:
        record(module, args, kwargs, output)
        self._watching = True

    def _record_source(self, module: Any, args: Any, kwargs: Any, output: Any) -> None:
        def describe(argument: Any) -> Any:
            if not isinstance(argument, torch.Tensor):
                return argument
            for name, value in self._step_values.items():
                if argument is value:
                    return Source.Key(name)
            # An encoding of positions takes the hidden states only for their type and device.
            _require(id(argument) in self._shadows, f"{type(module).__name__} takes other tensors")
            return Source.Key("embeddings")

        described = {name: describe(argument) for name, argument in kwargs.items()}
        self._sources.append(Source(module, [*map(describe, args)], described))
        for tensor in _leaves(output):
            _require(tensor.shape[:2] == (1, _TOKENS), f"{type(module).__name__} is unusual")
            real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
            self._add_by_token(operations.Input(), [], real)
            if tensor.is_complex():
                self._shadows[id(tensor)] = tensor, torch.view_as_complex(self._shadow(real))

    def _record_experts(self, module: Any, args: Any, kwargs: Any, output: Any) -> None:
        _require(len(args) == 1 and not kwargs, "its MoE blocks take a mask")
        self._add_by_token(operations.Experts(module.layer), [self._consecutive(args[0])], output)

    def _shadow(self, tensor: torch.Tensor) -> torch.Tensor:
        _require(id(tensor) in self._shadows, "it moves constants among the tokens' values")
        return self._shadows[id(tensor)][1]

    def _operand(self, value: Any, tokens: torch.Tensor) -> Operand:
        """Returns what one token reads of `value`, for results that belong to `tokens`."""
        owners = tokens.numpy()
        values: Operand
        if id(value) in self._shadows:
            shadow = self._shadow(value).expand(tokens.shape).numpy().astype(np.int64)
            values, readers = np.divmod(shadow, _TOKENS)
            _require((shadow >= 0).all(), "it reads a tensor that it has not filled")
            _require(np.array_equal(readers, owners), "it mixes tokens outside attention")
        else:
            constant = torch.as_tensor(value).detach().float().expand(tokens.shape)
            # Two tokens cannot show how a constant that has an entry for each would go on.
            for axis, stride in enumerate(constant.stride()):
                _require(not (stride and np.diff(owners, axis=axis).any()), _BY_PLACE)
            values = constant.numpy()
        first, second = values[owners == 0], values[owners == 1]
        _require(np.array_equal(first, second), _BY_PLACE)
        return np.ascontiguousarray(first)

    def _consecutive(self, tensor: torch.Tensor, token_axis: int = -2) -> Slots:
        """Returns one token's slots, after copying them if they do not follow each other."""
        shape = [1] * tensor.dim()
        shape[token_axis] = _TOKENS
        _require(tensor.shape[token_axis] == _TOKENS, "it moves the axis of the tokens")
        slots = self._operand(tensor, torch.arange(_TOKENS).view(shape).expand(tensor.shape))
        # Each operation's result gets a place of its own.
        starts = (each.output.start for each in self._operations)
        if (np.diff(slots) == 1).all() and not any(slots[0] < at <= slots[-1] for at in starts):
            return slots
        return np.array(self._append(RowOp("copy"), [slots], len(slots)))

    def _append(self, kind: operations.Kind, operands: list[Operand], count: int) -> range:
        first = self._operations[-1].output.stop if self._operations else 0
        self._operations.append(Operation(kind, operands, range(first, first + count)))
        return self._operations[-1].output

    def _add(
        self,
        kind: operations.Kind,
        operands: list[Operand],
        result: torch.Tensor,
        tokens: torch.Tensor,
    ) -> None:
        """Appends an operation that gives `result`, whose elements belong to `tokens`."""
        output = self._append(kind, operands, result.numel() // _TOKENS)
        shadow = _blank_shadow(result)
        for token in range(_TOKENS):
            codes = np.arange(output.start, output.stop) * _TOKENS + token
            shadow.numpy()[tokens.numpy() == token] = codes
        self._shadows[id(result)] = result, shadow

    def _add_by_token(
        self, kind: operations.Kind, operands: list[Operand], result: torch.Tensor
    ) -> None:
        """The same, for a result that has all of one token's elements before the other's."""
        tokens = torch.arange(_TOKENS).repeat_interleave(result.numel() // _TOKENS)
        self._add(kind, operands, result, tokens.view(result.shape))

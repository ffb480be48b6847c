"""Builds the compiled program of a traced model, and runs it."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from moegate.client.blocking_client import Client
from moegate.native import library, operations
from moegate.native.operations import Operand, Operation, Slots
from moegate.native.pool import LocalClient
from moegate.native.tensors import DTYPE_NAMES, bytes_of, release_pages
from moegate.native.tracing import Trace

# Program::kOutputPadding. It also keeps each result at the start of a cache line.
_PADDING = 32
# A matrix moves into the program in parts of this size, so it is never in memory twice.
_PART_BYTES = 32 << 20


def _reads_slots(operand: Operand) -> bool:
    return operand.dtype == np.int64


def _place_slots(trace: Trace) -> Slots:
    """Returns each slot's place in a row, where a result makes way once it is no longer read.

    The inputs come first, side by side.
    """
    steps = trace.operations
    writers = np.repeat(np.arange(len(steps)), [len(step.output) for step in steps])
    last_read = np.arange(len(steps))
    for index, step in enumerate(steps):
        for operand in filter(_reads_slots, step.operands):
            last_read[writers[operand]] = index
    last_read[writers[trace.logits]] = len(steps)

    places = np.empty(len(writers), np.int64)
    # The start, the end and the last reader of each result that is in the row.
    held: list[tuple[int, int, int]] = []
    inputs = [i for i, step in enumerate(steps) if isinstance(step.kind, operations.Input)]
    for index in inputs + [i for i in range(len(steps)) if i not in inputs]:
        output, padding = steps[index].output, 1 if index in inputs else _PADDING
        held = sorted(each for each in held if index in inputs or each[2] >= index)
        start, size = 0, -(-len(output) // padding) * padding
        for taken_start, taken_end, _ in held:
            if start + size > taken_start:
                start = -(-taken_end // padding) * padding
        held.append((start, start + size, last_read[index]))
        places[output.start : output.stop] = np.arange(start, start + len(output))
    return places


def _floats(tensor: torch.Tensor | None) -> Any:
    return b"" if tensor is None else bytes_of(tensor.float())


class Cache:
    """One sequence's keys and values. The first `length` positions are valid."""

    def __init__(self, handle: object, length: int = 0) -> None:
        self.handle, self.length = handle, length

    def copy_prefix(self, length: int) -> "Cache":
        return Cache(library.extension().copy_cache(self.handle, length), length)


class Program:
    """Takes over the weights of the traced model's Linear modules, which then cannot be called.

    One thread at a time may use it.

    Args:
        trace: the model's operations.
        dtype: the type of the caches, and of the requests to `client`.
        client: computes the MoE blocks.
        threads: see `library.new_threads`.
        check_options: gets the routing options of each reply from a remote router, and may raise.
        quantize: whether the matrices are quantised to 8 bits.

    Attributes:
        position_bytes: the memory for each position of a cache.
    """

    def __init__(
        self,
        trace: Trace,
        dtype: torch.dtype,
        client: Client,
        threads: object,
        check_options: Callable[[Any], object],
        quantize: bool,
    ) -> None:
        self._extension = library.extension()
        self._sources, self._dtype, self._quantize = trace.sources, dtype, quantize
        self._client, self._check_options = client, check_options
        self._experts: object = client.pool if isinstance(client, LocalClient) else self._ask_router
        inputs = sum(
            len(step.output) for step in trace.operations if isinstance(step.kind, operations.Input)
        )
        self._handle = self._extension.new_program(DTYPE_NAMES[dtype], inputs, threads)
        # How many users each matrix has left. An output head may share the embedding's.
        users = collections.Counter(
            [weight.data_ptr() for source in trace.sources for weight in source.module.parameters()]
            + [
                step.kind.weight.data_ptr()
                for step in trace.operations
                if isinstance(step.kind, operations.Linear)
            ]
        )
        places = _place_slots(trace)
        for step in trace.operations:
            self._add(step, places, users)
        self._logits = int(places[trace.logits[0]]), len(trace.logits)
        self.position_bytes: int = self._extension.new_cache(self._handle)[1]

    def new_cache(self) -> Cache:
        return Cache(self._extension.new_cache(self._handle)[0])

    @torch.no_grad()
    def run(
        self, ids: torch.Tensor, positions: torch.Tensor, pieces: Sequence[tuple[Cache, int, int]]
    ) -> torch.Tensor:
        """Computes new tokens, and returns the wanted logits: f32, [wanted, vocabulary].

        Args:
            ids, positions: [1, tokens], with the pieces end to end.
            pieces: for each sequence, its cache, how many new tokens it has, and for how many of
                the last of them logits are wanted. The caller updates the cache's length.
        """
        values = {"ids": ids, "positions": positions}
        inputs: list[torch.Tensor] = []
        for source in self._sources:
            inputs += source.compute(values)
            values["embeddings"] = inputs[0]
        reals = (torch.view_as_real(part) if part.is_complex() else part for part in inputs)
        rows = torch.cat([part[0].flatten(1) for part in reals], 1).float()
        logits = torch.empty(sum(piece[2] for piece in pieces), self._logits[1])
        self._extension.run(
            self._handle,
            [(cache.handle, cache.length, tokens, wanted) for cache, tokens, wanted in pieces],
            rows.numpy(),
            self._experts,
            *self._logits,
            logits.numpy(),
        )
        return logits

    def _ask_router(self, layer: str, data: bytearray, count: int) -> Any:
        rows = torch.frombuffer(data, dtype=self._dtype).view(count, -1)
        reply = self._client.forward(layer, rows, return_routing=False)
        self._check_options(reply.options)
        return bytes_of(reply.output)

    def _add(self, step: Operation, places: Slots, users: collections.Counter[int]) -> None:
        extension, handle, kind = self._extension, self._handle, step.kind
        output, count = int(places[step.output.start]), len(step.output)
        if isinstance(kind, operations.RowOp):
            operands: list[tuple[Any, Any]] = [
                (places[each].astype(np.int32), b"") if _reads_slots(each) else (b"", each)
                for each in step.operands
            ]
            extension.add_row_op(handle, kind.name, output, count, *[*operands, (b"", b"")][:2])
            return
        starts = [int(places[operand[0]]) for operand in step.operands]
        if isinstance(kind, operations.Linear):
            users[kind.weight.data_ptr()] -= 1
            self._add_linear(kind, starts[0], output, users[kind.weight.data_ptr()] == 0)
        elif isinstance(kind, operations.Attention):
            shape = kind.heads, kind.kv_heads, kind.key_size, kind.value_size
            rest = kind.scale, kind.window or 0, _floats(kind.sinks)
            extension.add_attention(handle, *shape, *rest, *starts, output)
        elif isinstance(kind, operations.Experts):
            extension.add_experts(handle, kind.layer, count, starts[0], output)

    def _add_linear(
        self, linear: operations.Linear, input: int, output: int, is_last_user: bool
    ) -> None:
        weight, bias = linear.weight.detach().contiguous(), linear.bias
        step = max(_PART_BYTES // weight[0].nbytes // _PADDING, 1) * _PADDING
        for first in range(0, len(weight), step):
            rows = slice(first, first + step)
            self._extension.add_linear(
                self._handle,
                DTYPE_NAMES[weight.dtype],
                bytes_of(weight[rows]),
                weight.shape[1],
                _floats(None if bias is None else bias[rows]),
                input,
                output + first,
                self._quantize,
            )
            if is_last_user:
                release_pages(weight[rows])

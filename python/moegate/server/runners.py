"""Runs a model's `forward` on the next tokens of several sequences."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
import transformers

from moegate.layers.remote_moe import remote_layers
from moegate.models.padding import depends_on_batch
from moegate.native.program import Program
from moegate.native.tracing import Trace, Tracer, UntraceableError
from moegate.server import packed_attention
from moegate.server.packed_attention import KeyValues

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Piece:
    """Tokens that follow those in a sequence's cache. Logits are wanted for the last `wanted`."""

    cache: Any
    tokens: Sequence[int]
    wanted: int


class Runner(Protocol):
    # Whether a prompt may be computed in chunks, and start from a copy of another's cache.
    packs: bool

    def new_cache(self) -> Any: ...

    def cache_bytes(self, cache: Any) -> int:
        """Returns the memory for each position of a cache that has been used once."""

    def forward(self, pieces: Sequence[Piece]) -> list[torch.Tensor]:
        """Extends each cache, and returns each piece's logits: f32, [wanted, vocabulary].

        After an exception, the caches must not be used again.
        """


class BatchDependentRoutingError(ValueError):
    pass


def _check_routing(options: Mapping[str, float | str]) -> None:
    if depends_on_batch(options):
        raise BatchDependentRoutingError(
            "the router's rule depends on a token's batch mates, so callers would change each "
            "other's answers; start it without a capacity, Expert Choice, gshard or epsilon"
        )


def _pack(pieces: Sequence[Piece]) -> tuple[list[int], list[int]]:
    """Returns the pieces' tokens end to end, and their positions."""
    tokens: list[int] = []
    positions: list[int] = []
    for piece in pieces:
        tokens += piece.tokens
        positions += range(piece.cache.length, piece.cache.length + len(piece.tokens))
    return tokens, positions


def _unpack(pieces: Sequence[Piece], logits: torch.Tensor) -> list[torch.Tensor]:
    """Marks the pieces as computed, and returns each one's logits."""
    for piece in pieces:
        piece.cache.length += len(piece.tokens)
    return list(torch.split(logits, [piece.wanted for piece in pieces]))


class _Model:
    """Calls a model, and makes sure that the router treated each token by itself."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._layer = next(iter(remote_layers(model).values()))

    def _call(self, tokens: Sequence[int], **arguments: Any) -> torch.Tensor:
        logits: torch.Tensor = self._model(self._tensor(tokens)[None], **arguments).logits[0]
        # This is checked every time, since a router may restart with other flags.
        if self._layer.last_routing is not None:
            _check_routing(self._layer.last_routing.options)
        return logits.to("cpu", torch.float32)

    def _tensor(self, values: Sequence[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)


class PackedRunner(_Model):
    """Computes all the pieces in one call, so each layer makes one request to the router."""

    packs = True

    def __init__(self, model: Any, windows: Sequence[int | None]) -> None:
        super().__init__(model)
        model.set_attn_implementation(packed_attention.NAME)
        self._windows = windows

    def new_cache(self) -> KeyValues:
        return KeyValues()

    def cache_bytes(self, cache: KeyValues) -> int:
        return sum(part[:, :, 0].nbytes for pair in cache.layers.values() for part in pair)

    def forward(self, pieces: Sequence[Piece]) -> list[torch.Tensor]:
        tokens, positions = _pack(pieces)
        ends = itertools.accumulate(len(piece.tokens) for piece in pieces)
        kept = [range(end - piece.wanted, end) for piece, end in zip(pieces, ends, strict=True)]
        caches, lengths = [each.cache for each in pieces], [len(each.tokens) for each in pieces]
        logits = self._call(
            tokens,
            position_ids=self._tensor(positions)[None],
            logits_to_keep=self._tensor([*itertools.chain(*kept)]),
            use_cache=False,
            packed_attend=functools.partial(packed_attention.attend_packed, caches, lengths),
            packed_windows=self._windows,
        )
        return _unpack(pieces, logits)

    def trace(self) -> Trace:
        """Raises UntraceableError if the model does something that a program cannot."""
        tracer = Tracer()

        def forward(ids: torch.Tensor, positions: torch.Tensor) -> Any:
            return self._model(
                ids,
                position_ids=positions,
                use_cache=False,
                packed_attend=lambda _layer, *arguments: tracer.attend(*arguments),
                packed_windows=self._windows,
            ).logits

        with torch.no_grad():
            trace = tracer.trace(self._model, forward)
        if self._layer.last_routing is not None:
            _check_routing(self._layer.last_routing.options)
        return trace


class ProgramRunner:
    """Computes all the pieces in one call of a compiled program, with no Python in between."""

    packs = True

    def __init__(self, program: Program) -> None:
        self._program = program

    def new_cache(self) -> Any:
        return self._program.new_cache()

    def cache_bytes(self, cache: Any) -> int:
        return self._program.position_bytes

    def forward(self, pieces: Sequence[Piece]) -> list[torch.Tensor]:
        ids, positions = torch.tensor(_pack(pieces))[:, None]
        sizes = [(piece.cache, len(piece.tokens), piece.wanted) for piece in pieces]
        return _unpack(pieces, self._program.run(ids, positions, sizes))


class PlainRunner(_Model):
    """Computes one piece at a time, with the model's own attention and cache."""

    packs = False

    def new_cache(self) -> Any:
        return transformers.DynamicCache(config=self._model.config)

    def cache_bytes(self, cache: Any) -> int:
        return sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)

    def forward(self, pieces: Sequence[Piece]) -> list[torch.Tensor]:
        return [
            self._call(
                piece.tokens,
                past_key_values=piece.cache,
                logits_to_keep=self._tensor(
                    range(len(piece.tokens) - piece.wanted, len(piece.tokens))
                ),
                use_cache=True,
            )
            for piece in pieces
        ]


def runner_for(model: Any, threads: object | None = None, quantize: bool = False) -> Runner:
    """Takes over `model`, which may then no longer be called in the usual way.

    If it is given the compiled code's `threads`, a model on the CPU runs on those where it can,
    and its Linear modules are then quantised if `quantize`.
    """
    windows = packed_attention.sliding_windows(model.config)
    if windows is None:
        return PlainRunner(model)
    packed = PackedRunner(model, windows)
    if threads is None or model.device.type != "cpu":
        return packed
    try:
        trace = packed.trace()
    except UntraceableError as error:
        _log.warning("torch runs this model's attention, which is slower, because %s", error)
        return packed
    client = next(iter(remote_layers(model).values())).client
    return ProgramRunner(Program(trace, model.dtype, client, threads, _check_routing, quantize))


def bytes_per_token(runner: Runner) -> int:
    """Computes one token, which also shows that the router answers, and with a suitable rule."""
    cache = runner.new_cache()
    with torch.inference_mode():
        runner.forward([Piece(cache, [0], 1)])
    return runner.cache_bytes(cache)

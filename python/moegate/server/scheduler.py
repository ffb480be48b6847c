"""Continuous batching: each step computes the next tokens of every running sequence."""

import collections
import dataclasses
import logging
import threading
from collections.abc import Callable, Sequence

import torch

from moegate.client.errors import MoegateError
from moegate.server.errors import ApiError, as_api_error
from moegate.server.generation import Generation
from moegate.server.metrics import Metrics
from moegate.server.packed_attention import room_for
from moegate.server.prefix_cache import PrefixCache
from moegate.server.runners import BatchDependentRoutingError, Piece, Runner

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Limits:
    # The positions that the KV cache holds. No sequence may be longer.
    cache_tokens: int
    max_running: int
    max_waiting: int
    # The prompt tokens in one step. It bounds how long a new prompt delays the others' tokens.
    chunk_tokens: int = 256


class Scheduler:
    """Sequences start in the order in which they came.

    A sequence takes memory as it grows. When that runs out, the newest goes back to the queue, and
    is computed again later. `submit` and `cancel` are thread-safe, and one thread calls `step`.
    """

    def __init__(
        self, runner: Runner, limits: Limits, metrics: Metrics, clock: Callable[[], float]
    ) -> None:
        self.limits = limits
        self._runner, self._metrics, self._clock = runner, metrics, clock
        self._prefixes = PrefixCache()
        # It guards the rest. Only the stepping thread changes `_running`.
        self._changed = threading.Condition()
        self._waiting: collections.deque[Generation] = collections.deque()
        self._running: list[Generation] = []
        self._stopping = False
        metrics.waiting.set_function(lambda: len(self._waiting))
        metrics.running.set_function(lambda: len(self._running))

    def submit(self, generations: Sequence[Generation]) -> None:
        """Queues all of them, or raises an ApiError and queues none."""
        with self._changed:
            present = len(self._waiting) + len(self._running)
            if present + len(generations) > self.limits.max_running + self.limits.max_waiting:
                raise ApiError(429, "the queue is full; try again later", code="queue_full")
            for generation in generations:
                generation.last_token_time = self._clock()
            self._waiting += generations
            self._changed.notify()

    def cancel(self, generations: Sequence[Generation]) -> None:
        """Frees their places, by the end of the current step. Any that has ended is left alone."""
        with self._changed:
            for generation in generations:
                generation.cancelled = True
                if generation in self._waiting:
                    self._waiting.remove(generation)
                    self._metrics.ended.labels("cancelled").inc()

    def run(self) -> None:
        """Steps whenever there is work, until `stop`."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or self._waiting or self._running)
                if self._stopping:
                    return
            self.step()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()

    @torch.inference_mode()
    def step(self) -> None:
        for generation in [each for each in self._running if each.cancelled]:
            self._end(generation, "cancelled")
        try:
            self._fill_batch()
        except Exception as error:  # Copying a prefix can run out of memory.
            self._fail(list(self._running), error)
        planned = self._plan()
        if self._runner.packs:
            self._compute(planned)
        else:
            for generation, piece in planned.items():
                self._compute({generation: piece})
        used = sum(room_for(generation.computed) for generation in self._running)
        self._metrics.cache_used.set(used / self.limits.cache_tokens)
        self._metrics.cache_kept.set(self._prefixes.tokens_held() / self.limits.cache_tokens)

    def _compute(self, planned: dict[Generation, Piece]) -> None:
        """An error ends only the sequences that it concerns."""
        try:
            results = self._runner.forward(list(planned.values())) if planned else []
        except Exception as error:
            self._fail(list(planned), error)
            return
        for (generation, piece), logits in zip(planned.items(), results, strict=True):
            try:
                self._advance(generation, len(piece.tokens), logits)
            except Exception as error:
                self._fail([generation], error)

    def _tokens_needed(self) -> int:
        return sum(room_for(len(generation.tokens)) for generation in self._running)

    def _fill_batch(self) -> None:
        with self._changed:
            while self._tokens_needed() > self.limits.cache_tokens:
                newest = self._running.pop()
                newest.cache, newest.computed = None, 0
                self._waiting.appendleft(newest)
                self._metrics.preemptions.inc()
            while self._waiting and len(self._running) < self.limits.max_running:
                needed = self._tokens_needed() + room_for(len(self._waiting[0].tokens))
                if needed > self.limits.cache_tokens:
                    break
                self._running.append(self._waiting.popleft())
        for generation in self._running:
            if generation.cache is None:
                self._start(generation)
        self._prefixes.shrink_to(self.limits.cache_tokens - self._tokens_needed())

    def _start(self, generation: Generation) -> None:
        # A position whose logits are wanted has to be computed, even if it is cached.
        found = self._prefixes.take(generation.tokens[: generation.first_wanted])
        generation.cache = found or self._runner.new_cache()
        generation.computed = found.length if found else 0
        if generation.cached_tokens is None:
            generation.cached_tokens = generation.computed
            self._metrics.prompt_tokens.inc(generation.prompt_length)
            self._metrics.cached_tokens.inc(generation.computed)

    def _plan(self) -> dict[Generation, Piece]:
        planned = {}
        budget = self.limits.chunk_tokens
        for generation in self._running:
            start, end = generation.computed, len(generation.tokens)
            if end - start > 1:
                if budget <= 0:
                    continue
                end = min(end, start + budget) if self._runner.packs else end
                budget -= end - start
            wanted = max(0, end - generation.first_wanted)
            planned[generation] = Piece(generation.cache, generation.tokens[start:end], wanted)
        return planned

    def _advance(self, generation: Generation, count: int, logits: torch.Tensor) -> None:
        progress = generation.advance(count, logits)
        if progress is None:
            return
        if generation.new_tokens > 0:
            first = generation.new_tokens == 1
            now = self._clock()
            histogram = self._metrics.first_token if first else self._metrics.between_tokens
            histogram.observe(now - generation.last_token_time)
            generation.last_token_time = now
            self._metrics.generated_tokens.inc()
        if progress.finish_reason:
            self._end(generation, progress.finish_reason)
        generation.report(progress)

    def _fail(self, generations: list[Generation], error: Exception) -> None:
        if isinstance(error, MoegateError | BatchDependentRoutingError):
            _log.warning("a batch failed: %s", error)
            error = ApiError(503, str(error), code="experts_unavailable")
        failure = as_api_error(error)
        for generation in generations:
            self._end(generation, "error")
            generation.report(failure)

    def _end(self, generation: Generation, reason: str) -> None:
        with self._changed:
            self._running.remove(generation)
        if self._runner.packs and reason != "error" and generation.computed > 0:
            self._prefixes.add(generation.tokens, generation.cache)
        generation.cache = None
        self._metrics.ended.labels(reason).inc()

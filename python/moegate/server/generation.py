"""The state of one sequence that is being generated."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, Literal

import torch

from moegate.server.errors import ApiError
from moegate.server.sampling import Logprobs, Sampler, score
from moegate.server.text import TextStream


@dataclasses.dataclass(frozen=True)
class Progress:
    """What one step added to a sequence."""

    text: str
    # For the new token, if they were asked for. Under `score_prompt`, the first Progress also has
    # those of every prompt token but the first, ahead of it.
    logprobs: list[Logprobs]
    # None until the last step.
    finish_reason: Literal["stop", "length"] | None
    # Whether the model ended the text, and not a limit or a stop string.
    complete: bool = False


@dataclasses.dataclass(eq=False)
class Generation:
    """Once it has been submitted, other threads may read it only after its last report."""

    # The prompt, and then the new tokens too.
    tokens: list[int]
    max_new_tokens: int
    end_tokens: Collection[int]
    sampler: Sampler
    text: TextStream
    # Called on the scheduler's thread. Nothing follows an error or a finish_reason.
    report: Callable[[Progress | ApiError], object]
    # How many of the likeliest tokens to report, or None for no log-probabilities at all.
    top_logprobs: int | None = None
    score_prompt: bool = False

    # The scheduler sets these. `cache` holds the first `computed` tokens.
    cache: Any = None
    computed: int = 0
    cached_tokens: int | None = None
    last_token_time: float = 0
    cancelled: bool = False

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        self._logprobs: list[Logprobs] = []

    @property
    def new_tokens(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def first_wanted(self) -> int:
        """The first position whose logits are still needed. All later ones are needed too."""
        if self.score_prompt and self.new_tokens == 0:
            return len(self._logprobs)
        return len(self.tokens) - 1

    def advance(self, count: int, logits: torch.Tensor) -> Progress | None:
        """Takes the wanted logits of the next `count` tokens. Returns None within the prompt."""
        first = self.first_wanted
        self.computed += count
        if known := self.tokens[first + 1 : first + 1 + len(logits)]:
            self._logprobs += score(logits[: len(known)], known, self.top_logprobs or 0)
        if self.computed < len(self.tokens):
            return None
        if self.max_new_tokens == 0:
            return Progress("", self._logprobs, "length")

        token = self.sampler.choose(logits[-1], self.tokens, self.prompt_length)
        self.tokens.append(token)
        logprobs, self._logprobs = self._logprobs, []
        if self.top_logprobs is not None:
            logprobs += score(logits[-1:], [token], self.top_logprobs)
        ended, full = token in self.end_tokens, self.new_tokens == self.max_new_tokens
        text = self.text.add([] if ended else [token], last=ended or full)
        if ended or self.text.stopped:
            return Progress(text, logprobs, "stop", complete=not self.text.stopped)
        return Progress(text, logprobs, "length" if full else None)

"""Turns generated tokens into text as they come, and finds stop strings."""

from collections.abc import Sequence
from typing import Any

# How many tokens of a prompt are decoded with the first new one. Some tokenizers drop the space
# at the start of a text, and others join the bytes of several tokens into one character.
# The context must start at a whole character, which any four tokens in a row have one of.
_CONTEXT_TOKENS = range(4, 8)


class TextStream:
    """Gives out text once it is certain: no half of a character, and no start of a stop string."""

    def __init__(
        self, tokenizer: Any, context: Sequence[int], stops: Sequence[str], keep_special: bool
    ) -> None:
        self._tokenizer, self._stops, self._keep_special = tokenizer, stops, keep_special
        # The tokens of the latest text that was complete, and those that have come since.
        for count in _CONTEXT_TOKENS:
            self._context = list(context[-count:])
            if not self._decode(self._context).startswith("\ufffd"):
                break
        self._pending: list[int] = []
        self._held = ""
        self.stopped = False

    def add(self, tokens: Sequence[int], last: bool) -> str:
        """Returns the text that is now certain. After a stop string, `stopped` is true."""
        self._pending += tokens
        before, after = self._decode(self._context), self._decode(self._context + self._pending)
        if last or (len(after) > len(before) and not after.endswith("\ufffd")):
            self._held += after[len(before) :]
            self._context, self._pending = self._pending, []

        starts = [start for stop in self._stops if (start := self._held.find(stop)) >= 0]
        self.stopped = bool(starts)
        if not starts and not last:
            starts = [self._possible_start(stop) for stop in self._stops]
        end = min(starts, default=len(self._held))
        text, self._held = self._held[:end], self._held[end:]
        return text

    def _possible_start(self, stop: str) -> int:
        """Returns the first place from which the held text could still grow into `stop`."""
        start = self._held.find(stop[0])
        while start >= 0 and not stop.startswith(self._held[start:]):
            start = self._held.find(stop[0], start + 1)
        return len(self._held) if start < 0 else start

    def _decode(self, tokens: list[int]) -> str:
        return decode(self._tokenizer, tokens, self._keep_special)


def decode(tokenizer: Any, tokens: Sequence[int], keep_special: bool = True) -> str:
    text: str = tokenizer.decode(
        tokens, skip_special_tokens=not keep_special, clean_up_tokenization_spaces=False
    )
    return text

"""Keeps the keys and values of finished sequences, for prompts that start in the same way."""

import os
from collections.abc import Sequence
from typing import Protocol

from moegate.server.packed_attention import room_for


class KeyValues(Protocol):
    length: int

    def copy_prefix(self, length: int) -> "KeyValues": ...


class PrefixCache:
    def __init__(self) -> None:
        # Each sequence's tokens and cache, with the one to drop next at the front.
        self._entries: list[tuple[list[int], KeyValues]] = []

    def tokens_held(self) -> int:
        return sum(room_for(len(tokens)) for tokens, _ in self._entries)

    def add(self, tokens: Sequence[int], cache: KeyValues) -> None:
        self._entries.append((list(tokens[: cache.length]), cache))

    def take(self, tokens: list[int]) -> KeyValues | None:
        """Returns a cache of the longest known prefix of `tokens`, which the caller then owns."""
        shared = [len(os.path.commonprefix([tokens, known])) for known, _ in self._entries]
        length = max(shared, default=0)
        if length == 0:
            return None
        index = shared.index(length)
        known, cache = self._entries[index]
        # The next turn of a conversation repeats nearly all of it, and takes its cache over.
        # Another conversation shares only the start, and must leave the rest.
        if length < 0.9 * len(known):
            return cache.copy_prefix(length)
        del self._entries[index]
        cache.length = length
        return cache

    def shrink_to(self, tokens: int) -> None:
        excess = self.tokens_held() - tokens
        while excess > 0 and self._entries:
            excess -= room_for(len(self._entries.pop(0)[0]))

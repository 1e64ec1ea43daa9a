"""Turns a task's recordings into as many prompts as a case needs, of the length that it asks."""

import itertools
import operator
import random
from collections.abc import Iterator
from typing import NamedTuple

from replay.recordings import Recording

MARK_TOKENS = 2


class Prompt(NamedTuple):
    recording: Recording
    tokens: list[int]
    is_repeat: bool


class Prompts:
    """No two that it gives are the same, so a row's tokens tell which answer it is to get."""

    def __init__(self, words: list[int], length: int | None, shared_padding: bool):
        """Padding and marks are drawn from `words`."""
        self._words, self._length, self._shared_padding = words, length, shared_padding
        self._random = random.Random(0)
        self._padding = self._draw(length or 0)
        self._given: set[int] = set()
        self._used: set[Recording] = set()

    def cycle(self, recordings: list[Recording]) -> Iterator[Prompt]:
        recorded = [recording.prompt_token_ids for recording in recordings]
        # One amount of padding for all, or their common start would not line up in the cache.
        padding = max(0, (self._length or 0) - sum(map(len, recorded)) // len(recorded))
        fitted = [self._fit(tokens, padding) for tokens in recorded]
        for recording, tokens in itertools.cycle(zip(recordings, fitted, strict=True)):
            if padding and not self._shared_padding:
                tokens = self._draw(padding) + tokens[padding:]
            yield Prompt(recording, self._unique(tokens, fitted), recording in self._used)
            self._used.add(recording)

    def _fit(self, tokens: list[int], padding: int) -> list[int]:
        return self._padding[:padding] + tokens if padding else tokens[-(self._length or 0) :]

    def _unique(self, tokens: list[int], others: list[list[int]]) -> list[int]:
        """A repeat is marked where it parts from the others, so it is cached no more than they."""
        marked = tokens
        while (key := hash(tuple(marked))) in self._given:
            before = max((other for other in others if other < tokens), default=[])
            after = min((other for other in others if other > tokens), default=[])
            place = max(_common_length(tokens, other) for other in (before, after))
            marked = tokens[:place] + self._draw(MARK_TOKENS) + tokens[place:]
        self._given.add(key)
        return marked

    def _draw(self, count: int) -> list[int]:
        return self._random.choices(self._words, k=count)


def _common_length(one: list[int], other: list[int]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, one, other)))

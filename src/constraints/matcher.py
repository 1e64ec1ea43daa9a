"""Follows one generation through its plan, a token at a time."""

from collections.abc import Collection
from typing import Any

import numpy as np

from triton_stencil.constraints.engines import Parser
from triton_stencil.constraints.guard import Guard
from triton_stencil.constraints.vocabulary import Vocabulary


class Matcher:
    """A parser, the plan's guard, and the tokens that end the text once it is whole.

    Before then a stop token is ordinary text.
    """

    def __init__(
        self,
        parser: Parser,
        vocabulary: Vocabulary,
        guard: str | None = None,
        stop_tokens: Collection[int] = (),
    ) -> None:
        self.parser = parser
        self.vocabulary = vocabulary
        self.tokens: list[int] = []
        self.ended = False
        self._other_stops = frozenset(stop_tokens) - {vocabulary.eos}
        # A state for each token, for rollback.
        self._guards = [] if guard is None else [Guard.start(guard)]

    def consume(self, token: int) -> bool:
        """Advance by `token`, or stay and return False."""
        if self.ended or not 0 <= token < self.vocabulary.size:
            return False
        is_eos = token == self.vocabulary.eos
        text = self.vocabulary.tokens[token]
        if (is_eos or token in self._other_stops) and self.parser.is_whole():
            self.ended = True
        elif is_eos or text.startswith(self._forbidden()) or not self.parser.consume(token):
            return False
        elif self._guards:
            self._guards.append(self._guards[-1].feed(text))
        self.tokens.append(token)
        return True

    def rollback(self, count: int) -> None:
        if count <= 0:
            return
        del self.tokens[-count:]
        count -= self.ended
        self.ended = False
        if count:
            self.parser.rollback(count)
            del self._guards[-count:]

    def fill_mask(self, row: Any) -> None:
        """Write the tokens that may come next into an int32 array, a bit for each.

        At a dead end that is EOS alone, which `consume` then refuses.
        """
        self.parser.fill_mask(row)
        forbidden = self._forbidden()
        for prefix in forbidden:
            for token in self.vocabulary.starting_with(prefix):
                forbid(row, token)
        if self._other_stops and self.parser.is_whole():
            for token in self._other_stops:
                allow(row, token)
        if not row.any():
            allow(row, self.vocabulary.eos)

    def forced_tokens(self) -> list[int]:
        """What must come next, as far as it is known; EOS if the text must end."""
        if self.ended:
            return []
        if self.parser.is_finished():
            return [self.vocabulary.eos]
        return self.parser.forced_tokens(self.tokens[-1:])

    def _forbidden(self) -> tuple[bytes, ...]:
        return tuple(self._guards[-1].forbidden()) if self._guards else ()


def allow(row: Any, token: int) -> None:
    row.view(np.uint32)[token >> 5] |= 1 << (token & 31)


def forbid(row: Any, token: int) -> None:
    row.view(np.uint32)[token >> 5] &= 0xFFFFFFFF ^ (1 << (token & 31))

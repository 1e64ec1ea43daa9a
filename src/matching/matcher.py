"""Follows one generation through its plan, a token at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triton_stencil.matching.engines import Parser
from triton_stencil.matching.masks import allow, empty_mask, forbid
from triton_stencil.matching.vocabulary import Vocabulary


@dataclass(frozen=True)
class TokenRules:
    """The sampling parameters that, like a grammar, say which tokens may come next."""

    # Besides EOS. Until the text is whole they are ordinary text.
    stop_tokens: frozenset[int] = frozenset()
    min_tokens: int = 0
    bad_words: Sequence[list[int]] = ()
    # Stop tokens and EOS need not be listed.
    allowed_tokens: frozenset[int] | None = None


NO_RULES = TokenRules()


class Matcher:
    """A parser and a request's token rules, advanced together."""

    def __init__(
        self,
        parser: Parser,
        vocabulary: Vocabulary,
        rules: TokenRules = NO_RULES,
    ) -> None:
        self.parser = parser
        self.vocabulary = vocabulary
        self.tokens: list[int] = []
        self.ended = False
        self._rules = rules
        self._stops = rules.stop_tokens | {vocabulary.eos}
        self._bans_tokens = bool(rules.bad_words) or rules.allowed_tokens is not None
        # The last tokens of the bad words, by what comes before them.
        self._bad_ends: dict[tuple[int, ...], set[int]] = {}
        for *start, last in rules.bad_words:
            self._bad_ends.setdefault(tuple(start), set()).add(last)
        self._bad_lengths = {len(start) for start in self._bad_ends}
        self._allowed_mask = None
        if rules.allowed_tokens is not None:
            bits = np.zeros(len(empty_mask(vocabulary)) * 32, dtype=bool)
            bits[list(rules.allowed_tokens)] = True
            self._allowed_mask = np.packbits(bits, bitorder="little").view(np.int32)

    def consume(self, token: int) -> bool:
        """Advance by `token`, or stay and return False."""
        if self.ended or not 0 <= token < self.vocabulary.size:
            return False
        if token in self._stops and self._may_end():
            self.ended = True
        elif (
            token == self.vocabulary.eos
            or (self._bans_tokens and not self._passes_rules(token))
            or not self.parser.consume(token)
        ):
            return False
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

    def fill_mask(self, row: Any) -> None:
        """Write the tokens that may come next into an int32 array, a bit for each.

        At a dead end that is EOS alone, which `consume` then refuses.
        """
        self.parser.fill_mask(row)
        self._apply_rules(row)
        if self._may_end():
            for token in self._stops:
                allow(row, token)
        else:
            self._forbid_ending(row, (self.vocabulary.eos,))

    def forced_tokens(self) -> list[int]:
        """What the grammar says must come next, as far as it is known; EOS if it must end."""
        if self.ended:
            return []
        if self.parser.is_finished():
            return [self.vocabulary.eos]
        return self.parser.forced_tokens(self.tokens[-1:])

    def forced_bytes(self) -> bytes:
        return self.parser.forced_bytes()

    def consume_forced(self, limit: int) -> list[int]:
        """Advance over at most `limit` forced tokens, and return them."""
        start = len(self.tokens)
        while forced := self.forced_tokens()[: max(0, start + limit - len(self.tokens))]:
            if not all(map(self.consume, forced)):
                break
        return self.tokens[start:]

    def _may_end(self) -> bool:
        return len(self.tokens) >= self._rules.min_tokens and self.parser.is_whole()

    def _passes_rules(self, token: int) -> bool:
        allowed = self._rules.allowed_tokens
        return (allowed is None or token in allowed) and token not in self._bad_word_ends()

    def _apply_rules(self, row: Any) -> None:
        if self._allowed_mask is not None:
            row &= self._allowed_mask
        for token in self._bad_word_ends():
            forbid(row, token)

    def _forbid_ending(self, row: Any, stops: Iterable[int]) -> None:
        for token in stops:
            forbid(row, token)
        if not np.count_nonzero(row):
            allow(row, self.vocabulary.eos)

    def _bad_word_ends(self) -> Iterator[int]:
        for length in self._bad_lengths:
            yield from self._bad_ends.get(tuple(self.tokens[-length:]) if length else (), ())

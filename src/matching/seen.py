"""The members that an object or a set already has, as prefixes that only lead to a duplicate."""

from bisect import bisect_left, bisect_right
from contextlib import suppress
from typing import NamedTuple

from triton_stencil.matching.guard_rules import ENDLESS
from triton_stencil.matching.walker import END, TooComplex, Walker, selector

_PAST_UTF8 = b"\xff"
# No token holds the end of one member, a comma, and more than this much of the next.
_SHORT = 8


class SeenItems(NamedTuple):
    """The keys of one object or the items of one set. It is immutable, so rollback is free."""

    texts: tuple[bytes, ...] = ()
    prefixes: tuple[bytes, ...] = ()  # Sorted. One that stops at a number's end finishes with END.
    short_prefixes: tuple[bytes, ...] = ()
    languages: frozenset[int] = frozenset()  # What the prefixes were worked out for.

    def add(self, text: bytes, languages: frozenset[int], walker: Walker | None) -> "SeenItems":
        """`languages` are those of the next member."""
        texts = (*self.texts, text)
        same = languages == self.languages
        prefixes, short = (list(self.prefixes), list(self.short_prefixes)) if same else ([], [])
        for used in [text] if same else texts:
            found = []
            if walker and languages and ENDLESS not in languages:
                with suppress(TooComplex):  # The duplicate itself can still be kept out.
                    found = _Search(walker, languages, prefixes).dead_ends(used)
            found = found or [used + END if used[-1:].isdigit() else used]
            for prefix in found:
                at = bisect_left(prefixes, prefix)
                prefixes[at : bisect_left(prefixes, prefix + _PAST_UTF8)] = [prefix]
            short += [prefix for prefix in found if len(prefix) <= _SHORT]
        return SeenItems(texts, tuple(prefixes), tuple(short), languages)

    def after(self, typed: bytes) -> list[bytes]:
        """The rest of each prefix that begins with `typed`; empty if `typed` has passed one."""
        prefixes = self.prefixes
        first = bisect_right(prefixes, typed)
        if first and typed.startswith(prefixes[first - 1]):
            return [b""]
        last = bisect_left(prefixes, typed + _PAST_UTF8)
        return [prefix[len(typed) :] for prefix in prefixes[first:last]]


class _Search(NamedTuple):
    walker: Walker
    languages: frozenset[int]
    known: list[bytes]

    def dead_ends(self, text: bytes) -> list[bytes]:
        """The shortest start of `text` from which no new member can follow."""
        if END[0] not in self._next_bytes(text):
            return []
        dead = text + END
        while dead and all(
            byte == dead[-1] or self._is_known(dead[:-1] + bytes([byte]))
            for byte in self._next_bytes(dead[:-1])
        ):
            dead = dead[:-1]
        return [dead]

    def _next_bytes(self, text: bytes) -> set[int]:
        return {
            byte
            for language in self.languages
            for byte in self.walker.next_bytes(selector(language) + text)
        }

    def _is_known(self, prefix: bytes) -> bool:
        at = bisect_left(self.known, prefix)
        return self.known[at : at + 1] == [prefix]

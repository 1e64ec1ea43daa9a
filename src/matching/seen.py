"""The members that an object or a set already has, as prefixes that only lead to a duplicate."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from triton_stencil.matching.guard_rules import ENDLESS
from triton_stencil.matching.vocabulary import ENDS_NUMBER, Vocabulary
from triton_stencil.matching.walker import END, TooComplex, Walker, selector

_PAST_UTF8 = b"\xff"
# No token holds the end of one member, a comma, and more than this much of the next.
SHORT = 8


@dataclass(slots=True)
class _Index:
    """The look-up tables of one `SeenItems` at a time. They move to whichever one is asked."""

    owner: "SeenItems"
    # Sorted. One that stops at a number's end finishes with END.
    prefixes: list[bytes] = field(default_factory=list)
    entries: defaultdict[Hashable, list[bytes]] = field(default_factory=lambda: defaultdict(list))


class SeenItems:
    """The keys of one object or the items of one set. It is immutable, so rollback is free.

    Each holds one member, and shares the others and an index with those that it grew from.
    """

    __slots__ = (
        "_before",
        "_entries",
        "_index",
        "_prefix",
        "_replaced",
        "_text",
        "count",
        "languages",
        "longest",
    )

    def __init__(self, languages: frozenset[int] = frozenset()) -> None:
        self.count = 0
        self.languages = languages  # What the prefixes were worked out for.
        self.longest = 0
        self._before = self
        self._text = self._prefix = b""
        self._replaced: Sequence[bytes] = ()  # The longer prefixes that `_prefix` covers.
        self._entries: Sequence[tuple[Hashable, bytes]] = ()
        self._index: _Index | None = None

    def add(
        self, text: bytes, languages: frozenset[int], walker: Walker | None, vocabulary: Vocabulary
    ) -> "SeenItems":
        """`languages` are those of the next member."""
        if self.count and languages != self.languages:
            seen = NOTHING
            for one in [*self._texts(), text]:
                seen = seen.add(one, languages, walker, vocabulary)
            return seen
        index = self._own_index()
        prefix = None
        if walker and languages and ENDLESS not in languages:
            with suppress(TooComplex):  # The duplicate itself can still be kept out.
                prefix = _Search(walker, languages, index.prefixes).dead_end(text)
        if prefix is None:
            prefix = text + END if text[-1:].isdigit() else text
        seen = SeenItems(languages)
        seen.count, seen.longest = self.count + 1, max(self.longest, len(text))
        seen._before, seen._index, seen._text, seen._prefix = self, index, text, prefix
        seen._entries = (*_token_entries(prefix, vocabulary), *_order_entries(text))
        return seen

    def passed(self, typed: bytes) -> bytes | None:
        """The prefix that `typed` begins with."""
        prefixes = self._own_index().prefixes
        at = bisect_right(prefixes, typed)
        return prefixes[at - 1] if at and typed.startswith(prefixes[at - 1]) else None

    def goes_on(self, typed: bytes) -> bool:
        """Whether some longer prefix begins with `typed`."""
        prefixes = self._own_index().prefixes
        at = bisect_right(prefixes, typed)
        return at < len(prefixes) and prefixes[at].startswith(typed)

    def token_rests(self, typed: bytes) -> Sequence[bytes]:
        """The rest of each prefix that begins with `typed`, if one token might hold that rest.

        Those that hold a number and its end are left out: see `Vocabulary.respelling`.
        """
        if self.passed(typed) is not None:
            return ()
        return self._own_index().entries.get(typed, ())

    def token_openings(self, separator: bytes) -> Sequence[bytes]:
        """Likewise the texts that are `separator` and a whole prefix."""
        return self._own_index().entries.get((separator,), ())

    def has_length(self, length: int) -> bool:
        """Whether some member with an object in it is that long."""
        return length in self._own_index().entries

    def has_reordered(self, item: bytes) -> bool:
        """Whether some member is this one, with the keys of its objects in any order."""
        entries, letters = self._own_index().entries, _letters(item)
        return letters in entries and (letters, _with_sorted_keys(item)) in entries

    def _texts(self) -> list[bytes]:
        texts, seen = [], self
        while seen.count:
            texts.append(seen._text)
            seen = seen._before
        return texts[::-1]

    def _own_index(self) -> _Index:
        """It takes one step for each member by which this and the index's last owner differ."""
        index = self._index or _Index(self)
        if index.owner is not self:
            owner, shared, missing = index.owner, self, []
            while owner is not shared:
                if owner.count > shared.count:
                    owner._leave(index)
                    owner = owner._before
                else:
                    missing.append(shared)
                    shared = shared._before
            for seen in reversed(missing):
                seen._enter(index)
            index.owner = self
        return index

    def _enter(self, index: _Index) -> None:
        prefixes, prefix = index.prefixes, self._prefix
        covered = slice(bisect_left(prefixes, prefix), bisect_left(prefixes, prefix + _PAST_UTF8))
        self._replaced, prefixes[covered] = tuple(prefixes[covered]), [prefix]
        for key, value in self._entries:
            index.entries[key].append(value)

    def _leave(self, index: _Index) -> None:
        at = bisect_left(index.prefixes, self._prefix)
        index.prefixes[at : at + 1] = self._replaced
        for key, _ in self._entries:
            index.entries[key].pop()
            if not index.entries[key]:
                del index.entries[key]


NOTHING = SeenItems()


def _token_entries(prefix: bytes, vocabulary: Vocabulary) -> Iterator[tuple[Hashable, bytes]]:
    for start in reversed(range(max(0, len(prefix) - vocabulary.longest), len(prefix))):
        if ENDS_NUMBER.match(rest := prefix[start:]):
            return
        if len(rest) == 1 or vocabulary.may_begin_token(rest):
            yield prefix[:start], rest
    for separator in (b",", b'",') if len(prefix) <= SHORT else ():
        if vocabulary.may_begin_token(separator + prefix):
            yield (separator,), separator + prefix


def _order_entries(text: bytes) -> Iterator[tuple[Hashable, bytes]]:
    if text[:1] in b"[{" and b"{" in text and (ordered := _with_sorted_keys(text)):
        letters = _letters(text)
        yield from ((key, text) for key in (len(text), letters, (letters, ordered)))


def _letters(text: bytes) -> str:
    return bytes(sorted(text)).decode("latin-1")


def _with_sorted_keys(text: bytes) -> str | None:
    try:
        return json.dumps(json.loads(text), sort_keys=True)
    except (ValueError, RecursionError):  # The item cannot end here.
        return None


class _Search(NamedTuple):
    walker: Walker
    languages: frozenset[int]
    known: list[bytes]

    def dead_end(self, text: bytes) -> bytes | None:
        """The shortest start of `text` from which no new member can follow."""
        if END[0] not in self._next_bytes(text):
            return None
        dead = text + END
        while dead and all(
            byte == dead[-1] or self._is_known(dead[:-1] + bytes([byte]))
            for byte in self._next_bytes(dead[:-1])
        ):
            dead = dead[:-1]
        return dead

    def _next_bytes(self, text: bytes) -> set[int]:
        return {
            byte
            for language in self.languages
            for byte in self.walker.next_bytes(selector(language) + text)
        }

    def _is_known(self, prefix: bytes) -> bool:
        at = bisect_left(self.known, prefix)
        return self.known[at : at + 1] == [prefix]

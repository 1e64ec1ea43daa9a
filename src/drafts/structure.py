"""Proposes what earlier answers had at the same place: layout, keys, null or not, enum options.

Timing shows whether a draft held, so nothing of a user's text is kept, as a token or as a context.
"""

import re
from collections.abc import Callable, Hashable, Iterator

from triton_stencil.drafts.place import Kind, Place
from triton_stencil.drafts.proposer import OTHER, Clue, Proposer, share
from triton_stencil.matching.vocabulary import Vocabulary

# Past this many sightings at a place, the counts are halved, so that new habits take over.
MOST_SIGHTINGS = 64
MOST_PLACES = 1024
# A token is nearly certain after this many sightings, and so many more for each exception.
CERTAIN_SIGHTINGS, PER_EXCEPTION = 7, 28
# A token with no text in it: it may close a string, and may end by opening one.
_SYNTAX = re.compile(rb'"?(?:[\s{}\[\]:,]|""|true|false|null)*"?')
_CLOSER = re.compile(rb'"[\s{}\[\]:,]*"?')


class Habits:
    """How often each token came at each place. `OTHER` counts the tokens of free text."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, dict[int, int]] = {}

    def at(self, site: Hashable) -> dict[int, int]:
        return self._counts.get(site, {})

    def add(self, site: Hashable, token: int) -> None:
        counts = self._counts.pop(site, {})
        counts[token] = counts.get(token, 0) + 1
        if sum(counts.values()) > MOST_SIGHTINGS:
            counts = {token: count // 2 for token, count in counts.items() if count > 1}
        self._counts[site] = counts
        if len(self._counts) > MOST_PLACES:
            del self._counts[next(iter(self._counts))]


class Layouts(Proposer):
    """Punctuation and whitespace, which a model writes alike under any constraint."""

    source = "layout"

    def __init__(self, habits: Habits, vocabulary: Vocabulary) -> None:
        self._habits = habits
        self._texts = vocabulary.tokens

    def propose(self, place: Place) -> Iterator[tuple[int, Clue]]:
        if place.kind is not Kind.PROSE:
            counts = self._habits.at(self._site(place))
            total = sum(counts.values())
            for token, count in counts.items():
                yield token, (self.source, place.kind, token == OTHER, share(count, total))

    def observe(self, place: Place, token: int) -> None:
        if place.kind is not Kind.PROSE and token < len(self._texts):
            is_shared = self._is_structure(place, self._texts[token])
            self._habits.add(self._site(place), token if is_shared else OTHER)

    def _site(self, place: Place) -> Hashable:
        if not (layout := place.layout):
            return None
        is_empty, container = not place.value, layout.container
        if place.kind is Kind.SYNTAX:
            last = self._texts[place.recent[-1]] if container else b""
            return last if _CLOSER.fullmatch(last) else b"", layout.last, layout.gap, layout.indent
        return place.kind, is_empty, layout.indent, container and container.parent is None

    def _is_structure(self, place: Place, text: bytes) -> bool:
        in_string = place.kind in (Kind.STRING, Kind.LISTED)
        return bool(place.layout and (_CLOSER if in_string else _SYNTAX).fullmatch(text))


class Structures(Layouts):
    """What answers to one constraint had after each key."""

    source = "structure"

    def __init__(
        self, habits: Habits, vocabulary: Vocabulary, is_listed: Callable[[bytes], bool]
    ) -> None:
        super().__init__(habits, vocabulary)
        self._is_listed = is_listed

    def insist(self, place: Place) -> tuple[int, Clue] | None:
        counts = self._habits.at(self._site(place))
        total = sum(counts.values())
        for token, count in counts.items():
            if token != OTHER and count >= CERTAIN_SIGHTINGS + PER_EXCEPTION * (total - count):
                return token, ("certain", place.kind)
        return None

    def _site(self, place: Place) -> Hashable:
        listed = place.value if place.kind is Kind.LISTED else b""
        return place.key, listed, super()._site(place)

    def _is_structure(self, place: Place, text: bytes) -> bool:
        is_option = place.kind is Kind.LISTED and self._is_listed(place.value + text)
        return is_option or super()._is_structure(place, text)

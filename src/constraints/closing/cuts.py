"""Chooses where to cut an answer, and the tokens to put after the cut."""

import codecs
import re
from functools import cache

from triton_stencil.constraints.closing.completer import Completer, Point
from triton_stencil.constraints.grammar.tokens import special_tokens, split_at
from triton_stencil.constraints.types import SPARE_TOKENS, Cut
from triton_stencil.matching.vocabulary import Vocabulary

# Closings of one answer mostly end alike, so long ones are spelled in chunks from their end.
SPELLED_AT_ONCE = 256
_PUNCTUATION = re.compile(r"""[\s"',:{}\[\]()]+""")
_ENDS_MEMBER = re.compile(r'"?[\]}]+,')
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Cutter:
    """Follows one answer. A place is a number of its tokens, and no cut goes below `floor`."""

    def __init__(self, completer: Completer, vocabulary: Vocabulary) -> None:
        self._completer = completer
        self._vocabulary = vocabulary
        self._tokens: list[int] = []
        # For each place, with the first bytes of a character that is not yet whole.
        self._points: list[tuple[Point, bytes]] = [(completer.start, b"")]
        self._closing = cache(self._find_closing)
        self._fits = cache(self._closes_within)

    def read(self, tokens: list[int]) -> None:
        """Take the whole answer so far. Only what is new costs time."""
        if tokens[: len(self._tokens)] != self._tokens:
            del self._points[1:]
            self._closing.cache_clear()
            self._fits.cache_clear()
        self._tokens, decoder = tokens, _Utf8Decoder("replace")
        point, begun = self._points[-1]
        decoder.setstate((begun, 0))
        for token in tokens[len(self._points) - 1 :]:
            point = self._completer.after(point, decoder.decode(self._vocabulary.tokens[token]))
            self._points.append((point, decoder.getstate()[0]))

    def latest(self, floor: int, room: int) -> Cut | None:
        """The cut that keeps the most, such that the whole value has at most `room` tokens."""
        for place in range(min(len(self._tokens), room), floor - 1, -1):
            if cut := self._within(place, room):
                return cut
        return None

    def at_limit(self, floor: int, room: int, may_go_on: bool) -> Cut | None:
        """With `may_go_on`, the model is left to write required values if there can be room."""
        if (latest := self.latest(floor, room)) is None:
            return None
        lowest = max(floor, latest.kept - SPARE_TOKENS)
        best = self._tidiest(lowest, latest.kept, room)
        if may_go_on and best == latest.kept and (early := self._making_room(lowest, latest)):
            return early
        cut, closing = self._within(best, room), self._closing(best) or ""
        ending = _ENDS_MEMBER.match(closing)
        if may_go_on and ending and cut and cut.kept + len(cut.added) < room - 1:
            return Cut(best, self._spell(ending[0]), goes_on=True)
        return cut

    def out_of_loop(self, floor: int, room: int, start: int, period: int) -> Cut | None:
        """For an answer whose tokens repeat from `start` on. One round of them is kept."""
        lowest = max(floor, start + 1)
        highest = min((start if floor <= start + 1 else floor) + period, len(self._tokens))
        if not (places := [p for p in range(lowest, highest + 1) if self._fits(p, room)]):
            return self.at_limit(floor, room, may_go_on=False)
        place = self._tidiest(lowest, places[-1], room)
        return self._leaving(place, self._text(start, start + period))

    def _tidiest(self, lowest: int, latest: int, room: int) -> int:
        """Drop a member that was only begun, sooner than fill in the rest of it."""
        best = latest
        for place in range(latest - 1, lowest - 1, -1):
            closing, rival = self._closing(place), self._closing(best) or ""
            if closing is None:
                continue
            words, rival_words = _words(closing), _words(rival)
            invents_less = len(words) < len(rival_words) and rival_words.endswith(words)
            # As in `["a", "`, which would be closed with an empty item.
            loses_nothing = len(closing) <= len(rival) and not _words(self._text(place, best))
            if (invents_less or loses_nothing) and self._fits(place, room):
                best = place
        return best

    def _making_room(self, lowest: int, latest: Cut) -> Cut | None:
        """Where a long value has crowded out required ones, end it early for the model to go on."""
        closing, spare = self._closing(latest.kept) or "", min(len(latest.added) + 4, SPARE_TOKENS)
        earlier = range(max(0, latest.kept - 2 * SPARE_TOKENS), latest.kept - spare + 1)
        alike = [place for place in earlier if self._closing(place) == closing]
        if not (_words(closing) and alike and lowest <= alike[-1] >= alike[0] + spare):
            return None
        cut = self._leaving(alike[-1], self._text(alike[-1], latest.kept))
        return cut if cut.goes_on else None

    def _leaving(self, place: int, repeated: str) -> Cut:
        """Close only as much as it takes for the repeated text to have no way to go on."""
        closing, completer = self._closing(place) or "", self._completer
        point, thrice = self._points[place][0], repeated * 3
        rounds = [thrice[at : at + 2 * len(repeated)] for at in range(len(repeated))]
        end = 0
        for piece in self._pieces(closing):
            point, end = completer.after(point, piece), end + len(piece)
            if not any(completer.allows(point, text) for text in rounds):
                break
        # A tokenizer joins a comma to the quote or bracket before it.
        end += closing.startswith(",", end)
        return Cut(place, self._spell(closing[:end]), goes_on=not point.state.accepts)

    def _pieces(self, text: str) -> list[str]:
        """Characters, and special tokens whole."""
        specials = special_tokens(self._vocabulary)
        parts = split_at(text, specials)
        return [piece for part in parts for piece in ([part] if part in specials else part)]

    def _within(self, place: int, room: int) -> Cut | None:
        return (
            Cut(place, self._spell(self._closing(place) or "")) if self._fits(place, room) else None
        )

    def _closes_within(self, place: int, room: int) -> bool:
        closing = self._closing(place)
        if closing is None or len(closing) > (room - place) * self._vocabulary.longest:
            return False
        return place + len(self._spell(closing)) <= room

    def _find_closing(self, place: int) -> str | None:
        point, begun = self._points[place]
        return None if begun else self._completer.closing(point)

    def _text(self, start: int, end: int) -> str:
        return self._vocabulary.text(self._tokens[start:end]).decode(errors="ignore")

    def _spell(self, text: str) -> list[int]:
        specials, tokens = special_tokens(self._vocabulary), []
        for part in split_at(text, specials):
            if part in specials:
                tokens.append(specials[part])
                continue
            for end in reversed(range(len(part), 0, -SPELLED_AT_ONCE)):
                chunk = part[max(0, end - SPELLED_AT_ONCE) : end]
                tokens += self._vocabulary.fewest(chunk.encode())
        return tokens


def _words(text: str) -> str:
    return _PUNCTUATION.sub("", text)

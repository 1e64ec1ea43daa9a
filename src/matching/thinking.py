"""Lets a reasoning model think freely before the constraint applies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from triton_stencil.matching.masks import allow, forbid
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.vocabulary import Vocabulary

Run = tuple[int, ...]


class Phase(Enum):
    """Where a generation is, from before the thoughts to the answer."""

    BEFORE = auto()
    THOUGHTS = auto()
    # Inside markup of several tokens that ends the thoughts.
    CLOSING = auto()
    # Models put a blank line between their thoughts and their answer, so up to two line breaks
    # belong to neither. A third is the answer's own.
    GAP = auto()
    HALF_GAP = auto()
    ANSWER = auto()


class Place(NamedTuple):
    """A phase, and the tokens that have begun some markup. They may yet be the answer's."""

    phase: Phase
    held: Run = ()


_AFTER_LINE_BREAKS = {
    (Phase.GAP, b"\n"): Phase.HALF_GAP,
    (Phase.GAP, b"\n\n"): Phase.ANSWER,
    (Phase.HALF_GAP, b"\n"): Phase.ANSWER,
}


@dataclass(frozen=True)
class Thinking:
    """Where the answer begins. The matcher and the reader of the output both go by this.

    Most models need only `start` and `end`, as in `<think>...</think>`. In Harmony:

        <|channel|>analysis <|message|> ... <|end|> <|start|>assistant <|channel|>final<|message|>
        a lead              start           end     after_end          a header
    """

    start: int
    end: int
    # The prompt ends inside the thoughts. Otherwise the model may begin them.
    begun: bool
    # One of these comes before `start`.
    leads: Sequence[Sequence[int]] = ((),)
    after_end: Sequence[int] = ()
    # If there are any, one of them comes before the answer, and `end` closes the answer too.
    headers: Sequence[Sequence[int]] = ()
    # The prompt ends in the last of the markup: a header if there are any, and otherwise `end`.
    closed: bool = False
    # A token that ends the thoughts by beginning a tool call.
    call: int | None = None
    # What the thoughts begin with as a matter of form.
    label: Sequence[int] = ()

    @property
    def first_place(self) -> Place:
        if self.closed:
            return Place(Phase.ANSWER if self.headers else Phase.GAP)
        return Place(Phase.THOUGHTS if self.begun else Phase.BEFORE)

    @cached_property
    def openings(self) -> dict[Run, Phase]:
        """The markup that begins the thoughts or the answer."""
        thoughts = {(*lead, self.start): Phase.THOUGHTS for lead in self.leads}
        return thoughts | {tuple(header): Phase.ANSWER for header in self.headers}

    def after(self, place: Place, token: int, vocabulary: Vocabulary) -> Place | None:
        """The place that `token` leads to. None if the held tokens and it are the answer's."""
        phase, run = place.phase, (*place.held, token)
        if phase is Phase.THOUGHTS:
            if token == self.end:
                return Place(Phase.CLOSING if self.after_end else Phase.GAP)
            return None if token == self.call else place
        if phase in (Phase.BEFORE, Phase.CLOSING):
            if token not in self.markup_after(place):
                return None
            if phase is Phase.CLOSING:
                return Place(Phase.BEFORE) if len(run) == len(self.after_end) else Place(phase, run)
            return Place(self.openings[run]) if run in self.openings else Place(phase, run)
        if phase is Phase.ANSWER or token not in vocabulary.line_breaks:
            return None
        following = _AFTER_LINE_BREAKS.get((phase, vocabulary.tokens[token]))
        return following and Place(following)

    def markup_after(self, place: Place) -> set[int]:
        """The tokens that go on with the markup before the thoughts or after them."""
        count = len(place.held)
        if place.phase is Phase.CLOSING:
            return {self.after_end[count]}
        runs = self.openings if place.phase is Phase.BEFORE else ()
        return {run[count] for run in runs if run[:count] == place.held}

    def way_to_answer(self, place: Place) -> list[int] | None:
        """The markup after which the answer can begin. None in the middle of some markup."""
        if place.held:
            return None
        header = [*self.headers[0]] if self.headers else []
        ways = {
            Phase.THOUGHTS: [self.end, *self.after_end, *header],
            Phase.CLOSING: [*self.after_end, *header],
            Phase.BEFORE: header,
        }
        return ways.get(place.phase, [])

    def needs_markup(self, place: Place) -> bool:
        """Whether the answer cannot begin here."""
        return place.phase is Phase.CLOSING or (place.phase is Phase.BEFORE and bool(self.headers))


class ThinkingMatcher(Matcher):
    """A `Matcher` that leaves the thoughts unconstrained."""

    def __init__(self, thinking: Thinking, *args: Any) -> None:
        super().__init__(*args)
        self._thinking = thinking
        self._not_in_thoughts = self._stops - {thinking.end}
        if thinking.headers:
            self._stops |= {thinking.end}
        # The place at the start, and after each token that was not known to be the answer's. The
        # parser gets the last one's held tokens together with the token after them.
        self._places = [thinking.first_place]

    @property
    def _answer_length(self) -> int:
        return len(self.tokens) + 1 - len(self._places)

    @property
    def _place(self) -> Place:
        return Place(Phase.ANSWER) if self._answer_length else self._places[-1]

    def consume(self, token: int) -> bool:
        place = self._place
        following = self._thinking.after(place, token, self.vocabulary)
        if following is None:
            if self._thinking.needs_markup(place) or not self._parse(place.held):
                return False
            if not (fits := super().consume(token)):
                self._unparse(len(place.held))
            return fits
        if place.phase is Phase.THOUGHTS and (
            token < 0 or token in self._not_in_thoughts or not self._passes_rules(token)
        ):
            return False
        self._places.append(following)
        self.tokens.append(token)
        return True

    def _parse(self, held: Run) -> bool:
        """Advance the parser by all of these tokens, or by none."""
        for count, token in enumerate(held):
            if not self.parser.consume(token):
                self._unparse(count)
                return False
        return True

    def _unparse(self, count: int) -> None:
        if count:
            self.parser.rollback(count)

    def rollback(self, count: int) -> None:
        of_answer = min(count, self._answer_length)
        super().rollback(of_answer)
        if of_answer and not self._answer_length:
            self._unparse(len(self._places[-1].held))
        for _ in range(count - of_answer):
            self.tokens.pop()
            self._places.pop()

    def fill_mask(self, row: Any) -> None:
        place = self._place
        if place.phase is Phase.THOUGHTS:
            row.fill(-1)
            for token in range(self.vocabulary.size, len(row) * 32):
                forbid(row, token)
            self._apply_rules(row)
            self._forbid_ending(row, self._not_in_thoughts)
            return
        if not self._thinking.needs_markup(place) and self._parse(place.held):
            super().fill_mask(row)
            self._unparse(len(place.held))
        else:
            row.fill(0)
        for token in self._outside_answer(place):
            allow(row, token)

    def _outside_answer(self, place: Place) -> Iterator[int]:
        for token in (*self._thinking.markup_after(place), *self.vocabulary.line_breaks):
            if self._thinking.after(place, token, self.vocabulary):
                yield token

    def forced_tokens(self) -> list[int]:
        place = self._place
        if self._thinking.needs_markup(place):
            return [*only] if len(only := self._thinking.markup_after(place)) == 1 else []
        return super().forced_tokens() if place.phase is Phase.ANSWER else []

    def forced_bytes(self) -> bytes:
        outside = (Phase.BEFORE, Phase.THOUGHTS, Phase.CLOSING)
        return b"" if self._place.phase in outside else super().forced_bytes()

"""Follows an attempt's tokens up to where its answer begins."""

from collections.abc import Iterator

from triton_stencil.matching.thinking import Phase, Place, Thinking
from triton_stencil.matching.vocabulary import Vocabulary


class ThoughtTrack:
    """A position is a number of tokens. Without `thinking`, the answer begins at 0."""

    def __init__(self, thinking: Thinking | None, vocabulary: Vocabulary) -> None:
        self._thinking = thinking
        self._vocabulary = vocabulary
        # For each position before the answer: its place, and how many thoughts come before it.
        self._places = [thinking.first_place if thinking else Place(Phase.ANSWER)]
        self._thoughts = [-len(thinking.label) if thinking and not thinking.begun else 0]
        self._has_answer = False

    def read(self, tokens: list[int]) -> None:
        """Take all the tokens so far."""
        places, thinking = self._places, self._thinking
        while thinking and not self._has_answer and len(places) <= len(tokens):
            place = thinking.after(places[-1], tokens[len(places) - 1], self._vocabulary)
            self._has_answer = place is None
            if place:
                is_thought = place.phase is places[-1].phase is Phase.THOUGHTS
                self._thoughts.append(self._thoughts[-1] + is_thought)
                places.append(place)

    def cut(self, position: int) -> None:
        self._has_answer &= position >= len(self._places)
        del self._places[position + 1 :], self._thoughts[position + 1 :]

    @property
    def answer_start(self) -> int | None:
        """None while the answer could not begin without more markup."""
        last = len(self._places) - 1
        if self._has_answer:
            return last - len(self._places[-1].held)
        return last if self.way_to_answer(last) == [] else None

    def first_past(self, most: int) -> int | None:
        """The position of the first thought that is over the budget, if there is one."""
        return self._thoughts.index(most + 1) - 1 if self._thoughts[-1] > most else None

    def way_to_answer(self, position: int) -> list[int] | None:
        """The markup after which the answer can begin. None in the middle of some markup."""
        return self._thinking.way_to_answer(self._places[position]) if self._thinking else []

    def ways_back(self, highest: int, lowest: int) -> Iterator[tuple[int, list[int]]]:
        """The positions from which markup leads to the answer, the latest first."""
        for position in range(min(highest, len(self._places) - 1), lowest - 1, -1):
            if (way := self.way_to_answer(position)) is not None:
                yield position, way

"""Lets a reasoning model think freely before the constraint applies."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from triton_stencil.matching.engines import allow, forbid
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.vocabulary import Vocabulary


class Phase(Enum):
    """Where a generation is, from before the thoughts to the answer."""

    BEFORE = auto()
    THOUGHTS = auto()
    # Models put a blank line between their thoughts and their answer, so up to two line breaks
    # belong to neither. A third is the answer's own.
    GAP = auto()
    HALF_GAP = auto()
    ANSWER = auto()


_AFTER_LINE_BREAKS = {
    (Phase.GAP, b"\n"): Phase.HALF_GAP,
    (Phase.GAP, b"\n\n"): Phase.ANSWER,
    (Phase.HALF_GAP, b"\n"): Phase.ANSWER,
}


@dataclass(frozen=True)
class Thinking:
    """Where the answer begins. The matcher and the reader of the output both go by this."""

    start: int
    end: int
    # The prompt ends inside the thoughts. Otherwise the model may begin with `start`.
    begun: bool

    @property
    def first_phase(self) -> Phase:
        return Phase.THOUGHTS if self.begun else Phase.BEFORE

    def phase_after(self, phase: Phase, token: int, vocabulary: Vocabulary) -> Phase | None:
        """The phase that `token` leads to, or None if it is part of the answer."""
        if phase is Phase.THOUGHTS:
            return Phase.GAP if token == self.end else phase
        if phase is Phase.BEFORE:
            return Phase.THOUGHTS if token == self.start else None
        if phase is Phase.ANSWER or token not in vocabulary.line_breaks:
            return None
        return _AFTER_LINE_BREAKS.get((phase, vocabulary.tokens[token]))


class ThinkingMatcher(Matcher):
    """A `Matcher` that leaves the thoughts unconstrained."""

    def __init__(self, thinking: Thinking, *args: Any) -> None:
        super().__init__(*args)
        self._thinking = thinking
        # The phase at the start, and after each token that is not part of the answer.
        self._phases = [thinking.first_phase]

    @property
    def _answer_length(self) -> int:
        return len(self.tokens) + 1 - len(self._phases)

    @property
    def _phase(self) -> Phase:
        return Phase.ANSWER if self._answer_length else self._phases[-1]

    def consume(self, token: int) -> bool:
        phase = self._thinking.phase_after(self._phase, token, self.vocabulary)
        if phase is None:
            return super().consume(token)
        if self._phase is Phase.THOUGHTS and (
            token < 0 or token in self._stops or not self._passes_rules(token)
        ):
            return False
        self._phases.append(phase)
        self.tokens.append(token)
        return True

    def rollback(self, count: int) -> None:
        of_answer = min(count, self._answer_length)
        super().rollback(of_answer)
        for _ in range(count - of_answer):
            self.tokens.pop()
            self._phases.pop()

    def fill_mask(self, row: Any) -> None:
        if self._phase is Phase.THOUGHTS:
            row.fill(-1)
            for token in range(self.vocabulary.size, len(row) * 32):
                forbid(row, token)
            self._apply_rules(row)
            self._forbid_ending(row, self._stops)
            return
        super().fill_mask(row)
        for token in (self._thinking.start, *self.vocabulary.line_breaks):
            if self._thinking.phase_after(self._phase, token, self.vocabulary):
                allow(row, token)

    def forced_tokens(self) -> list[int]:
        return super().forced_tokens() if self._phase is Phase.ANSWER else []

    def forced_bytes(self) -> bytes:
        return b"" if self._phase in (Phase.BEFORE, Phase.THOUGHTS) else super().forced_bytes()

"""Lets a reasoning model think freely before the constraint applies."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from triton_stencil.constraints.engines import allow, forbid
from triton_stencil.constraints.matcher import Matcher

# Models put a blank line between their thoughts and their answer.
GAP_TOKENS = 2


@dataclass(frozen=True)
class Thinking:
    start: int
    end: int
    # The prompt ends inside the thoughts. Otherwise the model may begin with `start`.
    begun: bool


class Phase(Enum):
    BEFORE = auto()
    THOUGHTS = auto()
    GAP = auto()
    ANSWER = auto()


class ThinkingMatcher(Matcher):
    def __init__(self, thinking: Thinking, *args: Any) -> None:
        super().__init__(*args)
        self._thinking = thinking
        self._breaks = self.vocabulary.line_breaks
        # The phase at the start, and after each token that is not part of the answer.
        self._phases = [Phase.THOUGHTS if thinking.begun else Phase.BEFORE]

    @property
    def _answer_length(self) -> int:
        return len(self.tokens) + 1 - len(self._phases)

    @property
    def _phase(self) -> Phase:
        return Phase.ANSWER if self._answer_length else self._phases[-1]

    def consume(self, token: int) -> bool:
        match self._phase:
            case Phase.THOUGHTS if (
                token < 0 or token in self._stops or not self._passes_rules(token)
            ):
                return False
            case Phase.THOUGHTS:
                self._phases.append(Phase.GAP if token == self._thinking.end else Phase.THOUGHTS)
            case Phase.BEFORE if token == self._thinking.start:
                self._phases.append(Phase.THOUGHTS)
            case Phase.GAP if token in self._breaks:
                last = self._phases[-GAP_TOKENS:] == [Phase.GAP] * GAP_TOKENS
                self._phases.append(Phase.ANSWER if last else Phase.GAP)
            case _:
                return super().consume(token)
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
        others = {Phase.BEFORE: [self._thinking.start], Phase.GAP: self._breaks}
        for token in others.get(self._phase, ()):
            allow(row, token)

    def forced_tokens(self) -> list[int]:
        return super().forced_tokens() if self._phase is Phase.ANSWER else []

    def forced_bytes(self) -> bytes:
        return super().forced_bytes() if self._phase in (Phase.GAP, Phase.ANSWER) else b""

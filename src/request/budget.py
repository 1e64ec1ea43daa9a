"""The parameters that bound what an answer may cost. model.json can give each a default."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from triton_stencil.request.fields import Fields, Integer

# vLLM's scheduler tries each size after each token.
MAX_PATTERN_TOKENS = 512
NO_BUDGET = -1

PatternSize = Annotated[Integer, Field(ge=0, le=MAX_PATTERN_TOKENS)]


class RepetitionDetection(Fields):
    """As in vLLM: a loop is `min_count` rounds of the same tokens. A size of 0 turns it off."""

    max_pattern_size: PatternSize = 0
    min_pattern_size: PatternSize = 0
    min_count: Annotated[Integer, Field(ge=0, lt=2**31)] = 0

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.min_pattern_size > self.max_pattern_size:
            raise ValueError("min_pattern_size is over max_pattern_size; lower it")
        if self.max_pattern_size and self.min_count < 2:
            raise ValueError("needs a min_count of 2 or more")
        return self

    def loop_in(self, tokens: list[int]) -> tuple[int, int]:
        """Where the loop begins that vLLM has found at the end of these tokens, and its period."""
        runs = self._runs(tokens)
        length, period = next(run for run in runs if run[0] >= run[1] * self.min_count)
        return len(tokens) - length, period

    def in_last_round(self, tokens: list[int]) -> int:
        """How many of the last tokens are in a round that would complete a loop."""
        rounds = self.min_count - 1
        return max(0, *(length - period * rounds for length, period in self._runs(tokens)))

    def _runs(self, tokens: list[int]) -> Iterator[tuple[int, int]]:
        """For each period: how many of the last tokens repeat with it, and the period."""
        for period in range(max(1, self.min_pattern_size), self.max_pattern_size + 1):
            start = len(tokens) - period
            while start > 0 and tokens[start - 1] == tokens[start - 1 + period]:
                start -= 1
            yield len(tokens) - max(0, start), period


class BudgetFields(Fields):
    """What is None takes the default in model.json."""

    # At `max_tokens` or in a loop, "cut" leaves a constrained answer as it is, unfinished.
    on_limit: Literal["cut", "close"] | None = None
    repetition_detection: RepetitionDetection | None = None
    thinking_token_budget: Annotated[Integer, Field(ge=NO_BUDGET, lt=2**31)] | None = None

    @property
    def detects_loops(self) -> bool:
        return bool(self.repetition_detection and self.repetition_detection.max_pattern_size)

    @property
    def max_thoughts(self) -> int | None:
        return None if self.thinking_token_budget == NO_BUDGET else self.thinking_token_budget

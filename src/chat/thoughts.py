"""Splits a growing run of tokens into a model's thoughts and its answer."""

from triton_stencil.matching.thinking import Phase, Thinking
from triton_stencil.matching.vocabulary import Vocabulary


class ThoughtSplitter:
    """Follows one generation through its phases."""

    def __init__(self, thinking: Thinking, vocabulary: Vocabulary) -> None:
        self._thinking = thinking
        self._vocabulary = vocabulary
        self.phase = thinking.first_phase

    def split(self, tokens: list[int]) -> tuple[list[int], list[int]]:
        """Return the thoughts' tokens and the answer's. The markers and the gap are in neither."""
        thoughts: list[int] = []
        for place, token in enumerate(tokens):
            phase = self._thinking.phase_after(self.phase, token, self._vocabulary)
            if phase is None:
                self.phase = Phase.ANSWER
                return thoughts, tokens[place:]
            if phase is self.phase is Phase.THOUGHTS:
                thoughts.append(token)
            self.phase = phase
        return thoughts, []

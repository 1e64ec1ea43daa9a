"""Finds what the model says next, from the tokens before it.

Token sequences are strings here, one character for each token, so that comparing and searching
them is quick.
"""

from bisect import bisect_right, insort
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

_prompt = attrgetter("prompt")


def as_text(tokens) -> str:
    return np.asarray(tokens[:], "<u4").tobytes().decode("utf-32-le", "surrogatepass")


@dataclass(eq=False)
class Script:
    """One request's prompt, and the answer that it is to get."""

    prompt: str
    answer: str
    # The steps so far that have sampled for it, in a row of its own or a probe's.
    steps: int = 0

    def next_token(self, history: str) -> int | None:
        """None once `history`, which begins with the prompt, has left the answer or ended it."""
        written = history[len(self.prompt) :]
        if len(written) < len(self.answer) and self.answer.startswith(written):
            return ord(self.answer[len(written)])
        return None


class Scripts:
    def __init__(self):
        self._sorted: list[Script] = []

    def add(self, script: Script) -> None:
        insort(self._sorted, script, key=_prompt)

    def find(self, history: str) -> Script:
        """The one with the longest prompt that `history` begins with."""
        for place in reversed(range(bisect_right(self._sorted, history, key=_prompt))):
            if history.startswith(self._sorted[place].prompt):
                return self._sorted[place]
        raise LookupError("a row's tokens begin with no prompt that was sent")

"""Turns clues into chances, by a logistic regression that learns from each choice of the model."""

import math

from triton_stencil.drafts.proposer import OTHER, Clue

LEARNING_RATE = 0.7
# A weight moves less the more it has been moved (AdaGrad), down to a rate that still adapts.
SETTLED = 100.0


class Chances:
    """The record of every clue. There are only so many, since none holds text."""

    def __init__(self) -> None:
        self._weights: dict[Clue, float] = {}
        self._moved: dict[Clue, float] = {}

    def of(self, clues: dict[int, list[Clue]]) -> dict[int, float]:
        """The chance of each token, `OTHER` among them."""
        weight = self._weights.get
        scores = {}
        for token, own in clues.items():
            score = 0.0
            for clue in own:
                score += weight(clue, 0.0)
            scores[token] = score
        best = max(scores.values())
        odds = {token: math.exp(score - best) for token, score in scores.items()}
        total = sum(odds.values())
        return {token: one / total for token, one in odds.items()}

    def learn(self, clues: dict[int, list[Clue]], chances: dict[int, float], chosen: int) -> None:
        chosen = chosen if chosen in clues else OTHER
        errors: dict[Clue, float] = {}
        for token, own in clues.items():
            error = (token == chosen) - chances[token]
            for clue in own:
                errors[clue] = errors.get(clue, 0.0) + error
        for clue, error in errors.items():
            moved = self._moved[clue] = min(self._moved.get(clue, 1.0) + error * error, SETTLED)
            step = LEARNING_RATE * error / math.sqrt(moved)
            self._weights[clue] = self._weights.get(clue, 0.0) + step

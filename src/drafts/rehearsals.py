"""Proposes what the model chose in probes that a wrong guess before them had voided."""

from collections.abc import Iterator

from triton_stencil.drafts.place import Place
from triton_stencil.drafts.proposer import Clue, Proposer

CONTEXT_TOKENS = 4
MOST_KEPT = 128


class Rehearsals(Proposer):
    """One wrong field seldom changes what the model writes in the next."""

    def __init__(self) -> None:
        self._chosen: dict[tuple[int, ...], int] = {}

    def rehearse(self, place: Place, token: int) -> None:
        if len(self._chosen) >= MOST_KEPT:
            self._chosen.clear()
        self._chosen[tuple(place.recent[-CONTEXT_TOKENS:])] = token

    def propose(self, place: Place) -> Iterator[tuple[int, Clue]]:
        if (token := self._chosen.get(tuple(place.recent[-CONTEXT_TOKENS:]))) is not None:
            yield token, ("rehearsed", place.kind)

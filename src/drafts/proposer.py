"""The interface of a source of drafts."""

from collections.abc import Hashable, Iterable

from triton_stencil.drafts.place import Place

# Stands for all the tokens that nothing has proposed.
OTHER = -1
# A reason to expect a token, such as "it followed these three tokens twice". Its weight is learned
# from all requests, so it must hold no text.
Clue = Hashable


class Proposer:
    """Names tokens that may come next in one request. A wrong one costs time, never correctness."""

    def insist(self, place: Place) -> tuple[int, Clue] | None:
        """A token so nearly certain that asking for proposals would be a waste of time."""
        return None

    def propose(self, place: Place) -> Iterable[tuple[int, Clue]]:
        """Tokens, each with a clue. A token may come several times, and need not fit the mask."""
        raise NotImplementedError

    def extend(self, tokens: list[int]) -> None:
        """Take in tokens that have joined the answer."""

    def observe(self, place: Place, token: int) -> None:
        """Take in what the model chose at a place in the answer."""

    def rehearse(self, place: Place, token: int) -> None:
        """Take in what the model chose at a place that a wrong guess had led to."""

    def finish(self) -> None:
        """The request has ended."""


def share(count: float, total: float) -> int:
    """A count and its part of the total, as one of a few grades."""
    return int(8 * count / (total + 0.5))

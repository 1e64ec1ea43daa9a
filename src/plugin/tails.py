"""A request's tokens, less those that a worker has already.

A jump sends a request to the workers again, and a probe is a copy of one. With the whole context in
each, their cost would grow with its length.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tail:
    """Stands in for a list of tokens. The first `start` are those of a request that is running."""

    request_id: str
    start: int
    tokens: list[int]

    def __len__(self) -> int:
        return self.start + len(self.tokens)

    def __add__(self, more: list[int]) -> "Tail":
        return Tail(self.request_id, self.start, self.tokens + more)

"""What the drafter may ask of a request's grammar."""

from typing import Any, Protocol

from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.spelling.parser import JsonParser


class GrammarView(Protocol):
    """Whoever advances it for a look ahead rolls it back."""

    plan: Plan
    matcher: Matcher
    json: JsonParser | None
    # It then leaves some forced tokens to be sampled.
    is_scored: bool

    def consume_prefix(self, tokens: list[int]) -> int:
        """Advance over as many of `tokens` as fit, and return their number."""

    def consume_forced(self, limit: int) -> list[int]:
        """Advance over the tokens that must come next, and return them."""

    def rollback(self, num_tokens: int) -> None: ...

    def mask(self) -> Any:
        """The tokens that may come next, as an int32 array with a bit for each."""

"""What the engine reports of one position in an answer, read out of vLLM's logprobs."""

import math
from typing import Any, NamedTuple

from triton_stencil.errors import StencilError
from triton_stencil.protocol import FORCED, RULED_OUT, RULED_OUT_UNQUOTED


class _Entry(NamedTuple):
    """Has the fields of vLLM's `Logprob` that we read."""

    logprob: float
    rank: int


_CERTAIN = _Entry(0.0, 1)
# For a token that was put in without being sampled.
FORCED_POSITION: dict[int, Any] = {FORCED: _CERTAIN}


def candidates(token: int, position: dict[int, Any], most: int) -> dict[int, Any]:
    """The token and the `most` likeliest, without what the plug-in has added."""
    if FORCED in position:
        return {token: _CERTAIN}
    return {one: entry for one, entry in position.items() if one == token or entry.rank <= most}


class Score(NamedTuple):
    """The model's view of one position, before temperature and penalties."""

    # Of the likeliest tokens that the constraint allows. Those of all such tokens add up to 1.
    probabilities: dict[int, float]
    # The share of the model's own probability on tokens that the constraint did not allow.
    ruled_out: float = 0.0
    # The same for the tokens without a double quote, which could not have ended a string.
    ruled_out_unquoted: float = 0.0

    @classmethod
    def of(cls, token: int, position: dict[int, Any]) -> "Score":
        if FORCED in position:
            return cls({token: 1.0})
        if RULED_OUT not in position:
            raise StencilError("the server could not measure confidence; its log says why")
        found = {one: math.exp(entry.logprob) for one, entry in position.items() if one >= 0}
        if token not in found:  # The scheduler has put it in place of the sampled one.
            found[token] = found.pop(next(iter(found)))
        return cls(found, position[RULED_OUT].logprob, position[RULED_OUT_UNQUOTED].logprob)

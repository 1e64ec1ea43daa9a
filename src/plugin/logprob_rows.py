"""A step's logprobs, laid out as speculative decoding has them: each request's rows together."""

import itertools
from typing import Any

import numpy as np

from triton_stencil.plugin.views import ModelRunnerOutput
from triton_stencil.protocol import FORCED

# In place of a row's number, for a token that was not sampled.
NO_ROW = -1


def rows_of(result: ModelRunnerOutput, index: int) -> range:
    """The rows of the tokens that the step's request with this index has sampled."""
    starts = result.logprobs.cu_num_generated_tokens
    start = index if starts is None else starts[index]
    return range(start, start + len(result.sampled_token_ids[index]))


def gathered(logprobs: Any, groups: list[list[int]]) -> Any:
    """`groups` has the rows for each request of the step."""
    order = np.fromiter(itertools.chain.from_iterable(groups), int)
    tokens, values, ranks = (column[order] for column in logprobs[:3])
    tokens[order == NO_ROW], values[order == NO_ROW] = FORCED, 0
    starts = list(itertools.accumulate(map(len, groups), initial=0))
    return type(logprobs)(tokens, values, ranks, starts)

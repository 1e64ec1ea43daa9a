"""Refuses the parameters that vLLM takes in, and then ends its engine over."""

import asyncio
from typing import Any

from vllm.sampling_params import SamplingParams

from triton_stencil import compat
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.sampling import SamplingFields

# The sizes of Model Runner V2's tables. That of stop tokens has 128 places, EOS tokens included.
MAX_ALLOWED_TOKENS = 1024
MAX_STOP_TOKENS = 112
MAX_BAD_WORDS = 128
MAX_BAD_WORD_TOKENS = 1024


def check_top_k(llm: Any, sampling: SamplingFields) -> None:
    if (sampling.top_k or 0) > 0 and compat.frontend.top_k_ends_engine(llm):
        raise InvalidRequest("top_k: cannot go with speculative_config on a CPU; leave it out")


async def check_token_rules(llm: Any, sampling: SamplingFields) -> None:
    """For a request without a constraint. Under one, our matcher enforces these rules."""
    if not compat.frontend.is_model_runner_v2(llm):
        return
    words = SamplingParams(bad_words=sampling.bad_words) if sampling.bad_words else None
    if words:
        await asyncio.to_thread(words.update_from_tokenizer, compat.tokenizers.tokenizer_of(llm))
    spellings = words.bad_words_token_ids if words else []
    stop_tokens = sampling.stop_token_ids if sampling.min_tokens else None
    for name, size, limit, unit in (
        ("allowed_token_ids", len(sampling.allowed_token_ids or ()), MAX_ALLOWED_TOKENS, "ids"),
        ("stop_token_ids", len(stop_tokens or ()), MAX_STOP_TOKENS, "ids beside min_tokens"),
        ("bad_words", len(spellings), MAX_BAD_WORDS, "spellings"),
        ("bad_words", sum(map(len, spellings)), MAX_BAD_WORD_TOKENS, "tokens"),
    ):
        if size > limit:
            raise InvalidRequest(
                f"{name}: has {size:,} {unit}, and this engine takes {limit:,}; send fewer"
            )

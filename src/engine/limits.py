"""Refuses the parameters that vLLM takes in, and then ends its engine over."""

from typing import Any

from triton_stencil import compat
from triton_stencil.engine.bad_words import BadWords
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.sampling import MAX_PHRASES, SamplingFields

# The sizes of Model Runner V2's tables. That of stop tokens has 128 places, EOS tokens included.
MAX_ALLOWED_TOKENS = 1024
MAX_STOP_TOKENS = 112
# Each with the environment variable that sets it, in releases that have one.
BAD_WORDS = ("VLLM_MAX_NUM_BAD_WORDS", 128)
BAD_WORD_TOKENS = ("VLLM_MAX_BAD_WORDS_TOTAL_TOKENS", 1024)
# A word counts with and without a leading space. Each token costs 4 bytes times `max_num_seqs`.
WANTED_BAD_WORDS = 2 * MAX_PHRASES
WANTED_BAD_WORD_TOKENS = 8 * WANTED_BAD_WORDS


def make_room_for_bad_words() -> None:
    """Call it before the engine starts."""
    compat.frontend.raise_limit(BAD_WORDS[0], WANTED_BAD_WORDS)
    compat.frontend.raise_limit(BAD_WORD_TOKENS[0], WANTED_BAD_WORD_TOKENS)


def check_top_k(llm: Any, sampling: SamplingFields) -> None:
    if (sampling.top_k or 0) > 0 and compat.frontend.top_k_ends_engine(llm):
        raise InvalidRequest("top_k: cannot go with speculative_config on a CPU; leave it out")


def check_token_rules(llm: Any, sampling: SamplingFields, words: BadWords) -> None:
    """For a request without a constraint. Under one, our matcher enforces these rules."""
    if not compat.frontend.is_model_runner_v2(llm):
        return
    stop_tokens = sampling.stop_token_ids if sampling.min_tokens else None
    for name, size, limit, unit in (
        ("allowed_token_ids", len(sampling.allowed_token_ids or ()), MAX_ALLOWED_TOKENS, "ids"),
        ("stop_token_ids", len(stop_tokens or ()), MAX_STOP_TOKENS, "ids beside min_tokens"),
        ("bad_words", len(words.spellings), compat.frontend.limit_of(*BAD_WORDS), "spellings"),
        ("bad_words", words.num_tokens, compat.frontend.limit_of(*BAD_WORD_TOKENS), "tokens"),
    ):
        if size > limit:
            raise InvalidRequest(
                f"{name}: has {size:,} {unit}, and this engine takes {limit:,}; send fewer"
            )

"""Refuses sampling parameters that vLLM would accept, and that would then kill its engine."""

from typing import Any

from triton_stencil import compat
from triton_stencil.engine.bad_words import BadWords
from triton_stencil.errors import InvalidRequest
from triton_stencil.protocol import FIGURES
from triton_stencil.request.sampling import MAX_PHRASES, SamplingFields

# A word counts with and without a leading space. Each token costs 4 bytes times `max_num_seqs`.
WANTED_BAD_WORDS = 2 * MAX_PHRASES
WANTED_BAD_WORD_TOKENS = 8 * WANTED_BAD_WORDS
# vLLM makes an object of each on the event loop, all in one go.
MAX_PROMPT_LOGPROBS = 200_000
# vLLM sets no memory aside for a prompt's logits. This many take about 1 GiB while they are scored.
MAX_PROMPT_LOGITS = 2**27


def make_room_for_bad_words() -> None:
    """Size vLLM's tables for as many words as a request may send. Call it before vLLM starts."""
    compat.limits.enlarge_bad_word_tables(WANTED_BAD_WORDS, WANTED_BAD_WORD_TOKENS)


def check_top_k(llm: Any, sampling: SamplingFields) -> None:
    if (sampling.top_k or 0) > 0 and compat.limits.top_k_ends_engine(llm):
        raise InvalidRequest("top_k: cannot go with speculative_config on a CPU; leave it out")


def check_prompt_length(llm: Any, num_tokens: int, field: str) -> None:
    if not num_tokens:
        raise InvalidRequest(f"{field}: is empty; give the model some text to continue")
    if num_tokens == 1 and compat.limits.one_token_prompt_ends_engine(llm):
        raise InvalidRequest(f"{field}: on a CPU, this model needs two tokens or more; add some")


def check_logprobs(llm: Any, sampling: SamplingFields) -> None:
    if sampling.logprobs is None and sampling.prompt_logprobs is None:
        return
    config = llm.model_config
    most = config.get_vocab_size() if config.max_logprobs < 0 else config.max_logprobs
    for name in ("logprobs", "prompt_logprobs"):
        if (getattr(sampling, name) or 0) > most:
            raise InvalidRequest(f"{name}: is over this model's max_logprobs of {most}; lower it")


def check_confidence(llm: Any, sampling: SamplingFields, is_enforced: bool) -> None:
    if not is_enforced:
        raise InvalidRequest(
            "return_confidence: this model's calls are not enforced under this tool_choice; "
            'set it to "required"'
        )
    most = llm.model_config.max_logprobs
    if 0 <= most < (sampling.logprobs or 0) + FIGURES:
        raise InvalidRequest(f"logprobs: can be at most {most - FIGURES} with return_confidence")


def check_prompt_logprobs(llm: Any, num_tokens: int, candidates: int) -> None:
    if llm.vllm_config.cache_config.kv_sharing_fast_prefill:
        raise InvalidRequest("prompt_logprobs: cannot go with model.json's kv_sharing_fast_prefill")
    if (count := num_tokens * (candidates + 1)) > MAX_PROMPT_LOGPROBS:
        raise InvalidRequest(
            f"prompt_logprobs: asks for {count:,} values, and the limit is "
            f"{MAX_PROMPT_LOGPROBS:,}; lower it, or shorten the prompt"
        )
    most = MAX_PROMPT_LOGITS // llm.model_config.get_vocab_size()
    if min(num_tokens, compat.limits.tokens_scored_at_once(llm)) > most:
        raise InvalidRequest(
            f"prompt_logprobs: this engine has the memory to score {most:,} tokens at once; "
            f"shorten the prompt, or set max_num_batched_tokens to {most} in model.json"
        )


def check_token_rules(llm: Any, sampling: SamplingFields, words: BadWords) -> None:
    """For a request without a constraint. Under one, our matcher enforces these rules instead."""
    tables = compat.limits.sampler_tables(llm)
    if tables is None:
        return
    stop_tokens = sampling.stop_token_ids if sampling.min_tokens else None
    for name, size, limit, unit in (
        ("allowed_token_ids", len(sampling.allowed_token_ids or ()), tables.allowed_tokens, "ids"),
        ("stop_token_ids", len(stop_tokens or ()), tables.stop_tokens, "ids beside min_tokens"),
        ("bad_words", len(words.spellings), tables.bad_words, "spellings"),
        ("bad_words", words.num_tokens, tables.bad_word_tokens, "tokens"),
    ):
        if size > limit:
            raise InvalidRequest(
                f"{name}: has {size:,} {unit}, and this engine takes {limit:,}; send fewer"
            )

"""Sampling parameters that vLLM's front end accepts, and that would then kill its engine."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from triton_stencil.compat.lookup import find

# vLLM 0.32 and 0.36 size the tables of bad words by these variables. In 0.24 they are fixed.
_BAD_WORDS = "VLLM_MAX_NUM_BAD_WORDS"
_BAD_WORD_TOKENS = "VLLM_MAX_BAD_WORDS_TOTAL_TOKENS"


class SamplerTables(NamedTuple):
    """How many entries Model Runner V2's sampler has room for, per request."""

    allowed_tokens: int
    stop_tokens: int
    bad_words: int
    bad_word_tokens: int


def sampler_tables(llm: Any) -> SamplerTables | None:
    """Overflowing a table raises in the worker. None under Model Runner V1, which has none."""
    if not _is_model_runner_v2(llm):
        return None
    # The sizes are those of `vllm.v1.worker.gpu.sample` in 0.24 to 0.36.
    return SamplerTables(
        allowed_tokens=1024,
        stop_tokens=128 - 16,  # The model's EOS tokens go in the same table.
        bad_words=int(find(f"vllm.envs:{_BAD_WORDS}") or 128),
        bad_word_tokens=int(find(f"vllm.envs:{_BAD_WORD_TOKENS}") or 1024),
    )


def enlarge_bad_word_tables(words: int, tokens: int) -> None:
    """Call it before the engine starts. Sizes that the operator has set are kept."""
    for variable, size in ((_BAD_WORDS, words), (_BAD_WORD_TOKENS, tokens)):
        if find(f"vllm.envs:{variable}") is not None:
            os.environ.setdefault(variable, str(size))


def top_k_ends_engine(llm: Any) -> bool:
    """In vLLM 0.32, Model Runner V1's CPU kernels for speculative decoding misread `top_k`."""
    from vllm.platforms import current_platform

    return llm.vllm_config.speculative_config is not None and current_platform.is_cpu()


def tokens_scored_at_once(llm: Any) -> int:
    """How many rows of a prompt's logits Model Runner V1 holds. V2 bounds them itself, so 0."""
    if _is_model_runner_v2(llm):
        return 0
    return int(llm.vllm_config.scheduler_config.max_num_batched_tokens)


def one_token_prompt_ends_engine(llm: Any) -> bool:
    """In vLLM 0.32, Gated DeltaNet's layers raise on a CPU at a prefill of one token."""
    from vllm.platforms import current_platform

    has_them = hasattr(llm.model_config.hf_text_config, "linear_num_value_heads")
    return has_them and current_platform.is_cpu()


def _is_model_runner_v2(llm: Any) -> bool:
    # Without the switch, a release has only one runner: V1 in 0.11, and V2 in 0.36.
    return bool(getattr(llm.vllm_config, "use_v2_model_runner", not _has_model_runner_v1()))


@cache
def _has_model_runner_v1() -> bool:
    return find_spec("vllm.v1.worker.gpu_model_runner") is not None

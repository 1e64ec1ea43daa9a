"""`AsyncLLM`: its settings, its inputs and its errors."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import islice
from typing import Any

from triton_stencil.compat.lookup import find
from triton_stencil.matching.vocabulary import Vocabulary


def _input_processor(llm: Any) -> Any:
    return getattr(llm, "input_processor", None) or llm.processor


def skip_constraint_validation(llm: Any) -> None:
    """vLLM would compile each constraint again on the event loop, and pick its own engine."""
    processor = _input_processor(llm)
    if hasattr(processor, "_validate_structured_output"):
        processor._validate_structured_output = lambda params: None
    else:
        processor.structured_outputs_config = None


def top_k_ends_engine(llm: Any) -> bool:
    """Model Runner V1's CPU kernels for speculative decoding misread it."""
    from vllm.platforms import current_platform

    return llm.vllm_config.speculative_config is not None and current_platform.is_cpu()


def is_model_runner_v2(llm: Any) -> bool:
    return bool(getattr(llm.vllm_config, "use_v2_model_runner", not _has_model_runner_v1()))


@cache
def _has_model_runner_v1() -> bool:
    return find_spec("vllm.v1.worker.gpu_model_runner") is not None


def detokenizer_leaks(prompt: Sequence[int], vocabulary: Vocabulary) -> bool:
    """Whether the prompt ends in U+FFFD, special tokens aside.

    vLLM's detokenizer takes that for half a character, holds the prompt back until the character
    is whole, and then gives it out as new text.
    """
    mark = "\ufffd".encode()
    ordinary = (t for t in reversed(prompt) if t < vocabulary.size and t not in vocabulary.special)
    return vocabulary.text(list(islice(ordinary, len(mark)))[::-1]).endswith(mark)


def raise_limit(variable: str, wanted: int) -> None:
    """Before the engine starts, unless the operator has set it or this release cannot."""
    if find(f"vllm.envs:{variable}") is not None:
        os.environ.setdefault(variable, str(wanted))


def limit_of(variable: str, fixed: int) -> int:
    """`fixed` is the limit in releases that have no such environment variable."""
    return int(find(f"vllm.envs:{variable}") or fixed)


def set_bad_words(params: Any, spellings: list[list[int]]) -> None:
    """Given the words themselves, vLLM would tokenize them on the event loop, for each choice."""
    params._bad_words_token_ids = spellings or None


def skip_copying(params: Any) -> None:
    """For parameters that serve one request only, which vLLM would deep-copy."""
    if hasattr(params, "skip_clone"):
        params.skip_clone = True


@cache
def client_errors() -> tuple[type[Exception], ...]:
    """What vLLM raises when a request is at fault."""
    return (ValueError, find("vllm.exceptions:VLLMClientError") or ValueError)


@cache
def prompt_errors() -> tuple[type[Exception], ...]:
    """What it raises for a prompt, and what chat templates raise for a conversation."""
    others = ("jinja2:TemplateError", "mistral_common.exceptions:MistralCommonException")
    return (*client_errors(), *filter(None, map(find, others)))


@cache
def overload_errors() -> tuple[type[Exception], ...]:
    return tuple(filter(None, [find("vllm.exceptions:GracefulHTTPError")]))


def is_diffusion(config: Any) -> bool:
    return bool(getattr(config.model_config, "is_diffusion", False))

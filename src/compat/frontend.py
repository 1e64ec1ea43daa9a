"""`AsyncLLM` and its `SamplingParams`. `hooks` lists the attributes that are overwritten here."""

import hashlib
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from triton_stencil.compat import hooks
from triton_stencil.compat.errors import is_refusal
from triton_stencil.compat.lookup import find
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.vocabulary import Vocabulary

# What the servers of vLLM 0.32 and 0.36 let through to the engine and its KV connectors.
_PLAIN_SALT = re.compile(r"[^@/\\\x00]{1,128}")
_Repetition = find("vllm.sampling_params:RepetitionDetectionParams")  # Not in 0.11 and 0.13.


def start_engine(arguments: Any, stat_loggers: Any) -> Any:
    """A new `AsyncLLM`. Blocks until its model has loaded."""
    context = UsageContext.OPENAI_API_SERVER  # It picks a server's batch limits.
    return AsyncLLM.from_engine_args(arguments, usage_context=context, stat_loggers=stat_loggers)


async def call_core(llm: Any, method: str, *arguments: Any) -> Any:
    """Call a method of the engine core, between two of its steps."""
    return await llm.engine_core.call_utility_async(method, *arguments)


def _input_processor(llm: Any) -> Any:
    """What validates requests, or None. vLLM 0.11 calls it `processor`."""
    return getattr(llm, "input_processor", None) or getattr(llm, "processor", None)


def owners(llm: Any) -> dict[str, Any]:
    """What the hooks of Triton's stub belong to."""
    found = {"InputProcessor": _input_processor(llm), "SamplingParams": SamplingParams}
    found["EngineCoreClient"] = getattr(llm, "engine_core", None)
    # In 0.11 and 0.13 there is no renderer, and we render and tokenize in threads ourselves.
    return found | ({"Renderer": llm.renderer} if hasattr(llm, "renderer") else {})


def skip_constraint_validation(llm: Any) -> None:
    """Stop vLLM from compiling each constraint again on the event loop.

    It would also pick a grammar engine of its own, and refuse what that one cannot do.
    """
    processor = _input_processor(llm)
    if hasattr(processor, "_validate_structured_output"):  # In 0.11 and 0.13.
        processor._validate_structured_output = lambda params: None
    else:
        processor.structured_outputs_config = None


def with_cache_salt(prompt: Any, salt: str) -> Any:
    """The prompt with its salt. One that vLLM's own server would refuse goes as its digest."""
    if not salt:
        return prompt
    if not _PLAIN_SALT.fullmatch(salt):
        salt = hashlib.sha256(salt.encode()).hexdigest()
    return prompt | {"cache_salt": salt}


def detokenizer_leaks(prompt: Sequence[int], vocabulary: Vocabulary) -> bool:
    """Whether the prompt ends in U+FFFD, special tokens aside.

    The detokenizer of vLLM 0.32 takes that for an incomplete character. It holds the prompt back
    until the character is complete, and then emits it as if it had been generated.
    """
    mark = "\ufffd".encode()
    ordinary = (t for t in reversed(prompt) if t < vocabulary.size and t not in vocabulary.special)
    return vocabulary.text(list(islice(ordinary, len(mark)))[::-1]).endswith(mark)


def tokenize_bad_words(words: list[str], tokenizer: Any) -> list[list[int]]:
    """Each word's tokens, with and without a leading space. Blocks; raises `InvalidRequest`."""
    try:
        params = SamplingParams(bad_words=words)
        params.update_from_tokenizer(tokenizer)
    except Exception as error:
        if not is_refusal(error):
            raise
        # Not `str(error)`, which in vLLM 0.32 goes on to quote every word.
        raise InvalidRequest(f"bad_words: {error.args[0]}") from None
    return list(params._bad_words_token_ids or [])


def set_bad_words(params: Any, spellings: list[list[int]]) -> None:
    """Pass bad words as tokens. vLLM would tokenize strings on the event loop, for each choice."""
    params._bad_words_token_ids = spellings or None


def skip_copying(params: Any) -> None:
    """Spare vLLM its deep copy of parameters that serve one request only, where it allows that."""
    if hooks.if_present(params, "skip_clone") is not None:
        params.skip_clone = True


def generation_defaults(llm: Any) -> dict[str, Any]:
    """The sampling parameters that vLLM's server would take from the model's generation config."""
    return dict(llm.model_config.get_diff_sampling_param())


def obstacle_to_loop_detection() -> str:
    return "" if _Repetition else "repetition_detection: this vLLM release lacks it; leave it out"


def repetition_params(fields: dict[str, int]) -> Any:
    return _Repetition(**fields)


def is_diffusion(config: Any) -> bool:
    return bool(getattr(config.model_config, "is_diffusion", False))

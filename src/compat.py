"""Every difference between vLLM releases, found by looking at the API."""

import dataclasses
import inspect
import pkgutil
from functools import cache
from typing import Any

import llguidance.hf
import numpy as np
from vllm.v1 import kv_cache_interface
from vllm.v1.core.sched.output import NewRequestData

from triton_stencil.constraints.vocabulary import Vocabulary

# In the Triton process.


def skip_constraint_validation(llm: Any) -> None:
    """vLLM would compile each constraint again on the event loop, and pick its own engine."""
    llm.input_processor.structured_outputs_config = None


def tokenizer_of(llm: Any) -> Any:
    return llm.renderer.tokenizer


async def tokenize(llm: Any, prompt: dict[str, Any]) -> Any:
    """Return what `generate` takes as a prompt, with its `prompt_token_ids`."""
    return (await llm.renderer.render_cmpl_async([prompt]))[0]


@cache
def client_errors() -> tuple[type[Exception], ...]:
    """What vLLM raises when a request is at fault."""
    from vllm.exceptions import VLLMClientError

    return (ValueError, VLLMClientError)


# In both processes.


def resolve_class(name: str) -> Any:
    return pkgutil.resolve_name(":".join(name.rsplit(".", 1)))


def vocabulary_of(tokenizer: Any, model_config: Any) -> Vocabulary:
    if hasattr(type(tokenizer), "llg_tokenizer"):
        return Vocabulary(tokenizer.llg_tokenizer)
    size = max(model_config.get_vocab_size(), len(tokenizer))
    return Vocabulary(llguidance.hf.from_tokenizer(tokenizer, size))


# In the engine's processes.


def constrain_from_first_token(request: Any) -> None:
    """Keep a configured reasoning parser from lifting the mask."""
    request.structured_output_request.reasoning_ended = True


def is_model_runner_v1(runner: Any) -> bool:
    return hasattr(runner, "_update_states")


def can_resend_requests() -> bool:
    return "prefill_token_ids" in _new_request_options()


@cache
def _new_request_options() -> frozenset[str]:
    return frozenset(inspect.signature(NewRequestData.from_request).parameters)


def as_new_request(scheduler: Any, request: Any) -> Any:
    """All that a worker needs to carry on from the request's present state."""
    blocks = scheduler.kv_cache_manager.get_block_ids(request.request_id)
    options = {}
    if "uses_mrope" in _new_request_options():
        options["uses_mrope"] = scheduler.model_uses_mrope
    return NewRequestData.from_request(request, blocks, request.all_token_ids[:], **options)


def is_plain_attention(kv_cache_config: Any) -> bool:
    """Whether a request's whole state is the KV of its tokens."""
    names = ("FullAttention", "MLAAttention", "SlidingWindow", "ChunkedLocalAttention")
    plain = {getattr(kv_cache_interface, f"{name}Spec", None) for name in names}
    specs = [group.kv_cache_spec for group in kv_cache_config.kv_cache_groups]
    layers = [getattr(spec, "kv_cache_specs", {"": spec}).values() for spec in specs]
    return bool(specs) and all(type(spec) in plain for group in layers for spec in group)


def zeroes_new_blocks(scheduler: Any) -> bool:
    return bool(getattr(scheduler, "needs_kv_cache_zeroing", False))


def is_stale(request: Any) -> bool:
    """Whether a step is in flight that a preemption or a jump has overtaken."""
    return bool(getattr(request, "num_stale_output_tokens", 0))


def drop_steps_in_flight(request: Any) -> None:
    if request.num_output_placeholders:
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens
        request.num_output_placeholders = request.num_output_placeholder_steps = 0


def with_more_masks(masks: Any, request_ids: list[str], rows: list[Any]) -> Any:
    changes = {
        "structured_output_request_ids": masks.structured_output_request_ids + request_ids,
        "grammar_bitmask": np.vstack([masks.grammar_bitmask, *rows]),
    }
    if getattr(masks, "num_acceptable_drafts", None) is not None:
        changes["num_acceptable_drafts"] = masks.num_acceptable_drafts + [0] * len(rows)
    return dataclasses.replace(masks, **changes)

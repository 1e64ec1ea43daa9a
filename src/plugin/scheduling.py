"""The scheduler, and the requests in it."""

import dataclasses
import inspect
from functools import cache
from typing import Any

import numpy as np

from triton_stencil.compat.lookup import find

NewRequestData = find("vllm.v1.core.sched.output:NewRequestData")


def clear_token_rules(params: Any) -> None:
    params.stop_token_ids, params.min_tokens, params.allowed_token_ids = [], 0, None
    params.bad_words, params._bad_words_token_ids = [], None
    if hasattr(params, "_stop_token_ids_set"):
        params._stop_token_ids_set = frozenset()


def can_resend_requests(scheduler: Any) -> bool:
    """Whether the scheduler has all that jump-forward builds on."""
    needs = ("_make_cached_request_data", "_free_request", "max_model_len", "finished_req_ids")
    limits = ("max_num_scheduled_tokens", "max_num_running_reqs", "num_lookahead_tokens")
    of_cache = ("allocate_slots", "get_blocks", "get_block_ids")
    return (
        "prefill_token_ids" in _new_request_options()
        and all(hasattr(scheduler, name) for name in needs + limits)
        and all(hasattr(scheduler.kv_cache_manager, name) for name in of_cache)
    )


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
    plain = ("FullAttention", "MLAAttention", "SlidingWindow", "ChunkedLocalAttention")
    kinds = []
    for group in kv_cache_config.kv_cache_groups:
        if hasattr(group, "manager_cls"):
            kinds.append(group.manager_cls.__name__.removesuffix("Manager"))
        else:
            specs = getattr(group.kv_cache_spec, "kv_cache_specs", {"": group.kv_cache_spec})
            kinds += [type(spec).__name__.removesuffix("Spec") for spec in specs.values()]
    return bool(kinds) and all(kind in plain for kind in kinds)


def reads_within_a_step(config: Any, kv_cache_config: Any) -> bool:
    """Whether each row of a step sees the KV that the step's other rows write."""
    managers = (getattr(g, "manager_config", None) for g in kv_cache_config.kv_cache_groups)
    params = (getattr(manager, "params", None) for manager in managers)
    return not (
        getattr(config.parallel_config, "use_ubatching", False)
        or not all(getattr(p, "same_step_hits", True) for p in params)
        # Releases before 0.36 have no such flag for it.
        or any(name.startswith("Inkling") for name in config.model_config.architectures)
    )


def shares_images_once(config: Any) -> bool:
    """Whether an image may be gone from the workers' cache once its request has been sent."""
    media = config.model_config.multimodal_config
    return getattr(media, "mm_processor_cache_type", None) == "shm"


def zeroes_new_blocks(scheduler: Any) -> bool:
    return bool(getattr(scheduler, "needs_kv_cache_zeroing", False))


def is_stale(request: Any) -> bool:
    """Whether a step is in flight that a preemption or a jump has overtaken."""
    return bool(getattr(request, "num_stale_output_tokens", 0))


def can_drop_steps_in_flight(request: Any) -> bool:
    return not request.num_output_placeholders or hasattr(request, "drop_stale_output")


def drop_steps_in_flight(request: Any) -> None:
    if request.num_output_placeholders:
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens
        request.num_output_placeholders = request.num_output_placeholder_steps = 0


def can_pause_requests(scheduler: Any) -> bool:
    """Whether the scheduler heeds a request's `next_decode_eligible_step`."""
    return hasattr(scheduler, "current_step")


def with_more_masks(masks: Any, request_ids: list[str], rows: list[Any]) -> Any:
    changes = {
        "structured_output_request_ids": masks.structured_output_request_ids + request_ids,
        "grammar_bitmask": np.vstack([masks.grammar_bitmask, *rows]),
    }
    if getattr(masks, "num_acceptable_drafts", None) is not None:
        changes["num_acceptable_drafts"] = masks.num_acceptable_drafts + [0] * len(rows)
    return dataclasses.replace(masks, **changes)

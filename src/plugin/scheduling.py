"""What the scheduler's mixins do to vLLM's objects, where that differs between releases."""

from typing import Any

import numpy as np

from triton_stencil.compat.hooks import if_present
from triton_stencil.compat.lookup import find
from triton_stencil.plugin.tails import Tail
from triton_stencil.plugin.views import GrammarOutput, NewRequestData, Request, Scheduler

_new_request_data = find("vllm.v1.core.sched.output:NewRequestData.from_request")


def clear_token_rules(params: Any) -> None:
    params.stop_token_ids, params.min_tokens, params.allowed_token_ids = [], 0, None
    params.bad_words, params._bad_words_token_ids = [], None
    if if_present(params, "_stop_token_ids_set"):
        params._stop_token_ids_set = frozenset()


def as_new_request(scheduler: Scheduler, request: Request, known: int = 0) -> NewRequestData:
    """What a worker needs to carry on from the request's present state.

    The first `known` tokens are left out, for a worker that has them and takes a `Tail`.
    """
    request_id, tokens = request.request_id, request.all_token_ids[known:]
    blocks = scheduler.kv_cache_manager.get_block_ids(request_id)
    options = {"uses_mrope": True} if if_present(scheduler, "model_uses_mrope") else {}
    data: NewRequestData = _new_request_data(request, blocks, tokens, **options)
    if known:
        data.prefill_token_ids = Tail(request_id, known, tokens)
        data.prompt_token_ids = Tail(request_id, len(request.prompt_token_ids), [])
    return data


def can_add_tokens(scheduler: Scheduler) -> bool:
    """Whether a step can take more tokens after vLLM has scheduled it.

    By then vLLM has set slots aside for a speculator.
    """
    return not scheduler.num_lookahead_tokens


def can_change_what_follows(scheduler: Scheduler, request: Request) -> bool:
    """Whether the tokens after the request's present ones may be other than those sampled.

    A step in flight may have computed the next one already. Its KV can be overwritten, but a
    recurrent state cannot be rewound.
    """
    is_ahead = request.num_computed_tokens > request.num_tokens
    return not (is_ahead and if_present(scheduler, "has_mamba_layers"))


def is_stale(request: Request) -> bool:
    """Whether a step is in flight that a preemption or a jump has overtaken."""
    return bool(if_present(request, "num_stale_output_tokens"))


def awaits_tokens(request: Request) -> bool:
    """Whether a step in flight will add to the request's tokens."""
    is_delivered = is_stale(request) and not if_present(request, "drop_stale_output")
    return bool(request.num_output_placeholders) or is_delivered


def drop_steps_in_flight(request: Request) -> None:
    if request.num_output_placeholders:
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens
        request.num_output_placeholders = request.num_output_placeholder_steps = 0


def with_more_masks(masks: GrammarOutput, rows: dict[str, Any]) -> GrammarOutput:
    masks.structured_output_request_ids = masks.structured_output_request_ids + list(rows)
    masks.grammar_bitmask = np.vstack([masks.grammar_bitmask, *rows.values()])
    # Of the releases tested, only 0.32 has this list. It has an entry for each request.
    if (counts := getattr(masks, "num_acceptable_drafts", None)) is not None:
        masks.num_acceptable_drafts = counts + [0] * len(rows)
    return masks

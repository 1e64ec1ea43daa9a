"""vLLM's engine arguments: those that releases have removed, and those that JSON cannot spell."""

import dataclasses
from typing import Any, cast, get_args, get_origin

from pydantic import TypeAdapter
from vllm.engine.arg_utils import AsyncEngineArgs

# Older model repositories hold these. Where vLLM no longer has one, no answer changes without it.
_DROPPED = frozenset(
    {
        "cuda_graph_sizes",
        "disable_async_output_proc",
        "disable_log_requests",
        "disable_mm_preprocessor_cache",
        "engine_use_ray",
        "guided_decoding_backend",
        "guided_decoding_disable_fallback",
        "max_context_len_to_capture",
        "max_log_len",
        "max_long_partial_prefills",
        "max_num_partial_prefills",
        "max_seq_len_to_capture",
        "multi_step_stream_outputs",
        "num_lookahead_slots",
        "num_scheduler_steps",
        "preemption_mode",
        "scheduler_delay_factor",
        "swap_space",
        "tokenizer_pool_extra_config",
        "tokenizer_pool_size",
        "tokenizer_pool_type",
        "use_v2_block_manager",
    }
)
# Removed arguments that matter, and what has taken their place.
REPLACED = {
    "guided_decoding_disable_additional_properties": "structured_outputs_config",
    "guided_decoding_disable_any_whitespace": "structured_outputs_config",
    "num_speculative_tokens": "speculative_config",
    "override_pooler_config": "pooler_config",
    "rope_scaling": "hf_overrides",
    "rope_theta": "hf_overrides",
    "speculative_model": "speculative_config",
    "task": "runner and convert",
    "worker_use_ray": "distributed_executor_backend",
}


def dropped_arguments() -> frozenset[str]:
    """The arguments that this release has removed, and that can be ignored."""
    return _DROPPED - {field.name for field in dataclasses.fields(AsyncEngineArgs)}


def with_typed_configs(arguments: Any) -> Any:
    """Turn each object that should be a config class into one, as vLLM's command line does.

    `AsyncEngineArgs` itself does that only for some, and `kv_transfer_config` is not among them.
    """
    for field in dataclasses.fields(arguments):
        value, annotation = getattr(arguments, field.name), cast(Any, field.type)
        types = () if get_origin(annotation) is dict else get_args(annotation) or (annotation,)
        if isinstance(value, dict) and any(map(dataclasses.is_dataclass, types)):
            setattr(arguments, field.name, TypeAdapter(annotation).validate_python(value))
    return arguments

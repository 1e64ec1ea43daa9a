"""Each part of vLLM that Stencil uses beyond its public API, and the feature that needs it.

They are all looked for when a model loads. An upgrade of vLLM starts here.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import vllm

from triton_stencil.protocol import Feature

Release = tuple[float, ...]

OLDEST: Release = (0, 11)
LAST_TESTED: Release = (0, 36, 0)
_stated = tuple(takewhile(lambda part: isinstance(part, int), vllm.__version_tuple__))
# A build from source may call itself 0.1.dev. It is held to be newer than any release.
RELEASE: Release = _stated if _stated >= OLDEST else (math.inf,)


@dataclass(frozen=True)
class Hooks:
    feature: Feature
    owner: str
    names: str  # With spaces between them.
    # Earlier releases may lack these, along with the behaviour that they belong to.
    since: Release = OLDEST
    # From this release on they may be gone, and nothing needs them if they are.
    dropped_in: Release | None = None

    @property
    def is_expected(self) -> bool:
        return self.since <= RELEASE and not (self.dropped_in and self.dropped_in <= RELEASE)


CONSTRAINTS, JUMPS, DRAFTS = Feature.CONSTRAINTS, Feature.JUMPS, Feature.DRAFTS
CONFIDENCE = Feature.CONFIDENCE
TABLE = [
    # In Triton's stub.
    Hooks(CONSTRAINTS, "EngineCoreClient", "call_utility_async"),
    Hooks(CONSTRAINTS, "InputProcessor", "structured_outputs_config", since=(0, 24)),
    Hooks(CONSTRAINTS, "SamplingParams", "verify", since=(0, 24)),
    Hooks(CONSTRAINTS, "SamplingParams", "update_from_tokenizer"),
    Hooks(Feature.LARGE_PROMPTS, "Renderer", "render_messages render_messages_async"),
    Hooks(Feature.LARGE_PROMPTS, "Renderer", "tokenize_prompts tokenize_prompts_async"),
    Hooks(Feature.SHARED_PARAMS, "SamplingParams", "skip_clone", since=(0, 24)),
    # In the engine core and its workers.
    Hooks(CONSTRAINTS, "EngineCore", "collective_rpc structured_output_manager"),
    Hooks(CONSTRAINTS, "StructuredOutputManager", "enable_in_reasoning grammar_init tokenizer"),
    Hooks(CONSTRAINTS, "StructuredOutputManager", "backend", dropped_in=(0, 33)),
    Hooks(CONSTRAINTS, "Scheduler", "_update_request_with_output get_request_counts"),
    Hooks(CONSTRAINTS, "Scheduler", "kv_cache_manager vllm_config"),
    Hooks(CONSTRAINTS, "KVCacheManager", "block_pool usage"),
    Hooks(CONSTRAINTS, "BlockPool", "get_num_free_blocks"),
    Hooks(CONSTRAINTS, "Request", "num_output_tokens sampling_params status stop_reason"),
    Hooks(CONSTRAINTS, "Request", "structured_output_request"),
    Hooks(CONSTRAINTS, "SchedulerOutput", "num_scheduled_tokens"),
    Hooks(CONSTRAINTS, "SamplingParams", "_bad_words_token_ids bad_words_token_ids"),
    Hooks(CONSTRAINTS, "SamplingParams", "_stop_token_ids_set", since=(0, 36)),
    Hooks(CONFIDENCE, "Scheduler", "get_grammar_bitmask"),
    Hooks(CONFIDENCE, "ModelRunner", "sample_tokens"),
    Hooks(CONFIDENCE, "ModelRunnerV1", "_sample execute_model_state"),
    Hooks(CONFIDENCE, "ModelRunnerV2", "structured_outputs_worker"),
    Hooks(CONFIDENCE, "ModelRunnerV2", "batch_sharder", since=(0, 32)),
    Hooks(JUMPS, "EngineCore", "step_fn"),
    Hooks(JUMPS, "Scheduler", "_free_request _make_cached_request_data _update_after_schedule"),
    Hooks(JUMPS, "Scheduler", "has_requests kv_cache_config requests running"),
    Hooks(JUMPS, "Scheduler", "block_size max_num_running_reqs schedule update_from_output"),
    Hooks(JUMPS, "Scheduler", "max_model_len max_num_scheduled_tokens num_lookahead_tokens"),
    Hooks(JUMPS, "Scheduler", "has_mamba_layers needs_kv_cache_zeroing", since=(0, 24)),
    Hooks(JUMPS, "Scheduler", "need_mamba_block_aligned_split", since=(0, 24)),
    Hooks(JUMPS, "Scheduler", "hash_block_size model_uses_mrope", since=(0, 32)),
    Hooks(JUMPS, "Scheduler", "prefill_chunk_alignment", since=(0, 36)),
    Hooks(JUMPS, "CacheConfig", "use_replayssm", since=(0, 32)),
    Hooks(JUMPS, "KVCacheManager", "take_new_block_ids", since=(0, 24)),
    Hooks(JUMPS, "KVCacheManager", "allocate_slots get_block_ids"),
    Hooks(JUMPS, "KVCacheConfig", "kv_cache_groups"),
    Hooks(JUMPS, "Request", "all_token_ids append_output_token_ids max_tokens request_id"),
    Hooks(JUMPS, "Request", "num_computed_tokens num_output_placeholders num_tokens"),
    Hooks(JUMPS, "Request", "has_encoder_inputs prompt_token_ids spec_token_ids"),
    Hooks(JUMPS, "Request", "use_structured_output"),
    Hooks(JUMPS, "Request", "is_prefill_chunk", since=(0, 24)),
    Hooks(JUMPS, "Request", "drop_stale_output num_stale_output_tokens", since=(0, 32)),
    Hooks(JUMPS, "SchedulerOutput", "scheduled_new_reqs total_num_scheduled_tokens"),
    Hooks(JUMPS, "SchedulerOutput", "scheduled_spec_decode_tokens"),
    Hooks(JUMPS, "SchedulerOutput", "new_block_ids_to_zero", since=(0, 24)),
    Hooks(JUMPS, "NewRequestData", "from_request num_computed_tokens prefill_token_ids req_id"),
    Hooks(JUMPS, "NewRequestData", "prompt_token_ids"),
    Hooks(JUMPS, "MultiModalConfig", "mm_processor_cache_type"),
    # Without `_remove_request`, as in 0.13, a request that is sent again is there twice.
    Hooks(JUMPS, "ModelRunnerV2", "_remove_request add_requests"),
    Hooks(JUMPS, "ModelRunnerV1", "_bookkeeping_sync _update_states input_batch requests"),
    Hooks(JUMPS, "ModelRunnerV1", "mamba_state_idx", since=(0, 32)),
    Hooks(JUMPS, "ModelRunner", "get_model"),
    Hooks(JUMPS, "InputBatch", "add_request generators remove_request req_ids"),
    Hooks(Feature.EARLY_JUMPS, "Request", "num_in_flight_tokens"),
    Hooks(Feature.EARLY_JUMPS, "Request", "num_output_placeholder_steps", since=(0, 36)),
    Hooks(DRAFTS, "Scheduler", "finished_req_ids get_grammar_bitmask"),
    Hooks(DRAFTS, "KVCacheManager", "get_blocks"),
    Hooks(DRAFTS, "Request", "cache_salt output_token_ids"),
    Hooks(DRAFTS, "GrammarOutput", "grammar_bitmask structured_output_request_ids"),
    Hooks(DRAFTS, "GrammarOutput", "num_acceptable_drafts", since=(0, 32), dropped_in=(0, 33)),
    Hooks(DRAFTS, "ModelRunnerOutput", "logprobs req_ids sampled_token_ids"),
    Hooks(DRAFTS, "ParallelConfig", "decode_context_parallel_size enable_dbo"),
    Hooks(DRAFTS, "ParallelConfig", "prefill_context_parallel_size"),
    Hooks(DRAFTS, "ParallelConfig", "use_ubatching", since=(0, 24)),
    Hooks(DRAFTS, "ModelRunner", "attn_groups"),
    Hooks(Feature.FORKS, "BlockPool", "free_blocks get_new_blocks"),
    Hooks(Feature.FORKS, "NewRequestData", "block_ids"),
    Hooks(Feature.SITTING_OUT, "Request", "next_decode_eligible_step"),
    Hooks(Feature.TAILS, "ModelRunnerV2", "model_state req_states"),
    Hooks(Feature.FEW_LOGITS, "ModelRunnerV1", "execute_model_state input_batch sample_tokens"),
    Hooks(Feature.FEW_LOGITS, "InputBatch", "req_id_to_index"),
    Hooks(Feature.FEW_LOGITS, "ModelConfig", "head_dtype"),
    Hooks(Feature.CPU_FIXES, "ModelRunnerV1", "_sample intermediate_tensors max_num_tokens"),
]
_LATER_NAMES = {name for row in TABLE if row.since > OLDEST for name in row.names.split()}


def missing(owners: Mapping[str, Any]) -> dict[Feature, str]:
    """For each feature, what it needs of these objects and they lack.

    An owner is an instance or a class. The owners of other processes are left out of the mapping.
    """
    absent: dict[Feature, list[str]] = {}
    for row in TABLE:
        if row.owner in owners and row.is_expected:
            for name in _absent_names(owners[row.owner], row.names):
                absent.setdefault(row.feature, []).append(f"{row.owner}.{name}")
    return {f: f"vLLM {vllm.__version__} has no {', '.join(names)}" for f, names in absent.items()}


def _absent_names(owner: Any, names: str) -> Iterator[str]:
    fields = getattr(owner, "__dataclass_fields__", ())
    return (name for name in names.split() if not hasattr(owner, name) and name not in fields)


def if_present(owner: Any, name: str) -> Any:
    """A hook that has a `since`. It is None only in a release from before that."""
    assert name in _LATER_NAMES
    return getattr(owner, name, None)

"""Which features are known to be right on this release, model and configuration."""

import inspect
from collections.abc import Mapping
from typing import Any

from vllm.sampling_params import SamplingParams

from triton_stencil.compat import hooks
from triton_stencil.compat.lookup import find
from triton_stencil.plugin import scheduling, worker
from triton_stencil.plugin.constrained import Constrained
from triton_stencil.protocol import KEY, SCORED_LOGPROBS, DecodingSettings, Feature

# Kinds of KV cache in which the KV of a request's tokens is its whole state.
WHOLE_CACHES = ("FullAttention", "MLAAttention")
PLAIN_CACHES = (*WHOLE_CACHES, "SlidingWindow", "ChunkedLocalAttention")
# The state of Mamba, short convolutions and Gated DeltaNet alike.
RECURRENT_CACHE = "Mamba"


def obstacles(core: Any) -> dict[str, str]:
    """Each feature that applies here, and what stands in its way or else "". It changes nothing."""
    missing = hooks.missing(owners(core))
    if Feature.CONSTRAINTS in missing:
        return {Feature.CONSTRAINTS: missing[Feature.CONSTRAINTS]}
    config = core.scheduler.vllm_config
    settings = DecodingSettings(**config.additional_config[KEY])
    workers: list[dict[str, str]] = core.collective_rpc(worker.SURVEY)
    found: dict[str, str] = {Feature.CONSTRAINTS: ""}

    def of_workers(feature: Feature) -> str:
        return next(filter(None, (report[feature] for report in workers)), "")

    if Feature.CPU_FIXES in workers[0]:
        found[Feature.CPU_FIXES] = of_workers(Feature.CPU_FIXES)
    if config.model_config.runner_type != "generate":
        return found
    found[Feature.CONFIDENCE] = (
        missing.get(Feature.CONFIDENCE)
        or _obstacle_to_confidence(config.model_config)
        or of_workers(Feature.CONFIDENCE)
    )
    if settings.jump_forward and settings.masked_logits and Feature.FEW_LOGITS in workers[0]:
        found[Feature.FEW_LOGITS] = of_workers(Feature.FEW_LOGITS)
    found[Feature.JUMPS] = (
        missing.get(Feature.JUMPS)
        or _obstacle_to_jumps(settings, core.scheduler)
        or _obstacle_to_recurrent_jumps(core.scheduler)
        or _obstacle_to_pipelined_jumps(core.scheduler)
        or of_workers(Feature.JUMPS)
    )
    if found[Feature.JUMPS]:
        return found
    found[Feature.DRAFTS] = (
        missing.get(Feature.DRAFTS)
        or _obstacle_to_drafts(settings, core.scheduler)
        or of_workers(Feature.DRAFTS)
    )
    if Feature.TAILS in workers[0]:
        found[Feature.TAILS] = of_workers(Feature.TAILS)
    if config.scheduler_config.async_scheduling:
        found[Feature.EARLY_JUMPS] = missing.get(Feature.EARLY_JUMPS, "")
        found[Feature.SITTING_OUT] = missing.get(Feature.SITTING_OUT, "")
        # A request with drafts must sit out the step after theirs.
        found[Feature.DRAFTS] = found[Feature.DRAFTS] or found[Feature.SITTING_OUT]
    if not found[Feature.DRAFTS]:
        found[Feature.FORKS] = missing.get(Feature.FORKS) or _obstacle_to_forks(core.scheduler)
    return found


def owners(core: Any) -> dict[str, Any]:
    """What the hooks of the engine's process belong to. One that cannot be found is None."""
    outputs = "vllm.v1.core.sched.output"
    scheduler = _Unmixed(core.scheduler)
    manager = getattr(scheduler, "kv_cache_manager", None)
    return {
        "EngineCore": core,
        "StructuredOutputManager": getattr(core, "structured_output_manager", None),
        "Scheduler": scheduler,
        "KVCacheManager": manager,
        "BlockPool": getattr(manager, "block_pool", None),
        "KVCacheConfig": getattr(scheduler, "kv_cache_config", None),
        "Request": _blank_request(),
        "SamplingParams": SamplingParams,
        "SchedulerOutput": find(f"{outputs}:SchedulerOutput"),
        "NewRequestData": find(f"{outputs}:NewRequestData"),
        "GrammarOutput": find(f"{outputs}:GrammarOutput"),
        "ModelRunnerOutput": find("vllm.v1.outputs:ModelRunnerOutput"),
        "CacheConfig": find("vllm.config:CacheConfig"),
        "MultiModalConfig": find("vllm.config:MultiModalConfig"),
        "ParallelConfig": find("vllm.config:ParallelConfig"),
    }


class _Unmixed:
    """The scheduler without our mixins, whose overrides would stand in for a missing method."""

    def __init__(self, scheduler: Constrained) -> None:
        self._scheduler = scheduler

    def __getattr__(self, name: str) -> Any:
        state = vars(self._scheduler)
        return state[name] if name in state else getattr(super(Constrained, self._scheduler), name)


def _blank_request() -> Any:
    """A request gets its attributes in its constructor, so only an instance shows them."""
    request = find("vllm.v1.request:Request")
    parameters = inspect.signature(request).parameters.values()
    required: dict[str, Any] = {p.name: None for p in parameters if p.default is p.empty}
    given = {"request_id": "", "prompt_token_ids": [0], "sampling_params": SamplingParams()}
    return request(**required | given)


def _obstacle_to_confidence(model: Any) -> str:
    return _first(
        {
            "model.json sets logprobs_mode": model.logprobs_mode != "raw_logprobs",
            f"max_logprobs is below {SCORED_LOGPROBS}": 0 <= model.max_logprobs < SCORED_LOGPROBS,
        }
    )


def _obstacle_to_jumps(settings: DecodingSettings, scheduler: Constrained) -> str:
    config = scheduler.vllm_config
    media = config.model_config.multimodal_config
    kinds = _kinds_of_cache(scheduler.kv_cache_config)
    unknown = sorted(kinds - {*PLAIN_CACHES, RECURRENT_CACHE})
    # Past the first, each keeps state about a request that sending it to a worker again upsets.
    return _first(
        {
            "model.json turns it off": not settings.jump_forward,
            "model.json names a scheduler_cls": settings.user_scheduler,
            "the model has no KV cache": not kinds,
            f"the {', '.join(unknown)} KV cache is not known to be safe": unknown,
            "a KV connector is in use": config.kv_transfer_config is not None,
            "images are cached in shared memory": media and media.mm_processor_cache_type == "shm",
            "custom logits processors are in use": config.model_config.logits_processors,
        }
    )


def _obstacle_to_recurrent_jumps(scheduler: Constrained) -> str:
    if not _is_recurrent(scheduler):
        return ""
    config = scheduler.vllm_config
    alignment = hooks.if_present(scheduler, "prefill_chunk_alignment") or 1
    obstacle = _first(
        {
            "vLLM is older than 0.32": hooks.RELEASE < (0, 32),
            # With these two, a worker holds part of the state, and drops it with the request.
            "model.json names a speculative_config": config.speculative_config is not None,
            "use_replayssm is on": hooks.if_present(config.cache_config, "use_replayssm"),
            # A jump's first chunk could be rounded down to nothing, at every step.
            "batch invariance is on": alignment > 1,
        }
    )
    return obstacle and f"the model has recurrent layers and {obstacle}"


def _obstacle_to_pipelined_jumps(scheduler: Constrained) -> str:
    config = scheduler.vllm_config
    if config.parallel_config.pipeline_parallel_size == 1:
        return ""
    obstacle = _first(
        {
            "vLLM is older than 0.32": hooks.RELEASE < (0, 32),
            "model.json names a speculative_config": config.speculative_config is not None,
        }
    )
    return obstacle and f"pipeline parallelism is in use and {obstacle}"


def _obstacle_to_drafts(settings: DecodingSettings, scheduler: Constrained) -> str:
    config = scheduler.vllm_config
    parallel = config.parallel_config
    # In the last two, one row of a step may not see the KV that another row writes.
    return _first(
        {
            "model.json turns them off": not settings.drafts,
            "model.json names a speculative_config": config.speculative_config is not None,
            "a probe would advance the model's recurrent state": _is_recurrent(scheduler),
            "pipeline parallelism is in use": parallel.pipeline_parallel_size > 1,
            "vLLM sets KV slots aside for drafts": not scheduling.can_add_tokens(scheduler),
            "micro-batching is in use": parallel.enable_dbo
            or hooks.if_present(parallel, "use_ubatching"),
            "context parallelism is in use": parallel.decode_context_parallel_size > 1
            or parallel.prefill_context_parallel_size > 1,
        }
    )


def _obstacle_to_forks(scheduler: Constrained) -> str:
    caches = scheduler.kv_cache_config
    is_plain = _kinds_of_cache(caches) <= set(WHOLE_CACHES) and len(caches.kv_cache_groups) == 1
    return _first(
        {
            # Earlier ones would evict a cached block for each spare one.
            "vLLM is older than 0.32": hooks.RELEASE < (0, 32),
            "the layers do not share one table of whole KV blocks": not is_plain,
            "new KV blocks need zeroing": hooks.if_present(scheduler, "needs_kv_cache_zeroing"),
        }
    )


def _is_recurrent(scheduler: Constrained) -> bool:
    return RECURRENT_CACHE in _kinds_of_cache(scheduler.kv_cache_config)


def _kinds_of_cache(kv_cache_config: Any) -> set[str]:
    kinds = set()
    for group in kv_cache_config.kv_cache_groups:
        if hasattr(group, "manager_cls"):  # From 0.36.
            kinds.add(group.manager_cls.__name__.removesuffix("Manager"))
        else:
            spec = getattr(group, "kv_cache_spec", None)
            specs = getattr(spec, "kv_cache_specs", {"": spec}).values()
            kinds |= {type(spec).__name__.removesuffix("Spec") for spec in specs}
    return kinds


def _first(conditions: Mapping[str, object]) -> str:
    return next((reason for reason, applies in conditions.items() if applies), "")

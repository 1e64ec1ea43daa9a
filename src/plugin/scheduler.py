"""vLLM's `scheduler_cls`: puts our mixins in front of the scheduler that it would have used."""

import dataclasses
import multiprocessing
import threading
from contextlib import suppress
from typing import Any

import psutil
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore

from triton_stencil import compat
from triton_stencil.plugin import scheduling
from triton_stencil.plugin.constrained import Constrained
from triton_stencil.plugin.drafting import Drafting
from triton_stencil.plugin.grammars import GrammarRouter, logger
from triton_stencil.plugin.jump import JumpForward
from triton_stencil.protocol import KEY, READ_COUNTERS, DecodingSettings


def build(*, vllm_config: Any, kv_cache_config: Any, **arguments: Any) -> Any:
    settings = DecodingSettings(**vllm_config.additional_config[KEY])
    base = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    if settings.user_scheduler:
        base = compat.lookup.resolve_class(settings.user_scheduler)
    scheduler = _with_mixin(Constrained, base)(
        vllm_config=vllm_config, kv_cache_config=kv_cache_config, **arguments
    )
    obstacle = _obstacle_to_jumping(settings, scheduler, kv_cache_config)
    mixin: type[Constrained]
    if obstacle:
        mixin = Constrained
        logger.info("Jump-forward is off: %s.", obstacle)
    elif (
        settings.drafts
        and vllm_config.speculative_config is None
        and scheduling.reads_within_a_step(vllm_config, kv_cache_config)
    ):
        mixin = Drafting
        logger.info("Jump-forward and drafts are on.")
    else:
        mixin = JumpForward
        logger.info("Jump-forward is on, without drafts of its own.")
    # Afterwards, because only a built scheduler shows which mixin fits it.
    scheduler.__class__ = _with_mixin(mixin, base)
    scheduler.set_up()
    if vllm_config.model_config.runner_type == "generate":
        manager = arguments["structured_output_manager"]
        scheduler.vocabulary = compat.tokenizers.vocabulary_of(
            manager.tokenizer, vllm_config.model_config
        )
        GrammarRouter(manager, scheduler.vocabulary, jumps=not obstacle)
    if not obstacle:
        _collect_awaited_steps_at_once()
    setattr(EngineCore, READ_COUNTERS, _read_counters)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    return scheduler


def _with_mixin(mixin: type, base: type) -> Any:
    return type("StencilScheduler", (mixin, base), {})


def _collect_awaited_steps_at_once() -> None:
    """vLLM would collect such a step in a pass of its own, take that for idleness, and sleep."""
    one_pass = EngineCore.step_with_batch_queue

    def step(core: Any) -> tuple[Any, bool]:
        outputs, executed = one_pass(core)
        if executed and outputs is None and not core.scheduler.has_requests():
            outputs, _ = one_pass(core)
        return outputs, executed

    EngineCore.step_with_batch_queue = step


def _read_counters(core: Any) -> tuple[dict[str, int], dict[str, float]]:
    running, waiting = core.scheduler.get_request_counts()
    usage = core.scheduler.kv_cache_manager.usage
    levels = {"requests_running": running, "requests_waiting": waiting, "kv_cache_usage": usage}
    return dataclasses.asdict(core.scheduler.counters), levels


def _die_with(parent: Any) -> None:
    """If Triton's stub is killed, nothing else would free the engine's memory."""
    parent.join()
    engine = psutil.Process()
    for process in [*engine.children(recursive=True), engine]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _obstacle_to_jumping(settings: DecodingSettings, scheduler: Any, kv_cache: Any) -> str | None:
    config = scheduler.vllm_config
    can_resend = scheduling.can_resend_requests(scheduler)
    is_plain = scheduling.is_plain_attention(kv_cache)
    # Each of these keeps state about a request that sending it to the worker again would upset.
    obstacles = {
        "the model does not generate": config.model_config.runner_type != "generate",
        "model.json turns it off": not settings.jump_forward,
        "model.json names a scheduler_cls": settings.user_scheduler,
        "this vLLM release cannot be told of unsampled tokens": not can_resend,
        "the model has recurrent or cross-attention layers": not is_plain,
        "pipeline parallelism is in use": config.parallel_config.pipeline_parallel_size > 1,
        "a KV connector is in use": config.kv_transfer_config is not None,
        "images are cached in shared memory": scheduling.shares_images_once(config),
        "custom logits processors are in use": config.model_config.logits_processors,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)

"""vLLM's `scheduler_cls`: puts our mixins in front of the scheduler that it would have used.

The scheduler starts as a plain one. Triton's side then calls `attach`, which looks at this release
and model, and `use`, which turns on the speed-ups that are known to be right for them.
"""

import dataclasses
import multiprocessing
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore

from triton_stencil import compat
from triton_stencil.drafts.memory import Memory
from triton_stencil.plugin import survey, worker
from triton_stencil.plugin.router import GrammarRouter
from triton_stencil.plugin.timing import Timed
from triton_stencil.protocol import ATTACH, KEY, READ_COUNTERS, USE, DecodingSettings, Feature


def build(*, vllm_config: Any, **arguments: Any) -> Timed:
    settings = DecodingSettings(**vllm_config.additional_config[KEY])
    base = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    if settings.user_scheduler:
        base = compat.lookup.resolve_class(settings.user_scheduler)
    # vLLM lets its front end call any method of the engine core by name.
    for name, method in ((ATTACH, attach), (USE, use), (READ_COUNTERS, read_counters)):
        setattr(EngineCore, name, method)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    scheduler: type[Timed] = type("StencilScheduler", (Timed, base), {})
    return scheduler(vllm_config=vllm_config, **arguments)


def attach(core: Any) -> dict[str, str]:
    """Take over structured outputs. Returns each feature that applies, and its obstacle or ""."""
    obstacles = survey.obstacles(core)
    if obstacles[Feature.CONSTRAINTS]:
        return obstacles
    core.collective_rpc(worker.ATTACH)
    scheduler: Timed = core.scheduler
    config, jumps = scheduler.vllm_config, obstacles.get(Feature.JUMPS) == ""
    if config.model_config.runner_type == "generate":
        manager = core.structured_output_manager
        vocabulary = compat.tokenizers.vocabulary_of(manager.tokenizer, config.model_config)
        scheduler.vocabulary = vocabulary
        model_tokens = config.model_config.get_vocab_size()
        GrammarRouter(vocabulary, model_tokens, jumps).take_over(manager)
        sources = DecodingSettings(**config.additional_config[KEY]).drafts
        scheduler.memory = Memory(vocabulary, model_tokens, sources)
        if not obstacles[Feature.CONFIDENCE]:
            texts = vocabulary.tokens[:model_tokens]
            quoted = [token for token, text in enumerate(texts) if b'"' in text]
            core.collective_rpc(worker.MEASURE_MASKS, args=(quoted,))
    if jumps and config.scheduler_config.async_scheduling:
        core.step_fn = _collecting_at_once(core.step_fn, scheduler)
    return obstacles


def use(core: Any, features: list[str]) -> None:
    """Call it while no request runs. `FEW_LOGITS` cannot be turned off again."""
    core.scheduler.features = frozenset(map(Feature, features))
    if Feature.FEW_LOGITS in features:
        core.collective_rpc(worker.MASK_LOGITS)


def read_counters(core: Any) -> tuple[dict[str, int], dict[str, float]]:
    scheduler: Timed = core.scheduler
    running, waiting = scheduler.get_request_counts()
    usage = scheduler.kv_cache_manager.usage
    levels = {"requests_running": running, "requests_waiting": waiting, "kv_cache_usage": usage}
    return dataclasses.asdict(scheduler.counters), levels


def _collecting_at_once(
    one_pass: Callable[[], tuple[Any, bool]], scheduler: Timed
) -> Callable[[], tuple[Any, bool]]:
    """Collect a step that the scheduler waits for in the pass of the engine's loop that began it.

    vLLM would take a second pass for it. That one starts no step, so the loop would then sleep.
    """

    def step() -> tuple[Any, bool]:
        outputs, executed = one_pass()
        if executed and outputs is None and not scheduler.has_requests():
            outputs, _ = one_pass()
        return outputs, executed

    return step


def _die_with(parent: Any) -> None:
    """If Triton's stub is killed, nothing else would free the engine's memory."""
    parent.join()
    engine = psutil.Process()
    for process in [*engine.children(recursive=True), engine]:
        with suppress(psutil.NoSuchProcess):
            process.kill()

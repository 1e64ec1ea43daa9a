"""vLLM's statistics. It gives those of each step only to a subclass of its internal stat logger."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Load(NamedTuple):
    """One engine's requests and KV cache, after a step."""

    running: int
    waiting: int
    kv_cache_usage: float


class StepStats(NamedTuple):
    """What one engine step did, over all of its requests."""

    generation_tokens: int
    preemptions: int
    seconds_between_outputs: Sequence[float]


class Start(NamedTuple):
    """How a request came to its first token."""

    queue_seconds: float
    prefill_seconds: float
    first_token_at: float  # By `time.time`.


def obstacle() -> str:
    """Why this release's statistics cannot be read, or "". An error in a logger ends the engine."""
    try:
        from vllm.v1.metrics import stats

        _read_load(stats.SchedulerStats())
        _read_step(None, stats.IterationStats())
        read_start(stats.RequestStateStats())
    except (ImportError, AttributeError, TypeError) as error:
        return str(error)
    return ""


def stat_logger(on_step: Callable[[StepStats], None], on_load: Callable[[int, Load], None]) -> type:
    """A class for `AsyncLLM`'s `stat_loggers`. It calls back on the event loop.

    `on_load` also gets the engine's index, since data parallelism has several.
    """
    from vllm.v1.metrics.loggers import StatLoggerBase

    class StatLogger(StatLoggerBase):  # type: ignore[misc]
        def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
            self._engine_index = engine_index

        def log_engine_initialized(self) -> None:
            pass

        def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
            if scheduler_stats is not None:
                on_load(self._engine_index, _read_load(scheduler_stats))
            on_step(_read_step(scheduler_stats, iteration_stats))

    return StatLogger


def _read_load(stats: Any) -> Load:
    # Later releases count apart the requests that wait for something, such as their grammar.
    waiting = stats.num_waiting_reqs + getattr(stats, "num_skipped_waiting_reqs", 0)
    return Load(stats.num_running_reqs, waiting, stats.kv_cache_usage)


def _read_step(scheduler: Any, step: Any) -> StepStats:
    """Either may be None."""
    # vLLM 0.32 counts preemptions with the step's outputs, and 0.36 in the scheduler.
    preemptions = sum(getattr(stats, "num_preempted_reqs", 0) for stats in (scheduler, step))
    if step is None:
        return StepStats(0, preemptions, ())
    return StepStats(step.num_generation_tokens, preemptions, step.inter_token_latencies_iter)


def read_start(timing: Any) -> Start | None:
    """From `RequestOutput.metrics`, which is None while vLLM keeps no statistics."""
    if timing is None:
        return None
    return Start(
        timing.scheduled_ts - timing.queued_ts,
        timing.first_token_ts - timing.scheduled_ts,
        timing.arrival_time + timing.first_token_latency,
    )

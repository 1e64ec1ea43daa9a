"""vLLM's per-step statistics, which it gives only to a subclass of its internal stat logger."""

from collections.abc import Callable
from typing import Any, NamedTuple


class FinishedRequest(NamedTuple):
    """A request that ended in this step."""

    seconds: float
    prompt_tokens: int
    generation_tokens: int


class StepStats(NamedTuple):
    """What one engine step did, over all of its requests."""

    prompt_tokens: int
    generation_tokens: int
    seconds_to_first_token: list[float]
    seconds_between_tokens: list[float]
    finished: list[FinishedRequest]


def stat_logger(on_step: Callable[[StepStats], None]) -> type:
    """A class for `AsyncLLM`'s `stat_loggers`. It calls `on_step` on the event loop."""
    from vllm.v1.metrics.loggers import StatLoggerBase

    class StatLogger(StatLoggerBase):  # type: ignore[misc]
        def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
            pass

        def log_engine_initialized(self) -> None:
            pass

        def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
            if iteration_stats is not None:
                on_step(_read(iteration_stats))

    return StatLogger


def _read(step: Any) -> StepStats:
    return StepStats(
        step.num_prompt_tokens,
        step.num_generation_tokens,
        step.time_to_first_tokens_iter,
        step.inter_token_latencies_iter,
        [
            FinishedRequest(done.e2e_latency, done.num_prompt_tokens, done.num_generation_tokens)
            for done in step.finished_requests
        ],
    )


class Start(NamedTuple):
    """How a request came to its first token."""

    queue_seconds: float
    prefill_seconds: float
    first_token_at: float  # By `time.time`.


def read_start(timing: Any) -> Start | None:
    """From `RequestOutput.metrics`, which is None while vLLM keeps no statistics."""
    if timing is None:
        return None
    return Start(
        timing.scheduled_ts - timing.queued_ts,
        timing.first_token_ts - timing.scheduled_ts,
        timing.arrival_time + timing.first_token_latency,
    )

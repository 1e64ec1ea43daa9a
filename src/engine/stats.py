"""Feeds vLLM's statistics into the tally, under the names that NVIDIA's backend gives them."""

from typing import Any

from vllm.v1.metrics.loggers import StatLoggerBase

from triton_stencil.engine.tally import Tally


def stat_loggers(tally: Tally) -> list[type]:
    class ToTally(StatLoggerBase):  # type: ignore[misc]
        def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
            pass

        def log_engine_initialized(self) -> None:
            pass

        def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
            if iteration_stats is not None:
                _record(tally, iteration_stats)

    return [ToTally]


def _record(tally: Tally, step: Any) -> None:
    tally.add("vllm:prompt_tokens_total", step.num_prompt_tokens)
    tally.add("vllm:generation_tokens_total", step.num_generation_tokens)
    tally.observe("vllm:time_to_first_token_seconds", *step.time_to_first_tokens_iter)
    tally.observe("vllm:time_per_output_token_seconds", *step.inter_token_latencies_iter)
    for request in step.finished_requests:
        tally.observe("vllm:e2e_request_latency_seconds", request.e2e_latency)
        tally.observe("vllm:request_prompt_tokens", request.num_prompt_tokens)
        tally.observe("vllm:request_generation_tokens", request.num_generation_tokens)

"""Feeds vLLM's statistics into the tally, under the names that NVIDIA's backend gives them."""

from functools import partial

from triton_stencil.compat.stats import StepStats, stat_logger
from triton_stencil.engine.tally import Tally


def stat_loggers(tally: Tally) -> list[type]:
    return [stat_logger(partial(_record, tally))]


def _record(tally: Tally, step: StepStats) -> None:
    tally.add("vllm:prompt_tokens_total", step.prompt_tokens)
    tally.add("vllm:generation_tokens_total", step.generation_tokens)
    tally.observe("vllm:time_to_first_token_seconds", *step.seconds_to_first_token)
    tally.observe("vllm:time_per_output_token_seconds", *step.seconds_between_tokens)
    for request in step.finished:
        tally.observe("vllm:e2e_request_latency_seconds", request.seconds)
        tally.observe("vllm:request_prompt_tokens", request.prompt_tokens)
        tally.observe("vllm:request_generation_tokens", request.generation_tokens)

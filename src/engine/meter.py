"""Counts a client's request under vLLM's names for per-request metrics.

vLLM's own figures are for its requests, which are not the client's: a retraction or a retry is a
new one, and an answer that ends at one of our stop strings is an abort.
"""

import asyncio
import time
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

from triton_stencil.compat.stats import read_start
from triton_stencil.engine.delta import Delta, Emit
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import InvalidRequest


@dataclass
class _Choice:
    tokens: int = 0
    has_begun: bool = False
    has_ended: bool = False
    first_token_at: float | None = None


class Meter:
    """An `Emit` that counts what passes through it. As in vLLM, each choice is one request.

    Use it as a context manager around the request, so that choices that never end are counted too.
    """

    def __init__(self, tally: Tally, choices: int, emit: Emit) -> None:
        self._tally = tally
        self._emit = emit
        self._choices = [_Choice() for _ in range(choices)]
        self._arrived_at = time.time()  # The clock that vLLM dates a first token by.

    def __call__(self, choice: int, delta: Delta) -> None:
        self._emit(choice, delta)
        self._choices[choice].tokens += delta.num_tokens
        if delta.finish_reason:
            self._finish(self._choices[choice], delta)

    def begin(self, choice: int, timing: Any, prompt_tokens: int, cached_tokens: int) -> None:
        """Count a choice's prefill. `timing` is vLLM's `RequestOutput.metrics`.

        Only the first call for a choice has an effect.
        """
        state = self._choices[choice]
        if state.has_begun:
            return
        state.has_begun = True
        self._tally.add("vllm:prompt_tokens_total", prompt_tokens)
        self._tally.add("vllm:prefix_cache_queries_total", prompt_tokens)
        self._tally.add("vllm:prefix_cache_hits_total", cached_tokens)
        if start := read_start(timing):
            state.first_token_at = start.first_token_at
            self._observe("time_to_first_token_seconds", start.first_token_at - self._arrived_at)
            self._observe("request_queue_time_seconds", start.queue_seconds)
            self._observe("request_prefill_time_seconds", start.prefill_seconds)

    def _finish(self, state: _Choice, last: Delta) -> None:
        now = time.time()
        if not state.has_begun:  # An embedding.
            self._tally.add("vllm:prompt_tokens_total", last.num_input_tokens)
        state.has_begun = state.has_ended = True
        self._count_end("stop" if last.finish_reason == "tool_calls" else str(last.finish_reason))
        self._observe("e2e_request_latency_seconds", now - self._arrived_at)
        self._observe("request_prompt_tokens", last.num_input_tokens)
        self._observe("request_generation_tokens", state.tokens)
        if state.first_token_at is not None:
            decoding = now - state.first_token_at
            self._observe("request_decode_time_seconds", decoding)
            if state.tokens > 1:
                per_token = decoding / (state.tokens - 1)
                self._observe("request_time_per_output_token_seconds", per_token)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, InvalidRequest) and not any(c.has_begun for c in self._choices):
            return  # It was refused before the model did any work.
        if unfinished := sum(not choice.has_ended for choice in self._choices):
            is_abort = isinstance(error, asyncio.CancelledError)
            self._count_end("abort" if is_abort else "error", unfinished)
        else:
            self._observe("request_params_n", len(self._choices))
            longest = max(choice.tokens for choice in self._choices)
            self._observe("request_max_num_generation_tokens", longest)

    def _count_end(self, reason: str, choices: int = 1) -> None:
        self._tally.add("vllm:request_success_total", choices, finished_reason=reason)

    def _observe(self, name: str, value: float) -> None:
        self._tally.observe(f"vllm:{name}", max(value, 0))  # The wall clock can be set back.

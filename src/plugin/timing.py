"""Times each step, for the cost model that decides when to jump, draft and wait."""

import time
from dataclasses import dataclass
from typing import Any

from triton_stencil.drafts.costs import FREE_TOKENS, Load
from triton_stencil.plugin.drafting import Drafting
from triton_stencil.plugin.tails import Tail
from triton_stencil.plugin.views import ModelRunnerOutput, SchedulerOutput
from triton_stencil.protocol import Feature

# A simulation puts its own clock here.
clock = time.perf_counter


@dataclass(slots=True)
class _Timing:
    load: Load
    wide_rows: int
    sent_at: float
    scheduling: float  # In seconds.


class Timed(Drafting):
    def __init__(self, **arguments: Any) -> None:
        self._timings: dict[int, _Timing] = {}
        self._last_back_at = 0.0
        super().__init__(**arguments)

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        if Feature.JUMPS not in self.features:
            return super().schedule(*args, **kwargs)
        waited = self.vllm_config.scheduler_config.async_scheduling and not self.steps_in_flight
        start = clock()
        step = super().schedule(*args, **kwargs)
        if step.num_scheduled_tokens:
            load, wide_rows = self._load_of(step, waited)
            now = clock()
            self._timings[id(step)] = _Timing(load, wide_rows, now, now - start)
        return step

    def update_from_output(self, step: SchedulerOutput, result: ModelRunnerOutput) -> Any:
        if (timing := self._timings.pop(id(step), None)) is None:
            return super().update_from_output(step, result)
        back_at = clock()
        outputs = super().update_from_output(step, result)
        # A step that was sent early has waited for the one before it.
        model = back_at - max(timing.sent_at, self._last_back_at)
        self._last_back_at = back_at
        own = timing.scheduling + clock() - back_at
        self.costs.observe(timing.load, timing.wide_rows, model, own)
        return outputs

    def _load_of(self, step: SchedulerOutput, waited: bool) -> tuple[Load, int]:
        lengths = {data.req_id: data.num_computed_tokens for data in step.scheduled_new_reqs}
        contexts = (data.prefill_token_ids or () for data in step.scheduled_new_reqs)
        context = pairs = probes = probe_tokens = wide_rows = 0
        for request_id, tokens in step.num_scheduled_tokens.items():
            request = self.requests.get(request_id)
            length = request.num_computed_tokens if request else lengths[request_id] + tokens
            context, pairs = context + length, pairs + length * tokens
            if request is None:
                probes, probe_tokens = probes + 1, probe_tokens + tokens
            wide_rows += tokens > 1 + len(step.scheduled_spec_decode_tokens.get(request_id, ()))
        tokens = step.total_num_scheduled_tokens
        load = Load(
            step=1,
            tokens=tokens,
            dense_tokens=max(0, tokens - FREE_TOKENS),
            rows=len(step.num_scheduled_tokens),
            sent=len(lengths),
            sent_tokens=sum(len(t) for t in contexts if not isinstance(t, Tail)) / 1000,
            probes=probes,
            probe_tokens=probe_tokens,
            context=context / 1000,
            pairs=pairs / 1000,
            wide=bool(wide_rows),
            waited=waited,
        )
        return load, wide_rows

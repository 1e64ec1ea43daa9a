"""Decides who waits for a step in flight.

Async scheduling starts a step before the last one's tokens are known, which hides the host's work.
But a request can jump or draft only once its tokens are known. So either the whole engine waits for
them, or it runs ahead, and the requests that expect to gain sit out the step that it starts early.
"""

import sys
from typing import Any

from triton_stencil.plugin.scored import Scored
from triton_stencil.plugin.views import ModelRunnerOutput, Request, SchedulerOutput
from triton_stencil.protocol import Feature

# A request sits out a step that is at least this likely to be of no use to it.
SURE_GAIN = 0.9


class Pacing(Scored):
    def __init__(self, **arguments: Any) -> None:
        self.steps_in_flight = 0
        # Requests that must not be scheduled until their step in flight is back.
        self.held: set[str] = set()
        # For each request, how many steps its next drafts are expected to save.
        self.outlooks: dict[str, float] = {}
        self._waits: bool | None = None
        super().__init__(**arguments)

    def has_requests(self) -> bool:
        if self.steps_in_flight and self.can_wait():
            if self._waits is None:
                self._waits = self.waiting_pays()
            if self._waits or not self._anyone_can_run():
                return False
        return super().has_requests()

    def can_wait(self) -> bool:
        config = self.vllm_config
        # vLLM masks a speculator's drafts only in a step that it starts before the last is back,
        # and a pipeline's stages would stand idle.
        return bool(
            Feature.JUMPS in self.features
            and config.scheduler_config.async_scheduling
            and config.speculative_config is None
            and config.parallel_config.pipeline_parallel_size == 1
        )

    def waiting_pays(self) -> bool:
        """Constrained and plain requests must each gain, so that chat never pays for JSON."""
        gains: dict[bool, float] = {}
        for request in self.running:
            group = request.use_structured_output
            gains[group] = gains.get(group, 0.0) + min(1, self.gain(request)) - self.prices.waiting
        return bool(gains) and min(gains.values()) > 0

    def gain(self, request: Request) -> float:
        """How many steps it expects to save if its next one is not started early."""
        return self.jump_chance(request) + self.outlooks.get(request.request_id, 0.0)

    def _sits_out(self, request: Request) -> bool:
        return bool(request.num_output_placeholders) and (
            request.request_id in self.held
            or (Feature.SITTING_OUT in self.features and self.gain(request) >= SURE_GAIN)
        )

    def _anyone_can_run(self) -> bool:
        has_room = len(self.running) < self.max_num_running_reqs
        is_queued = has_room and self.get_request_counts()[1]
        return bool(is_queued) or not self.running or not all(map(self._sits_out, self.running))

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        is_early = self.steps_in_flight and self.can_wait()
        sitting_out = list(filter(self._sits_out, self.running)) if is_early else []
        for request in sitting_out:
            request.next_decode_eligible_step = sys.maxsize
        step = super().schedule(*args, **kwargs)
        for request in sitting_out:
            request.next_decode_eligible_step = 0
        self.steps_in_flight += bool(step.num_scheduled_tokens)
        self._waits = None
        return step

    def update_from_output(self, step: SchedulerOutput, result: ModelRunnerOutput) -> Any:
        self.steps_in_flight -= bool(step.num_scheduled_tokens)
        self._waits = None
        return super().update_from_output(step, result)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self.held.discard(request.request_id)
        self.outlooks.pop(request.request_id, None)
        return super()._free_request(request, *args, **kwargs)

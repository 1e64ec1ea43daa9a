"""Lets a request that asks for confidence jump, though its scores travel as vLLM's logprobs."""

from typing import Any

from triton_stencil.plugin.grammars import grammar_of
from triton_stencil.plugin.jump import JumpForward, can_jump
from triton_stencil.plugin.logprob_rows import NO_ROW, gathered, rows_of
from triton_stencil.plugin.ruled_out import ScoredMasks
from triton_stencil.plugin.views import GrammarOutput, ModelRunnerOutput, Request, SchedulerOutput
from triton_stencil.protocol import Feature

# vLLM expects a row of logprobs for each new token, so rows are set aside before the jump is known.
MAX_JUMP = 48


class Scored(JumpForward):
    def get_grammar_bitmask(self, step: SchedulerOutput) -> GrammarOutput | None:
        masks = super().get_grammar_bitmask(step)
        scored = {
            row_id: request.sampling_params.logprobs
            for request in self._scored(masks.structured_output_request_ids if masks else [])
            for row_id in [request.request_id, *self.probes_of(request, step)]
        }
        return ScoredMasks(masks, scored) if scored else masks

    def probes_of(self, request: Request, step: SchedulerOutput) -> list[str]:
        """The ids of the other rows that sample for it in this step."""
        return []

    def longest_jump(self, request: Request) -> int:
        room = super().longest_jump(request)
        return room if request.sampling_params.logprobs is None else min(room, MAX_JUMP)

    def update_from_output(self, step: SchedulerOutput, result: ModelRunnerOutput) -> Any:
        if result.logprobs is not None and Feature.JUMPS in self.features:
            jumping = {r.request_id for r in self._scored(result.req_ids) if can_jump(r)}
            if jumping:
                self._make_room_for_jumps(jumping, result)
        return super().update_from_output(step, result)

    def _make_room_for_jumps(self, jumping: set[str], result: ModelRunnerOutput) -> None:
        groups = []
        for index, request_id in enumerate(result.req_ids):
            groups.append(rows := list(rows_of(result, index)))
            if rows and request_id in jumping:
                opening = len(self._openings.get(request_id, ()))
                groups[-1] = [NO_ROW] * opening + rows + [NO_ROW] * MAX_JUMP
        result.logprobs = gathered(result.logprobs, groups)

    def _scored(self, ids: list[str]) -> list[Request]:
        requests = filter(None, map(self.requests.get, ids))
        with_logprobs = (r for r in requests if r.sampling_params and r.sampling_params.logprobs)
        return [r for r in with_logprobs if (grammar := grammar_of(r)) and grammar.is_scored]

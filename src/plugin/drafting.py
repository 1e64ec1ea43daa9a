"""Has the model verify guessed tokens, in the step that it was going to take anyway.

Each draft becomes a probe: a one-step request that shares the real one's KV blocks and starts
where the draft would leave it. A layer writes the KV of a whole step before it attends, which
prefix caching relies on too, so a probe sees the drafts before it. Every row is sampled by the
request's own parameters, and a probe's token counts only if the row before it sampled the guess.
The output distribution is therefore that of plain decoding.
"""

import dataclasses
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from vllm.v1.request import RequestStatus

from triton_stencil.drafts.costs import MAX_REQUESTS
from triton_stencil.drafts.drafter import Draft, Drafter
from triton_stencil.drafts.guesses import Guesser
from triton_stencil.plugin import scheduling
from triton_stencil.plugin.grammars import grammar_of, log_fault
from triton_stencil.plugin.jump import JumpForward, samples_next
from triton_stencil.plugin.views import GrammarOutput, ModelRunnerOutput, Request, SchedulerOutput
from triton_stencil.protocol import Feature

MAX_PROBES = 16
# Each probe is sent with its whole context. This bounds their sum in a step.
CONTEXT_BUDGET = 65536


@dataclass
class Probe:
    id: str
    tokens: Draft


class Drafting(JumpForward):
    def __init__(self, **arguments: Any) -> None:
        # None for a request whose guessing has raised an exception.
        self._drafters: dict[str, Drafter | None] = {}
        # By step, then by request.
        self._probes: dict[int, dict[str, list[Probe]]] = {}
        self._probe_numbers = itertools.count()
        super().__init__(**arguments)

    def finish_scheduling(self, step: SchedulerOutput) -> None:
        drafted = self._draft(step) if self._may_draft() else {}
        super().finish_scheduling(step)
        if drafted:
            self._probes[id(step)] = drafted
        for request_id, probes in drafted.items():
            self._schedule(self.requests[request_id], probes, step)

    def _may_draft(self) -> bool:
        if Feature.DRAFTS not in self.features or len(self.running) > MAX_REQUESTS:
            return False
        # A request with drafts has to wait for their outcome, so draft only if all wait anyway.
        return not self.vllm_config.scheduler_config.async_scheduling or self.all_expect_jumps()

    def _draft(self, step: SchedulerOutput) -> dict[str, list[Probe]]:
        drafted = {}
        tokens, context = self.room_in_step(step), CONTEXT_BUDGET
        rows = self.max_num_running_reqs - len(self.running)
        for place, request_id in enumerate(step.num_scheduled_tokens):
            request = self.requests[request_id]
            if request.sampling_params is None or request.has_encoder_inputs:
                continue
            if not samples_next(request, step):
                continue
            # A fair share, since a request that is left without drafts holds up the rest.
            sharing = len(step.num_scheduled_tokens) - place
            most = min(MAX_PROBES, rows // sharing, context // sharing // request.num_tokens)
            drafts = self._guess(request, most, min(tokens, self.room_in_request(request) - 1))
            count = sum(map(len, drafts))
            blocks = self._count_blocks(request) if drafts else 0
            if drafts and self.reserve(request, step, count):
                if self._count_blocks(request) != blocks:
                    self.out_of_date.add(request_id)
                drafted[request_id] = [
                    Probe(f"stencil-probe-{next(self._probe_numbers)}", draft) for draft in drafts
                ]
                tokens, rows = tokens - count, rows - len(drafts)
                context -= len(drafts) * request.num_tokens
        return drafted

    def _count_blocks(self, request: Request) -> int:
        return sum(map(len, self.kv_cache_manager.get_blocks(request.request_id).blocks))

    def _guess(self, request: Request, most: int, room: int) -> list[Draft]:
        with self._guessing(request):
            if request.request_id not in self._drafters:
                self._drafters[request.request_id] = self._new_drafter(request)
            if drafter := self._drafters[request.request_id]:
                return drafter.chain(request.output_token_ids, most, room, len(self.running))
        return []

    def _new_drafter(self, request: Request) -> Drafter:
        grammar = grammar_of(request)
        if grammar:
            grammar.mask()  # llguidance applies its step limits only from its first mask on.
        guesser = Guesser(self.vocabulary, request.prompt_token_ids, grammar)
        model_tokens = self.vllm_config.model_config.get_vocab_size()
        return Drafter(guesser, grammar, model_tokens, request.sampling_params.logprobs is None)

    @contextmanager
    def _guessing(self, request: Request) -> Iterator[None]:
        """Puts the grammar back afterwards. An exception only ends this request's drafts."""
        grammar = grammar_of(request)
        place = len(grammar.matcher.tokens) if grammar else 0
        try:
            yield
        except Exception as error:
            log_fault("A request goes on without drafts", error)
            self._drafters[request.request_id] = None
        if grammar:
            grammar.rollback(len(grammar.matcher.tokens) - place)

    def _schedule(self, request: Request, probes: list[Probe], step: SchedulerOutput) -> None:
        data = scheduling.as_new_request(self, request)
        for probe in probes:
            data = dataclasses.replace(
                data,
                req_id=probe.id,
                num_computed_tokens=len(data.prefill_token_ids),
                prefill_token_ids=data.prefill_token_ids + probe.tokens,
            )
            step.scheduled_new_reqs.append(data)
            step.num_scheduled_tokens[probe.id] = len(probe.tokens)
            step.total_num_scheduled_tokens += len(probe.tokens)
            self.finished_req_ids.add(probe.id)  # The next step tells the worker to forget it.
        request.next_decode_eligible_step = sys.maxsize  # It sits out until this step is back.
        self.counters.tokens_drafted += len(probes)

    def get_grammar_bitmask(self, step: SchedulerOutput) -> GrammarOutput | None:
        # The forward pass has begun by now, so the probes' masks are computed alongside it.
        masks = super().get_grammar_bitmask(step)
        ids, rows = [], []
        for request_id, probes in self._probes.get(id(step), {}).items():
            if (request := self.requests.get(request_id)) and (grammar := grammar_of(request)):
                ids += [probe.id for probe in probes]
                rows += grammar.masks_after([probe.tokens for probe in probes])
        return scheduling.with_more_masks(masks, ids, rows) if masks and ids else masks

    def update_from_output(self, step: SchedulerOutput, result: ModelRunnerOutput) -> Any:
        rows_used = {}
        for request_id, probes in self._probes.pop(id(step), {}).items():
            if request := self.requests.get(request_id):
                request.next_decode_eligible_step = 0
                if request.status == RequestStatus.RUNNING and not scheduling.is_stale(request):
                    rows = self._verify(request, probes, result)
                    rows_used[rows[0]] = rows
        if rows_used and result.logprobs is not None:
            result.logprobs = _gather_logprobs(result.logprobs, rows_used)
        return super().update_from_output(step, result)

    def _verify(
        self, request: Request, probes: list[Probe], result: ModelRunnerOutput
    ) -> list[int]:
        """Give the request the tokens of the probes that held, and return the rows they are in."""
        rows = [result.req_ids.index(id) for id in (request.request_id, *(p.id for p in probes))]
        sampled = [result.sampled_token_ids[row][0] for row in rows]
        tokens, accepted = sampled[:1], 0
        while accepted < len(probes) and tokens[-1] == probes[accepted].tokens[0]:
            forced = probes[accepted].tokens[1:]
            accepted += 1
            tokens += [*forced, sampled[accepted]]
            self.counters.drafts_accepted += 1
            self.counters.tokens_jumped += len(forced)
            self.out_of_date.add(request.request_id)
        with self._guessing(request):
            if drafter := self._drafters[request.request_id]:
                drafter.learn([probe.tokens for probe in probes], sampled[1:], accepted)
        result.sampled_token_ids[rows[0]] = tokens
        request.num_computed_tokens += len(tokens) - 1
        if request.num_output_placeholders:
            request.num_output_placeholders += len(tokens) - 1
        return rows[: accepted + 1]

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self._drafters.pop(request.request_id, None)
        return super()._free_request(request, *args, **kwargs)


def _gather_logprobs(logprobs: Any, rows_used: dict[int, list[int]]) -> Any:
    """Lay the rows out as speculative decoding does: each request's, one after another."""
    groups = [rows_used.get(row, [row]) for row in range(len(logprobs.logprobs))]
    order = np.concatenate(groups)
    starts = list(itertools.accumulate(map(len, groups), initial=0))
    return type(logprobs)(*(column[order] for column in logprobs[:3]), starts)

"""Has the model verify guessed tokens, in the step that it was going to take anyway.

Each guess becomes a probe: a one-step request that shares the real one's KV blocks and starts
where the guess would leave it. A layer writes the KV of a whole step before it attends, which
prefix caching relies on too, so a probe sees the guesses before it. Every row is sampled by the
request's own parameters, and a probe's token counts only if the row before it sampled the guess.
The output distribution is therefore that of plain decoding.
"""

import dataclasses
import itertools
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from vllm.v1.request import RequestStatus

from triton_stencil.drafts.guesses import Guesser
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.plugin import scheduling
from triton_stencil.plugin.grammars import grammar_of
from triton_stencil.plugin.jump import JumpForward, samples_next

# Costs, in units of one more token in a step: a step, sampling a row, and sending a probe. A step
# costs about 22, but a guess saves less, since the next step could have drafted it too.
STEP_COST = 17.0
ROW_COST = 0.2
PROBE_COST = 0.1
MAX_PROBES = 16
# With more requests than this sharing a step, guessing takes longer than it saves.
MAX_REQUESTS = 32
# Each probe is sent with its whole context. This bounds their sum in a step.
CONTEXT_BUDGET = 65536


@dataclass
class Probe:
    id: str
    # The guess, then the tokens that it forces.
    tokens: list[int]


class Drafting(JumpForward):
    vocabulary: Vocabulary

    def set_up(self) -> None:
        super().set_up()
        self._model_tokens = self.vllm_config.model_config.get_vocab_size()
        self._guessers: dict[str, Guesser] = {}
        # By step, then by request.
        self._probes: dict[int, dict[str, list[Probe]]] = {}
        self._probe_numbers = itertools.count()

    def finish_scheduling(self, output: Any) -> None:
        drafts = self._draft(output) if self._drafts_pay() else {}
        super().finish_scheduling(output)
        if drafts:
            self._probes[id(output)] = drafts
        for request_id, probes in drafts.items():
            self._schedule(self.requests[request_id], probes, output)

    def _drafts_pay(self) -> bool:
        if len(self.running) > MAX_REQUESTS:
            return False
        # A drafted request cannot run ahead, so draft only where none is going to.
        waits = scheduling.can_pause_requests(self) and self.all_expect_jumps()
        return waits or not self.scheduler_config.async_scheduling

    def _draft(self, output: Any) -> dict[str, list[Probe]]:
        drafts = {}
        tokens, context = self.room_in_step(output), CONTEXT_BUDGET
        rows = self.max_num_running_reqs - len(self.running)
        for place, request_id in enumerate(output.num_scheduled_tokens):
            request = self.requests[request_id]
            if request.sampling_params is None or request.has_encoder_inputs:
                continue
            if not samples_next(request, output):
                continue
            # A fair share, since a request that is left without drafts holds up the rest.
            sharing = len(output.num_scheduled_tokens) - place
            most = min(MAX_PROBES, rows // sharing, context // sharing // request.num_tokens)
            probes = self._chain(request, most, min(tokens, self.room_in_request(request) - 1))
            count = sum(len(probe.tokens) for probe in probes)
            blocks = self._count_blocks(request) if probes else 0
            if probes and self.reserve(request, output, count):
                if self._count_blocks(request) != blocks:
                    self.out_of_date.add(request_id)
                drafts[request_id] = probes
                tokens, rows = tokens - count, rows - len(probes)
                context -= len(probes) * request.num_tokens
        return drafts

    def _count_blocks(self, request: Any) -> int:
        return sum(map(len, self.kv_cache_manager.get_blocks(request.request_id).blocks))

    def _chain(self, request: Any, most: int, room: int) -> list[Probe]:
        """Guess on for as long as the steps saved are expected to outweigh the work added."""
        grammar = grammar_of(request)
        if request.request_id not in self._guessers:
            self._guessers[request.request_id] = Guesser(
                self.vocabulary, request.prompt_token_ids, grammar
            )
            if grammar:
                grammar.mask()  # It puts llguidance's step limits in force, before any guess.
        guesser = self._guessers[request.request_id]
        guesser.catch_up(request.output_token_ids)
        jumps = request.sampling_params.logprobs is None
        probes: list[Probe] = []
        drafted: list[int] = []
        chance = 1.0
        while len(probes) < most and len(drafted) < room:
            guess = None
            with grammar.contained() if grammar else nullcontext():
                guess = guesser.guess(drafted)
            # The tokenizer may have more tokens than the model.
            if guess is None or guess.token >= self._model_tokens:
                break
            chance *= guess.chance
            if not self._pays(chance, 1):
                break
            if grammar and not grammar.consume_prefix([guess.token]):
                break
            tokens = [guess.token]
            if grammar and jumps:
                tokens += grammar.consume_forced(room - len(drafted))
            drafted += tokens
            if not self._pays(chance, len(tokens)) or len(drafted) > room:
                break
            if grammar and grammar.matcher.ended:  # The end needs no step.
                break
            probes.append(Probe(f"stencil-probe-{next(self._probe_numbers)}", tokens))
        if grammar:
            grammar.rollback(len(drafted))
        return probes

    def _pays(self, chance: float, tokens: int) -> bool:
        saved = chance * STEP_COST / len(self.running)
        return saved >= (1 - chance) * (tokens + ROW_COST) + PROBE_COST

    def _schedule(self, request: Any, probes: list[Probe], output: Any) -> None:
        data = scheduling.as_new_request(self, request)
        for probe in probes:
            data = dataclasses.replace(
                data,
                req_id=probe.id,
                num_computed_tokens=len(data.prefill_token_ids),
                prefill_token_ids=data.prefill_token_ids + probe.tokens,
            )
            output.scheduled_new_reqs.append(data)
            output.num_scheduled_tokens[probe.id] = len(probe.tokens)
            output.total_num_scheduled_tokens += len(probe.tokens)
            self.finished_req_ids.add(probe.id)  # The next step tells the worker to forget it.
        request.next_decode_eligible_step = sys.maxsize
        self.counters.tokens_drafted += len(probes)

    def get_grammar_bitmask(self, output: Any) -> Any:
        # The step is under way by now, so these hold nothing up.
        masks = super().get_grammar_bitmask(output)
        ids, rows = [], []
        for request_id, probes in self._probes.get(id(output), {}).items():
            if (request := self.requests.get(request_id)) and (grammar := grammar_of(request)):
                ids += [probe.id for probe in probes]
                rows += grammar.masks_after([probe.tokens for probe in probes])
        return scheduling.with_more_masks(masks, ids, rows) if masks and ids else masks

    def update_from_output(self, output: Any, result: Any) -> Any:
        rows_used = {}
        for request_id, probes in self._probes.pop(id(output), {}).items():
            request = self.requests.get(request_id)
            if request is not None:
                request.next_decode_eligible_step = 0
                overtaken = scheduling.is_stale(request)
                if request.status == RequestStatus.RUNNING and not overtaken:
                    rows = self._verify(request, probes, result)
                    rows_used[rows[0]] = rows
        if rows_used and result.logprobs is not None:
            result.logprobs = _gather_logprobs(result.logprobs, rows_used)
        return super().update_from_output(output, result)

    def _verify(self, request: Any, probes: list[Probe], result: Any) -> list[int]:
        """Give the request the tokens of the probes that held, and return the rows they are in."""
        rows = [result.req_ids.index(request.request_id)]
        tokens = list(result.sampled_token_ids[rows[0]])
        for probe in probes:
            if tokens[-1] != probe.tokens[0]:
                break
            rows.append(result.req_ids.index(probe.id))
            tokens += probe.tokens[1:] + result.sampled_token_ids[rows[-1]]
            self.counters.drafts_accepted += 1
            self.counters.tokens_jumped += len(probe.tokens) - 1
            self.out_of_date.add(request.request_id)
        drafted = itertools.accumulate(probe.tokens for probe in probes)
        void = list(zip(drafted, probes, strict=True))[len(rows) - 1 :]
        self._guessers[request.request_id].rehearse(
            [(d, result.sampled_token_ids[result.req_ids.index(p.id)][0]) for d, p in void]
        )
        result.sampled_token_ids[rows[0]] = tokens
        request.num_computed_tokens += len(tokens) - 1
        if request.num_output_placeholders:
            request.num_output_placeholders += len(tokens) - 1
        return rows

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        self._guessers.pop(request.request_id, None)
        return super()._free_request(request, *args, **kwargs)


def _gather_logprobs(logprobs: Any, rows_used: dict[int, list[int]]) -> Any:
    """Lay the rows out as speculative decoding does: each request's, one after another."""
    groups = [rows_used.get(row, [row]) for row in range(len(logprobs.logprobs))]
    order = np.concatenate(groups)
    starts = list(itertools.accumulate(map(len, groups), initial=0))
    return type(logprobs)(*(column[order] for column in logprobs[:3]), starts)

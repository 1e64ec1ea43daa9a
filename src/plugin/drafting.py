"""Has the model verify guessed tokens, in the step that it was going to take anyway.

Each draft becomes a probe. Every row is sampled by the request's own parameters, and a probe's
token counts only if the row before it sampled the guess. The output distribution is therefore that
of plain decoding.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllm.v1.request import RequestStatus

from triton_stencil.drafts.drafter import Draft, Drafter, Room
from triton_stencil.drafts.memory import Memory
from triton_stencil.plugin import scheduling
from triton_stencil.plugin.grammars import grammar_of, log_fault
from triton_stencil.plugin.jump import can_jump, samples_next
from triton_stencil.plugin.logprob_rows import NO_ROW, gathered
from triton_stencil.plugin.pacing import Pacing
from triton_stencil.plugin.probes import Probes, SpareBlocks
from triton_stencil.plugin.views import GrammarOutput, ModelRunnerOutput, Request, SchedulerOutput
from triton_stencil.protocol import Feature

# For one request in one step.
MAX_PROBES = 32
MAX_TOKENS = 256
# Nothing is guessed under a load at which even a draft with this chance would not pay.
GOOD_CHANCE = 0.8


class Drafting(Pacing):
    memory: Memory

    def __init__(self, **arguments: Any) -> None:
        # None for a request whose guessing has raised an exception.
        self._drafters: dict[str, Drafter | None] = {}
        # By step, then by request.
        self._probes: dict[int, dict[str, Probes]] = {}
        super().__init__(**arguments)

    def finish_scheduling(self, step: SchedulerOutput) -> None:
        trees = self._draft(step) if Feature.DRAFTS in self.features else {}
        if trees and self.can_wait() and not self.waiting_pays():
            # While the engine runs ahead, a request with drafts misses the next step.
            trees = {id: tree for id, tree in trees.items() if self.gain(self.requests[id]) > 1}
        trees = {id: tree for id, tree in trees.items() if self._reserve(id, tree, step)}
        super().finish_scheduling(step)
        if trees:
            self._probes[id(step)] = {id: self._send(id, tree, step) for id, tree in trees.items()}

    def _draft(self, step: SchedulerOutput) -> dict[str, Draft]:
        if not self.prices.draft_pays(GOOD_CHANCE, 1):
            self.outlooks.clear()
            return {}
        trees = {}
        scheduled = (self.requests[request_id] for request_id in step.num_scheduled_tokens)
        ready = [r for r in scheduled if _can_draft(r) and samples_next(r, step)]
        rows, tokens = self.max_num_running_reqs - len(self.running), self.room_in_step(step)
        block_size = self.block_size if Feature.FORKS in self.features else None
        for place, request in enumerate(ready):
            # A fair share, since a request that is left without drafts holds up the rest.
            most_rows = min(MAX_PROBES, rows // (len(ready) - place))
            most_tokens = min(MAX_TOKENS, tokens)
            end = request.num_tokens + self.room_in_request(request) - 1
            room = Room(most_rows, most_tokens, end, block_size)
            if (tree := self._grow(request, room)) and tree.children:
                trees[request.request_id] = tree
                rows, tokens = rows - most_rows + room.rows, tokens - most_tokens + room.tokens
        return trees

    def _grow(self, request: Request, room: Room) -> Draft | None:
        with self._guessing(request):
            if drafter := self._drafter(request):
                tree = drafter.look()
                prices = self.prices.with_context(request.num_tokens, self.takes_tails(request))
                drafter.grow(tree, room, prices)
                self.outlooks[request.request_id] = sum(d.chance for d in tree.descendants())
                return tree
        return None

    def _look_ahead(self, request: Request) -> None:
        """For a request that runs ahead: would drafts save more than the step that they cost?"""
        with self._guessing(request):
            if drafter := self._drafter(request):
                # The token being guessed is in flight already. Later ones are taken to be alike.
                chance = drafter.look().best_chance()
                self.outlooks[request.request_id] = chance**2 / (1.05 - chance)

    def _drafter(self, request: Request) -> Drafter | None:
        if request.request_id not in self._drafters:
            self._drafters[request.request_id] = self.memory.drafter(
                request.prompt_token_ids, grammar_of(request), request.cache_salt, can_jump(request)
            )
        if drafter := self._drafters[request.request_id]:
            drafter.catch_up(request.output_token_ids)
        return drafter

    @contextmanager
    def _guessing(self, request: Request) -> Iterator[None]:
        """An exception only ends this request's drafts, with its grammar put back."""
        grammar = grammar_of(request)
        place = len(grammar.matcher.tokens) if grammar else 0
        try:
            yield
        except Exception as error:
            log_fault("A request goes on without drafts", error)
            self._drafters[request.request_id] = None
            self.outlooks.pop(request.request_id, None)
            if grammar:
                grammar.rollback(len(grammar.matcher.tokens) - place)

    def _reserve(self, request_id: str, tree: Draft, step: SchedulerOutput) -> bool:
        """Find slots in the request's own blocks for the drafts that do not fork."""
        request, tokens = self.requests[request_id], 0
        while tree.children:
            tree = tree.children[0]
            tokens += len(tree.tokens)
        blocks = self._count_blocks(request)
        if not self.reserve(request, step, tokens):
            return False
        if self._count_blocks(request) != blocks:
            self.send_again(request, request.num_tokens)
        return True

    def _count_blocks(self, request: Request) -> int:
        return sum(map(len, self.kv_cache_manager.get_blocks(request.request_id).blocks))

    def _send(self, request_id: str, tree: Draft, step: SchedulerOutput) -> Probes:
        request = self.requests[request_id]
        # Each running request may need a new block while the forks hold theirs.
        spare = SpareBlocks(self.kv_cache_manager.block_pool, self.block_size, len(self.running))
        probes = Probes(tree, spare)
        probes.send(step, self.as_new_request(request, request.num_tokens))
        self.finished_req_ids.update(probes.ids.values())  # The next step has a worker forget them.
        self.held.add(request_id)
        self.counters.tokens_drafted += len(probes.ids)
        return probes

    def probes_of(self, request: Request, step: SchedulerOutput) -> list[str]:
        probes = self._probes.get(id(step), {}).get(request.request_id)
        return list(probes.ids.values()) if probes else []

    def get_grammar_bitmask(self, step: SchedulerOutput) -> GrammarOutput | None:
        masks = super().get_grammar_bitmask(step)
        rows = {
            probe: draft.place.mask
            for probes in self._probes.get(id(step), {}).values()
            for draft, probe in probes.ids.items()
            if draft.place.mask is not None
        }
        return scheduling.with_more_masks(masks, rows) if masks and rows else masks

    def update_from_output(self, step: SchedulerOutput, result: ModelRunnerOutput) -> Any:
        rows_used, drafted = {}, self._probes.pop(id(step), {})
        row_of = {id: row for row, id in enumerate(result.req_ids)} if drafted else {}
        for request_id, probes in drafted.items():
            self.held.discard(request_id)
            probes.spare.free()
            request = self.requests.get(request_id)
            runs = request and request.status == RequestStatus.RUNNING
            if request and runs and not scheduling.is_stale(request):
                rows_used[row_of[request_id]] = self._verify(request, probes, result, row_of)
        if rows_used and result.logprobs is not None:
            groups = [rows_used.get(row, [row]) for row in range(len(result.logprobs.logprobs))]
            result.logprobs = gathered(result.logprobs, groups)
        outputs = super().update_from_output(step, result)
        if Feature.DRAFTS in self.features and self.prices.draft_pays(GOOD_CHANCE, 1):
            for request in self.running:
                runs_ahead = request.num_output_placeholders and request.request_id not in self.held
                if runs_ahead and _can_draft(request):
                    self._look_ahead(request)
        return outputs

    def _verify(
        self, request: Request, probes: Probes, result: ModelRunnerOutput, row_of: dict[str, int]
    ) -> list[int]:
        """Give the request the tokens of the probes that held, and return the row of each."""
        sampled, void = result.sampled_token_ids, dict(probes.ids)
        rows = [row_of[request.request_id]]
        tokens, parent, computed, is_forked = sampled[rows[0]][:1], probes.root, 0, False
        while (draft := parent.child(tokens[-1])) and draft in void:
            rows += [*[NO_ROW] * (len(draft.tokens) - 1), row_of[void.pop(draft)]]
            tokens += [*draft.tokens[1:], sampled[rows[-1]][0]]
            # The KV of a fork is not in the request's blocks, so the next step computes it again.
            is_forked |= draft is not parent.children[0]
            computed += 0 if is_forked else len(draft.tokens)
            self.counters.drafts_accepted += 1
            self.counters.tokens_jumped += len(draft.tokens) - 1
            parent = draft
        with self._guessing(request):
            if drafter := self._drafters[request.request_id]:
                for draft, probe in void.items():
                    drafter.rehearse(draft, sampled[row_of[probe]][0])
        if len(tokens) > 1:
            self.send_again(request, request.num_tokens)
            sampled[rows[0]] = tokens
            request.num_computed_tokens += computed
            if request.num_output_placeholders:
                request.num_output_placeholders += len(tokens) - 1
        return rows

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        with self._guessing(request):
            if drafter := self._drafters.get(request.request_id):
                drafter.catch_up(request.output_token_ids)
                drafter.finish()
        self._drafters.pop(request.request_id, None)
        return super()._free_request(request, *args, **kwargs)


def _can_draft(request: Request) -> bool:
    return request.sampling_params is not None and not request.has_encoder_inputs

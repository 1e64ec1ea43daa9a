"""Jump-forward: tokens that the grammar forces are appended without being sampled."""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from triton_stencil.drafts.costs import CostModel, Prices
from triton_stencil.plugin import blocks, scheduling
from triton_stencil.plugin.constrained import Constrained, settle_ending
from triton_stencil.plugin.grammars import RequestGrammar, grammar_of
from triton_stencil.plugin.views import NewRequestData, Request, SchedulerOutput
from triton_stencil.protocol import Feature

# How much one token moves the chance that the next is followed by a jump.
CHANCE_RATE = 0.25


class JumpForward(Constrained):
    def __init__(self, **arguments: Any) -> None:
        # A worker knows only the tokens that it sampled. Sending a request again as new, with its
        # KV blocks and computed length, gives it the rest. This has where the rest begins.
        self._out_of_date: dict[str, int] = {}
        self._resending: list[Request] = []
        # Forced tokens that joined the prefill, to go out with the first sampled one.
        self._openings: dict[str, list[int]] = {}
        self._jump_chances: dict[str, float] = {}
        self.costs, self.prices = CostModel(), Prices()
        super().__init__(**arguments)

    def jump_chance(self, request: Request) -> float:
        """How likely its next token is to be followed by forced ones."""
        return self._jump_chances.get(request.request_id, float(bool(_jumping_grammar(request))))

    def send_again(self, request: Request, known: int) -> None:
        """Have it sent to the workers as new. They have its first `known` tokens right."""
        known = min(known, self._out_of_date.get(request.request_id, known))
        self._out_of_date[request.request_id] = known

    def takes_tails(self, request: Request) -> bool:
        return Feature.TAILS in self.features and not request.has_encoder_inputs

    def as_new_request(self, request: Request, known: int) -> NewRequestData:
        """For workers that have its first `known` tokens, and may compute their block again."""
        known = max(0, min(known - 1, request.num_computed_tokens))
        known = known - known % self.block_size if self.takes_tails(request) else 0
        return scheduling.as_new_request(self, request, known)

    def _make_cached_request_data(self, *args: Any, **kwargs: Any) -> Any:
        # The lists among the arguments hold the running and, for some runners, resumed requests.
        if self._out_of_date:
            args = tuple(self._set_aside(a) if isinstance(a, list) else a for a in args)
        return super()._make_cached_request_data(*args, **kwargs)

    def _set_aside(self, requests: list[Request]) -> list[Request]:
        self._resending += [r for r in requests if r.request_id in self._out_of_date]
        return [r for r in requests if r.request_id not in self._out_of_date]

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        if Feature.JUMPS in self.features:
            self.prices = self.costs.prices(len(self.running), step.total_num_scheduled_tokens)
            self._update_new_requests(step)
        self.finish_scheduling(step)
        if Feature.JUMPS in self.features:
            blocks.zero_late_blocks(self, step)

    def _update_new_requests(self, step: SchedulerOutput) -> None:
        new = step.scheduled_new_reqs
        for place, data in enumerate(new):
            self._out_of_date.pop(data.req_id, None)
            request = self.requests[data.req_id]
            if self._join_opening_to_prefill(request, step):
                new[place] = scheduling.as_new_request(self, request)
        for request in self._resending:
            new.append(self.as_new_request(request, self._out_of_date.pop(request.request_id)))
        self._resending.clear()

    def finish_scheduling(self, step: SchedulerOutput) -> None:
        """Where a subclass sees the step with its jumps in it, before vLLM counts its tokens."""
        super()._update_after_schedule(step)

    def _join_opening_to_prefill(self, request: Request, step: SchedulerOutput) -> bool:
        grammar = _jumping_grammar(request)
        if grammar is None or request.num_output_tokens or not samples_next(request, step):
            return False
        # The step has to leave a token to sample.
        room = min(self.room_in_request(request) - 1, self.room_in_step(step))
        forced = grammar.consume_forced(room)
        if not forced or grammar.has_ended() or not self.reserve(request, step, len(forced)):
            grammar.rollback(len(forced))
            return False
        grammar.unreported += len(forced)
        request.append_output_token_ids(forced)
        self._openings[request.request_id] = forced
        step.num_scheduled_tokens[request.request_id] += len(forced)
        step.total_num_scheduled_tokens += len(forced)
        self.counters.tokens_jumped += len(forced)
        return True

    def _update_request_with_output(
        self, request: Request, sampled: list[int], **options: Any
    ) -> tuple[list[int], bool]:
        tokens, stopped = super()._update_request_with_output(request, sampled, **options)
        if Feature.JUMPS not in self.features:
            return tokens, stopped
        if not stopped and tokens != sampled:
            # A step in flight has computed the KV of the token that was replaced.
            self._overtake(request, request.num_tokens - 1)
        if (grammar := _jumping_grammar(request)) and _runs(request, options):
            forced, stopped = self._jump(request, grammar)
            tokens = tokens + forced
        if opening := self._openings.pop(request.request_id, None):
            tokens = opening + tokens
        return tokens, stopped

    def _jump(self, request: Request, grammar: RequestGrammar) -> tuple[list[int], bool]:
        forced = grammar.consume_forced(self.longest_jump(request))
        if not self._decides_to_jump(request, len(forced), grammar.has_ended()):
            grammar.rollback(len(forced))
            return [], False
        grammar.unreported += len(forced)
        # Of a step in flight, only the KV of the token just sampled is of any use.
        self._overtake(request, request.num_tokens)
        # Not the async scheduler's method, which would take each token for a placeholder's.
        forced, stopped = Scheduler._update_request_with_output(self, request, forced)
        self.counters.tokens_jumped += len(forced)
        return forced, settle_ending(request, grammar, stopped)

    def _decides_to_jump(self, request: Request, forced: int, ends: bool) -> bool:
        """It also keeps the record that `jump_chance` goes by."""
        chance = self.jump_chance(request)
        would = bool(forced) and (ends or self._jump_pays(request, forced, steps_dropped=0))
        self._jump_chances[request.request_id] = chance + CHANCE_RATE * (would - chance)
        if not would:
            return False
        if not self._can_overtake(request):
            # If it sits the next step out, the token after this one can jump.
            self._jump_chances[request.request_id] = 1.0
            return False
        is_ahead = request.num_output_placeholders
        return ends or not is_ahead or self._jump_pays(request, forced, steps_dropped=1)

    def _jump_pays(self, request: Request, forced: int, steps_dropped: int) -> bool:
        # A user's speculator may guess forced tokens as well, and a jump costs it its drafts.
        speculation = self.vllm_config.speculative_config
        per_step = 1 + (speculation.num_speculative_tokens if speculation else 0)
        prices = self.prices.with_context(request.num_tokens, self.takes_tails(request))
        return prices.jump_pays((forced + 1) / per_step - 1 - steps_dropped)

    def replace_token(
        self, request: Request, grammar: RequestGrammar, refused: int, options: dict[str, Any]
    ) -> list[int]:
        jumps = Feature.JUMPS in self.features and _jumping_grammar(request)
        can_replace = jumps and _runs(request, options) and self._can_overtake(request)
        return grammar.consume_instead(refused) if can_replace else []

    def _can_overtake(self, request: Request) -> bool:
        in_time = not request.num_output_placeholders or Feature.EARLY_JUMPS in self.features
        return in_time and scheduling.can_change_what_follows(self, request)

    def _overtake(self, request: Request, computed: int) -> None:
        """Drop the steps in flight, and have the request sent to the workers again."""
        scheduling.drop_steps_in_flight(request)
        request.num_computed_tokens = min(request.num_computed_tokens, computed)
        request.spec_token_ids = []
        request.is_prefill_chunk = True
        self.send_again(request, computed)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self._out_of_date.pop(request.request_id, None)
        self._openings.pop(request.request_id, None)
        self._jump_chances.pop(request.request_id, None)
        return super()._free_request(request, *args, **kwargs)

    def room_in_request(self, request: Request) -> int:
        """How many more tokens it may produce."""
        by_max_tokens = request.max_tokens - request.num_output_tokens
        return min(by_max_tokens, self.max_model_len - request.num_tokens)

    def longest_jump(self, request: Request) -> int:
        return self.room_in_request(request)

    def room_in_step(self, step: SchedulerOutput) -> int:
        if not scheduling.can_add_tokens(self):
            return 0
        return self.max_num_scheduled_tokens - step.total_num_scheduled_tokens

    def reserve(self, request: Request, step: SchedulerOutput, extra: int) -> bool:
        """Find KV slots for `extra` tokens beyond those that the step has for the request."""
        return blocks.reserve(self, request, step.num_scheduled_tokens[request.request_id], extra)


def samples_next(request: Request, step: SchedulerOutput) -> bool:
    """Whether this step ends at the request's last token, with nothing unknown before it."""
    scheduled = step.num_scheduled_tokens[request.request_id]
    is_last = request.num_computed_tokens + scheduled == request.num_tokens
    return is_last and not scheduling.awaits_tokens(request)


def can_jump(request: Request) -> bool:
    # A logprob needs its token sampled. Such requests get their forced tokens as drafts.
    if request.sampling_params.logprobs is None:
        return True
    grammar = grammar_of(request)
    return bool(grammar and grammar.jumps_while_scored)


def _jumping_grammar(request: Request) -> RequestGrammar | None:
    grammar = grammar_of(request)
    return grammar if grammar and can_jump(request) else None


def _runs(request: Request, options: dict[str, Any]) -> bool:
    """It may have ended, or been preempted while the step ran."""
    return request.status == RequestStatus.RUNNING and not options.get("is_stale")

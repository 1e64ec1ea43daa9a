"""Jump-forward: tokens that the grammar forces are appended without being sampled."""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from triton_stencil.plugin import blocks, scheduling
from triton_stencil.plugin.constrained import Constrained, settle_ending
from triton_stencil.plugin.grammars import RequestGrammar, grammar_of
from triton_stencil.plugin.views import Request, SchedulerOutput
from triton_stencil.protocol import Feature

# After this many steps without a jump a request is in free text, where running ahead pays.
QUIET_STEPS = 8


class JumpForward(Constrained):
    def __init__(self, **arguments: Any) -> None:
        # A worker knows only the tokens that it sampled. Sending a request again as new, with its
        # KV blocks and computed length, gives it the rest.
        self.out_of_date: set[str] = set()
        self._resending: list[Request] = []
        # Forced tokens that joined the prefill, to go out with the first sampled one.
        self._openings: dict[str, list[int]] = {}
        self._quiet_steps: dict[str, int] = {}
        super().__init__(**arguments)

    def has_requests(self) -> bool:
        # Async scheduling starts a step before the last one's tokens are known, and a jump makes
        # that step useless. So wait, but only if no request would gain from going on.
        jumps = Feature.JUMPS in self.features
        if jumps and self.running and all(r.num_output_placeholders for r in self.running):
            return not self.all_expect_jumps()
        return super().has_requests()

    def all_expect_jumps(self) -> bool:
        # vLLM masks a speculator's drafts only in a step that it starts before the last is back.
        if self.vllm_config.speculative_config is not None:
            return False
        return self.get_request_counts()[1] == 0 and all(
            r.use_structured_output and self._quiet_steps.get(r.request_id, 0) < QUIET_STEPS
            for r in self.running
        )

    def _make_cached_request_data(self, *args: Any, **kwargs: Any) -> Any:
        # The lists among the arguments hold the running and, for some runners, resumed requests.
        if self.out_of_date:
            args = tuple(self._set_aside(a) if isinstance(a, list) else a for a in args)
        return super()._make_cached_request_data(*args, **kwargs)

    def _set_aside(self, requests: list[Request]) -> list[Request]:
        self._resending += [r for r in requests if r.request_id in self.out_of_date]
        return [r for r in requests if r.request_id not in self.out_of_date]

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        if Feature.JUMPS in self.features:
            self._update_new_requests(step)
        self.finish_scheduling(step)
        if Feature.JUMPS in self.features:
            blocks.zero_late_blocks(self, step)

    def _update_new_requests(self, step: SchedulerOutput) -> None:
        new = step.scheduled_new_reqs
        for place, data in enumerate(new):
            self.out_of_date.discard(data.req_id)
            request = self.requests[data.req_id]
            if self._join_opening_to_prefill(request, step):
                new[place] = scheduling.as_new_request(self, request)
        for request in self._resending:
            self.out_of_date.discard(request.request_id)
            new.append(scheduling.as_new_request(self, request))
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
        if not request.use_structured_output:
            return tokens, stopped
        if (grammar := _jumping_grammar(request)) and self._can_overtake(request, options):
            forced, stopped = self._jump(request, grammar)
            tokens = tokens + forced
        quiet = self._quiet_steps.get(request.request_id, 0)
        self._quiet_steps[request.request_id] = quiet + 1 if len(tokens) == 1 else 0
        return self._openings.pop(request.request_id, []) + tokens, stopped

    def _jump(self, request: Request, grammar: RequestGrammar) -> tuple[list[int], bool]:
        forced = grammar.consume_forced(self.room_in_request(request))
        if not forced:
            return [], False
        grammar.unreported += len(forced)
        # Of a step in flight, only the KV of the token just sampled is of any use.
        self._overtake(request, request.num_tokens)
        # Not the async scheduler's method, which would take each token for a placeholder's.
        forced, stopped = Scheduler._update_request_with_output(self, request, forced)
        self.counters.tokens_jumped += len(forced)
        return forced, settle_ending(request, grammar, stopped)

    def replace_token(
        self, request: Request, grammar: RequestGrammar, refused: int, options: dict[str, Any]
    ) -> list[int]:
        jumps = Feature.JUMPS in self.features and _jumping_grammar(request)
        can_replace = jumps and self._can_overtake(request, options)
        return grammar.consume_instead(refused) if can_replace else []

    def _can_overtake(self, request: Request, options: dict[str, Any]) -> bool:
        # It may have ended, or been preempted while the step ran.
        runs = request.status == RequestStatus.RUNNING and not options.get("is_stale")
        in_time = not request.num_output_placeholders or Feature.EARLY_JUMPS in self.features
        return runs and in_time and scheduling.can_change_what_follows(self, request)

    def _overtake(self, request: Request, computed: int) -> None:
        """Drop the steps in flight, and have the request sent to the workers again."""
        scheduling.drop_steps_in_flight(request)
        request.num_computed_tokens = min(request.num_computed_tokens, computed)
        request.spec_token_ids = []
        request.is_prefill_chunk = True
        self.out_of_date.add(request.request_id)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self.out_of_date.discard(request.request_id)
        self._openings.pop(request.request_id, None)
        self._quiet_steps.pop(request.request_id, None)
        return super()._free_request(request, *args, **kwargs)

    def room_in_request(self, request: Request) -> int:
        """How many more tokens it may produce."""
        by_max_tokens = request.max_tokens - request.num_output_tokens
        return min(by_max_tokens, self.max_model_len - request.num_tokens)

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
    return (
        request.num_computed_tokens + scheduled == request.num_tokens
        and not request.num_output_placeholders
        and not scheduling.is_stale(request)
    )


def _jumping_grammar(request: Request) -> RequestGrammar | None:
    # A logprob needs its token sampled. Such requests get their forced tokens as drafts.
    grammar = grammar_of(request)
    return grammar if grammar and request.sampling_params.logprobs is None else None

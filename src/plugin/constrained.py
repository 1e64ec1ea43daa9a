"""The part of the scheduler that is always on: grammars advance, and say when a request ends."""

from typing import TYPE_CHECKING, Any

from vllm.v1.request import RequestStatus

from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.plugin.grammars import RequestGrammar, grammar_of
from triton_stencil.plugin.views import Request, SchedulerOutput
from triton_stencil.protocol import WHOLE_AT_LIMIT, Counters, Feature

# At run time the mixins go in front of whichever scheduler class the engine would have used.
if TYPE_CHECKING:
    from triton_stencil.plugin.views import Scheduler
else:
    Scheduler = object


class Constrained(Scheduler):
    vocabulary: Vocabulary

    def __init__(self, **arguments: Any) -> None:
        self.counters = Counters()
        # The later mixins do nothing until their feature is in here.
        self.features: frozenset[Feature] = frozenset()
        super().__init__(**arguments)

    def _update_after_schedule(self, step: SchedulerOutput) -> None:
        self.counters.model_steps += bool(step.num_scheduled_tokens)
        self.counters.request_steps += len(step.num_scheduled_tokens)
        super()._update_after_schedule(step)

    def _update_request_with_output(
        self, request: Request, sampled: list[int], **options: Any
    ) -> tuple[list[int], bool]:
        grammar = grammar_of(request)
        if grammar is None:
            return super()._update_request_with_output(request, sampled, **options)
        valid = sampled[: grammar.consume_prefix(sampled)]
        if len(valid) == len(sampled) - 1 and not grammar.has_ended():
            valid += self.replace_token(request, grammar, sampled[-1], options)
        grammar.unreported += len(valid)
        if len(valid) < len(sampled) and not grammar.has_ended():
            stopped = False
            if valid:
                valid, stopped = super()._update_request_with_output(request, valid, **options)
            if stopped:
                return valid, True
            request.status = RequestStatus.FINISHED_STOPPED
            request.stop_reason = grammar.stop_reason(sampled[len(valid)])
            # The end token stands in for the refused one. vLLM 0.11 and 0.13 would never tell the
            # client of a request that stops without a token.
            grammar.unreported += 1
            return [*valid, self.vocabulary.eos], True
        tokens, stopped = super()._update_request_with_output(request, valid, **options)
        return tokens, settle_ending(request, grammar, stopped)

    def replace_token(
        self, request: Request, grammar: RequestGrammar, refused: int, options: dict[str, Any]
    ) -> list[int]:
        """The token to take in place of a sampled one that the grammar refused, if there is one.

        Only a scheduler that can tell the workers of such a change offers any.
        """
        return []


def settle_ending(request: Request, grammar: RequestGrammar, stopped: bool) -> bool:
    """Add the grammar's view to vLLM's of whether and why the request has ended."""
    written = len(grammar.matcher.tokens) - grammar.inherited
    if written != request.num_output_tokens:  # vLLM stopped at a limit among the new tokens.
        return stopped
    if grammar.has_ended():
        request.status = RequestStatus.FINISHED_STOPPED
        return True
    if stopped and grammar.must_end():
        request.stop_reason = WHOLE_AT_LIMIT
    return stopped

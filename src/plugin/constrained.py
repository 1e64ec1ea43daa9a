"""The part of the scheduler that is always on: grammars advance, and say when a request ends."""

from typing import TYPE_CHECKING, Any

from vllm.v1.request import RequestStatus

from triton_stencil.plugin.grammars import RequestGrammar, grammar_of
from triton_stencil.protocol import WHOLE_AT_LIMIT, Counters

# The mixins go in front of whichever scheduler class the engine would have used.
if TYPE_CHECKING:
    from typing import Any as AnyScheduler
else:
    AnyScheduler = object


class Constrained(AnyScheduler):  # type: ignore[misc]
    def set_up(self) -> None:
        self.counters = Counters()

    def _update_after_schedule(self, output: Any) -> None:
        self.counters.model_steps += bool(output.num_scheduled_tokens)
        self.counters.request_steps += len(output.num_scheduled_tokens)
        super()._update_after_schedule(output)

    def _update_request_with_output(
        self, request: Any, sampled: list[int], **options: Any
    ) -> tuple[list[int], bool]:
        grammar = grammar_of(request)
        if grammar is None:
            tokens, stopped = super()._update_request_with_output(request, sampled, **options)
            return tokens, stopped
        valid = sampled[: grammar.consume_prefix(sampled)]
        if len(valid) == len(sampled) - 1 and not grammar.matcher.ended:
            valid += self.replace_token(request, grammar, sampled[-1], options)
        grammar.unreported += len(valid)
        if len(valid) < len(sampled) and not grammar.matcher.ended:
            stopped = False
            if valid:
                valid, stopped = super()._update_request_with_output(request, valid, **options)
            if not stopped:
                request.status = RequestStatus.FINISHED_STOPPED
                request.stop_reason = grammar.stop_reason(sampled[len(valid)])
            return valid, True
        tokens, stopped = super()._update_request_with_output(request, valid, **options)
        return tokens, settle_ending(request, grammar, stopped)

    def replace_token(
        self, request: Any, grammar: RequestGrammar, refused: int, options: dict[str, Any]
    ) -> list[int]:
        """The token to take in place of a sampled one, if there is one. A worker has to be told."""
        return []


def settle_ending(request: Any, grammar: RequestGrammar, stopped: bool) -> bool:
    """Add the grammar's view to vLLM's of whether and why the request has ended."""
    matcher = grammar.matcher
    written = len(matcher.tokens) - grammar.inherited
    if written != request.num_output_tokens:  # A limit fell among the new tokens.
        return stopped
    if matcher.ended:
        request.status = RequestStatus.FINISHED_STOPPED
        return True
    if stopped and matcher.forced_tokens() == [matcher.vocabulary.eos]:
        request.stop_reason = WHOLE_AT_LIMIT
    return stopped

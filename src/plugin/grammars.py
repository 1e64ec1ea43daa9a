"""A request's grammar, as vLLM and the scheduler's mixins see it. Its faults end no engine."""

import traceback
from collections.abc import Callable
from typing import Any

from vllm.logger import init_logger

from triton_stencil.matching.masks import allow, empty_mask
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.spelling.parser import JsonParser
from triton_stencil.plugin.views import Request
from triton_stencil.protocol import DEAD_END, FAULT, NUMBER_TOO_LONG, RETRACT, Retraction

# Under "vllm", so that it follows the operator's logging set-up.
logger = init_logger("vllm.stencil")


def log_fault(consequence: str, error: Exception) -> None:
    """Without the exception's message, which may quote a prompt."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s: %s\n%s", consequence, type(error).__name__, frames)


class _Contained:
    """An exception in this block would end the engine. It goes to `handle` instead."""

    def __init__(self, handle: Callable[[Exception], None]) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        if isinstance(error, Exception):
            self._handle(error)
        return isinstance(error, Exception)


class RequestGrammar:
    """A matcher behind vLLM's `StructuredOutputGrammar` interface."""

    def __init__(self, matcher: Matcher, plan: Plan, canonical: bool, width: int) -> None:
        self.matcher = matcher
        self._width = width
        self.plan = plan
        self.json = matcher.parser if isinstance(matcher.parser, JsonParser) else None
        # How many of the matcher's tokens an earlier request wrote. They are in this one's prompt.
        self.inherited = 0
        # llguidance allows only the usual spelling of forced text. Holding xgrammar to it as well
        # keeps an answer the same whether or not there was room to jump.
        self._narrow = canonical and plan.format != "lark"
        # The scheduler advances the matcher itself; vLLM reports the same tokens afterwards.
        self.unreported = 0
        # Whether the request asks for confidence, and whether its logprobs serve nothing else.
        self.is_scored = self.jumps_while_scored = False
        self._fault = ""
        # The last mask, which is often asked for twice, and the number of tokens before it.
        self._mask: Any = None
        self._masked_at = -1
        self.on_failure: Callable[[], object] = lambda: None

    def _fail(self, error: Exception) -> None:
        self._fault = type(error).__name__
        log_fault("A request's grammar has failed", error)
        self.on_failure()

    def has_ended(self) -> bool:
        """Whether the answer is whole. After a fault the matcher's word for it does not count."""
        return self.matcher.ended and not self._fault

    def must_end(self) -> bool:
        with _Contained(self._fail):
            return self.matcher.forced_tokens() == [self.matcher.vocabulary.eos]
        return False

    def resume(self, retraction: Retraction) -> None:
        """Go on from where a retraction has left the answer."""
        self.inherited = self.consume_prefix(retraction.kept)
        if self.json and retraction.refused is not None:
            self.json.resume(retraction.taken_back, retraction.refused)

    def consume_instead(self, refused: int) -> list[int]:
        """Where the refused token only meant to end a number, advance by the one that does."""
        with _Contained(self._fail):
            is_known = refused < self.matcher.vocabulary.size
            if not self._fault and self.json and is_known and self.json.end_number(refused):
                self._masked_at = -1
                return self.matcher.consume_forced(1)
        return []

    def stop_reason(self, refused: int) -> str:
        """Why the request ends at a token that its mask had allowed."""
        with _Contained(self._fail):
            if not self._fault and self.json and refused < self.matcher.vocabulary.size:
                if self.json.overruns(refused):
                    return NUMBER_TOO_LONG
                if (count := self.json.intent.retraction(refused)) is not None:
                    return f"{RETRACT}{count} {refused}"
            if failure := self.matcher.parser.failure():
                self.on_failure()
        return FAULT + self._fault if self._fault else DEAD_END + failure

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        known = min(self.unreported, len(tokens))
        self.unreported -= known
        return self.consume_prefix(tokens[known:]) == len(tokens) - known

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        count = self.consume_prefix(tokens)
        self.rollback(count)
        return tokens[:count]

    def consume_prefix(self, tokens: list[int]) -> int:
        """Advance over as many of `tokens` as fit, and return their number."""
        count = 0
        with _Contained(self._fail):
            while count < len(tokens) and not self._fault and self.matcher.consume(tokens[count]):
                count += 1
        return count

    def consume_forced(self, limit: int) -> list[int]:
        with _Contained(self._fail):
            is_held = self._fault or (self.is_scored and self._is_ending_value())
            return [] if is_held else self.matcher.consume_forced(limit)
        return []

    def _is_ending_value(self) -> bool:
        """Whether the next token is forced, and may cut short what the model was writing.

        Confidence needs the logits there, as at the quote that `maxLength` forces.
        """
        matcher = self.matcher
        if self.plan.is_choice or not (matcher.tokens and matcher.forced_tokens()):
            return False
        if self.json and self.json.transcript.position.number:
            return True
        if self.json and self.json.transcript.position.in_value:
            text, is_in_string = matcher.forced_bytes(), self.json.transcript.position.escape == b""
            return is_in_string and text.startswith(b'"') and not text.startswith(b'":')
        if self.json:
            return False
        last = matcher.tokens[-1]
        matcher.rollback(1)
        was_free = not matcher.forced_tokens()
        matcher.consume(last)
        return was_free

    def rollback(self, num_tokens: int) -> None:
        with _Contained(self._fail):
            self.matcher.rollback(num_tokens)
        if len(self.matcher.tokens) < self._masked_at:
            self._masked_at = -1

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        bitmask.numpy()[batch_index] = self.mask()

    def mask(self) -> Any:
        if self._masked_at != len(self.matcher.tokens):
            self._mask, self._masked_at = self._compute_mask(), len(self.matcher.tokens)
        return self._mask

    def _compute_mask(self) -> Any:
        row = empty_mask(self.matcher.vocabulary)
        with _Contained(self._fail):
            if self._narrow and (forced := self.validate_tokens(self.matcher.forced_tokens()[:1])):
                allow(row, forced[0])
            else:
                self.matcher.fill_mask(row)
        if self._fault:
            allow(row, self.matcher.vocabulary.eos)  # The sampler needs something to pick.
        return row[: self._width]

    def is_terminated(self) -> bool:
        return self.matcher.ended

    def reset(self) -> None:
        self.rollback(len(self.matcher.tokens) - self.inherited)


def grammar_of(request: Request) -> RequestGrammar | None:
    """None also while it compiles, or if that failed. vLLM then keeps the exception there."""
    structured = request.structured_output_request
    grammar = structured and structured.grammar
    return grammar if isinstance(grammar, RequestGrammar) else None

"""Splits one attempt's output into thoughts, content and calls, and checks it when it ends."""

from collections.abc import Iterator
from typing import Any

from triton_stencil.chat.calls import CallReader
from triton_stencil.chat.family import Family
from triton_stencil.engine.delta import Delta
from triton_stencil.engine.job import Job
from triton_stencil.engine.logprobs import LogprobReader
from triton_stencil.engine.outputs import Edit, Output
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.reader import TokenReader
from triton_stencil.engine.scores import candidates
from triton_stencil.engine.stops import cut_by_stop
from triton_stencil.engine.values import Value, values_of
from triton_stencil.errors import DeadEnd, InvalidRequest, StencilError, Violation
from triton_stencil.matching.spelling.lexer import MAX_EXPONENT, MAX_NUMBER_LENGTH
from triton_stencil.protocol import DEAD_END, FAULT, NUMBER_TOO_LONG, WHOLE_AT_LIMIT
from triton_stencil.request.spellings import ConstraintSpec

_CUT_OFF = {
    "length": "max_tokens: the value was cut off by max_tokens or by the end of the model's "
    "context; allow more tokens",
    "repetition": "repetition_detection: the value was cut off in a loop; retry",
}


class Answer:
    """One attempt at one choice. Pass each output to `read`, then call `check` once."""

    def __init__(self, job: Job, family: Family) -> None:
        self._job = job
        self._family = family
        self._reader = TokenReader(job, family) if job.reads_tokens else None
        self._logprobs = LogprobReader(family.vocabulary, job.drops_space)
        self._cumulative_logprob = 0.0
        self._content: list[str] = []
        # The stop string that ended it, if one did.
        self._stop = ""
        # With the end token, if there is one. `positions` has vLLM's logprobs for each.
        self.tokens: list[int] = []
        self.positions: list[Any] = []
        self.edits: tuple[Edit, ...] = ()
        self._text_length = 0

    def values(self) -> list[Value]:
        """Blocks."""
        return values_of(self._job, self._family, self.tokens[: self._text_length])

    @property
    def _calls(self) -> CallReader | None:
        return self._reader.calls if self._reader else None

    def read(self, output: Output) -> Delta:
        """Return what the output adds. At a stop string, the delta finishes before vLLM does.

        Raises if the engine gave up on the answer: `DeadEnd` where another attempt may succeed.
        """
        tokens, stop = output.tokens, output.stop_reason
        failure = self._failure(output) if output.finish_reason else None
        has_end_token = output.finish_reason == "stop" and (failure or not isinstance(stop, str))
        text_tokens = tokens[:-1] if has_end_token else tokens
        if self._reader:
            delta = self._reader.read(text_tokens, last=bool(output.finish_reason and not failure))
            self._stop = self._reader.stop
        else:
            delta = Delta(output.text)
            if isinstance(stop, str) and self._job.request.sampling.include_stop_str_in_output:
                delta.text += stop
        if self._stop:
            delta.finish_reason = "stop"
        elif failure:
            raise failure
        else:
            delta.num_tokens = len(tokens)
            delta.finish_reason = "stop" if stop == WHOLE_AT_LIMIT else output.finish_reason
        if output.edits and not self._stop:
            self.edits, delta.finish_reason = output.edits, "length"
        self.tokens += tokens[: delta.num_tokens]
        self._text_length += min(delta.num_tokens, len(text_tokens))
        if self._job.request.wants_confidence:
            self.positions += output.logprobs[: delta.num_tokens]
        if delta.finish_reason == "stop" and self._calls and self._calls.called:
            delta.finish_reason = "tool_calls"
        is_ours = isinstance(stop, str) and stop.startswith("\0")
        delta.stop_reason = self._stop or (None if is_ours else stop)
        if "token_ids" in self._job.request.outputs:
            delta.token_ids = tokens[: delta.num_tokens]
        delta.num_input_tokens = len(self._job.prompt["prompt_token_ids"])
        if output.logprobs and self._job.request.needs_every_logprob:
            self._score(delta, tokens[: delta.num_tokens], output.logprobs, len(text_tokens))
        delta.cumulative_logprob = self._cumulative_logprob
        self._content.append(delta.text)
        return delta

    def _failure(self, output: Output) -> StencilError | None:
        reason, stop = output.finish_reason, output.stop_reason
        if isinstance(stop, str) and stop.startswith(FAULT):
            # The plug-in has logged the frames, in the engine's process.
            return StencilError(
                f"the server could not finish the request ({stop.removeprefix(FAULT)} while "
                "decoding); its log says why"
            )
        if reason not in ("stop", "length", "repetition"):
            return StencilError(f"the engine ended the request ({reason})")
        if stop == NUMBER_TOO_LONG:
            return DeadEnd(
                f"{self._field}: the model's number ran past {MAX_NUMBER_LENGTH} characters or an "
                f"exponent of {MAX_EXPONENT}; retry, or ask for a string"
            )
        if isinstance(stop, str) and stop.startswith(DEAD_END):
            return self._dead_end(stop.removeprefix(DEAD_END))
        return None

    def _score(self, delta: Delta, tokens: list[int], positions: Any, text_length: int) -> None:
        hidden, most = self._job.hidden_tokens(self._family), self._job.request.sampling.logprobs
        for place, (token, whole) in enumerate(zip(tokens, positions, strict=False)):
            position = candidates(token, whole, most or 0)
            self._cumulative_logprob += position[token].logprob
            if most is not None:
                is_text = place < text_length and token not in hidden
                delta.logprobs.append(self._logprobs.read(token, position, is_text))

    async def check(self, last: Delta, plans: Plans) -> None:
        """Run the final check on the content and on each call's arguments.

        Raises `Violation` if it fails, and `InvalidRequest` if `max_tokens` or `stop` cut the
        value short, which another attempt would not mend.
        """
        request = self._job.request
        if not (request.spec or self._calls):
            return
        if last.finish_reason in _CUT_OFF and not self.edits:
            if "finish_reason" in request.outputs:
                return
            raise InvalidRequest(
                f'{_CUT_OFF[last.finish_reason]}, set on_limit to "close" for a whole value, or '
                "set return_finish_reason to get the partial text"
            )
        try:
            for spec, text in self._values():
                await plans.check(spec, text)
        except Violation:
            if self._stop:
                raise cut_by_stop(self._stop, self._field) from None
            raise

    def _values(self) -> Iterator[tuple[ConstraintSpec, str]]:
        request, content = self._job.request, "".join(self._content)
        if self._calls:
            yield from self._calls.to_check()
        if request.spec and not (self._calls and self._calls.called):
            cut = self._stop and not request.sampling.include_stop_str_in_output
            if cut and request.spec.constraint.kind in ("json", "choice"):
                # The cut text may be valid, as 12 cut from 123 is, but the model did not mean it.
                raise cut_by_stop(self._stop, self._field)
            yield request.spec, content

    @property
    def _field(self) -> str:
        spec = self._job.request.spec
        return spec.field if spec and not self._calls else "tools"

    def _dead_end(self, engine_failure: str) -> InvalidRequest:
        """`engine_failure` is set if llguidance or xgrammar ran into one of its own limits."""
        if engine_failure:
            reason = engine_failure.splitlines()[0][:200]
            return InvalidRequest(f"{self._field}: too complex to enforce ({reason}); simplify it")
        sampling = self._job.request.sampling
        names = ("min_tokens", "bad_words", "allowed_token_ids")
        if rules := " and ".join(name for name in names if getattr(sampling, name)):
            return DeadEnd(f"{rules}: left no token that {self._field} allows; loosen either")
        return DeadEnd(
            f"{self._field}: the text reached a point from which it cannot be completed, such as "
            "one where only a duplicate could follow; retry, or loosen the constraint"
        )

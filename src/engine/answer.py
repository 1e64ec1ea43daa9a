"""One attempt's output, sorted into thoughts, content and calls, and judged when it ends."""

from collections.abc import Iterator
from typing import Any

from triton_stencil.chat.calls import CallReader
from triton_stencil.chat.family import Family
from triton_stencil.chat.thoughts import ThoughtSplitter
from triton_stencil.decoding.protocol import DEAD_END, WHOLE_AT_LIMIT
from triton_stencil.engine.delta import Delta
from triton_stencil.engine.job import Job
from triton_stencil.engine.plans import Plans
from triton_stencil.errors import InvalidRequest, StencilError, Violation
from triton_stencil.request.fields import quoted
from triton_stencil.request.spellings import Stated


class Answer:
    def __init__(self, job: Job, family: Family) -> None:
        self._job = job
        self._content: list[str] = []
        self._thoughts = self._calls = None
        if thinking := job.thinking:
            start, end = (
                family.vocabulary.tokens[t].decode() for t in (thinking.start, thinking.end)
            )
            self._thoughts = ThoughtSplitter(start, end, thinking.begun)
        if job.calling:
            self._calls = CallReader(job.calling, family.tokenizer, job.streams)
        # The stop string that ended it, if one did.
        self._stop = ""

    def read(self, output: Any) -> Delta:
        completion = output.outputs[0]
        delta = Delta(
            text=completion.text,
            num_tokens=len(completion.token_ids),
            logprobs=list(completion.logprobs or ()),
            num_input_tokens=len(output.prompt_token_ids),
            cumulative_logprob=completion.cumulative_logprob or 0.0,
        )
        if output.finished:
            self._end(delta, completion)
        if self._thoughts:
            delta.reasoning, delta.text = self._thoughts.split(delta.text, output.finished)
        if self._calls and (delta.text or output.finished):
            tokens = completion.token_ids
            delta.text, delta.tool_calls = self._calls.read(delta.text, tokens, output.finished)
            if self._calls.called and delta.finish_reason == "stop":
                delta.finish_reason = "tool_calls"
        self._content.append(delta.text)
        return delta

    def _end(self, delta: Delta, completion: Any) -> None:
        reason, stop = completion.finish_reason, completion.stop_reason
        if reason not in ("stop", "length"):
            raise StencilError(f"the engine ended the request ({reason})")
        if stop == WHOLE_AT_LIMIT:
            reason = "stop"
        elif isinstance(stop, str) and stop.startswith(DEAD_END):
            raise self._dead_end(stop.removeprefix(DEAD_END))
        elif isinstance(stop, str):
            self._stop = stop
            delta.text += stop if self._job.request.sampling.include_stop_str_in_output else ""
        delta.finish_reason = reason

    async def check(self, last: Delta, plans: Plans) -> None:
        """Raises `Violation` where another attempt may do better, else `InvalidRequest`."""
        request = self._job.request
        if not (request.stated or self._calls):
            return
        if last.finish_reason == "length":
            if "finish_reason" in request.outputs:
                return
            raise InvalidRequest(
                "max_tokens: the value was cut off by max_tokens or by the end of the model's "
                "context; allow more tokens, or set return_finish_reason to get the partial text"
            )
        try:
            for stated, text in self._values():
                await plans.check(stated, text)
        except Violation:
            if self._stop:
                raise self._cut_by_stop() from None
            raise

    def _values(self) -> Iterator[tuple[Stated, str]]:
        request, content = self._job.request, "".join(self._content)
        if self._calls:
            yield from self._calls.to_check(content)
        if request.stated and not (self._calls and self._calls.called):
            cut = self._stop and not request.sampling.include_stop_str_in_output
            if cut and request.stated.constraint.kind in ("json", "choice"):
                raise self._cut_by_stop()  # What is left may be valid, but is not what was chosen.
            yield request.stated, content

    def _cut_by_stop(self) -> InvalidRequest:
        return InvalidRequest(
            f"stop: {quoted(self._stop)} fell inside the value that {self._field} asks for; "
            "remove it from stop"
        )

    @property
    def _field(self) -> str:
        stated = self._job.request.stated
        return stated.field if stated and not self._calls else "tools"

    def _dead_end(self, engine_failure: str) -> InvalidRequest:
        if engine_failure:
            reason = engine_failure.splitlines()[0][:200]
            return InvalidRequest(f"{self._field}: too complex to enforce ({reason}); simplify it")
        sampling = self._job.request.sampling
        names = ("min_tokens", "bad_words", "allowed_token_ids")
        if rules := " and ".join(name for name in names if getattr(sampling, name)):
            return Violation(f"{rules}: left no token that {self._field} allows; loosen either")
        return Violation(
            f"{self._field}: the text reached a point from which it cannot be completed, such as "
            "one where only a duplicate could follow; retry, or loosen the constraint"
        )

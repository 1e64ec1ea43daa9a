"""Runs one choice of a request until it has text that passes the final check, or an error."""

import uuid
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from triton_stencil.constraints.types import Plan
from triton_stencil.decoding.protocol import DEAD_END, WHOLE_AT_LIMIT
from triton_stencil.engine.delta import Delta, Emit
from triton_stencil.engine.params import sampling_params
from triton_stencil.engine.plans import Plans
from triton_stencil.errors import InvalidRequest, StencilError, Violation
from triton_stencil.request.fields import quoted
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.spellings import Stated

ATTEMPTS = 4


@dataclass
class ChoiceRunner:
    llm: Any
    plans: Plans
    request: GenerationRequest
    plan: Plan | None
    prompt: Any
    emit: Emit

    @property
    def _streams(self) -> bool:
        return self.request.stream and not (self.plan and self.plan.withhold)

    async def run(self, choice: int) -> None:
        # Text that has been streamed cannot be taken back.
        attempts = 1 if self._streams else ATTEMPTS
        for attempt in range(attempts):
            try:
                return await self._attempt(choice, attempt)
            except Violation:
                if attempt == attempts - 1:
                    raise
        return None

    async def _attempt(self, choice: int, attempt: int) -> None:
        params = sampling_params(self.request, self.plan, choice, attempt, self._streams)
        pieces = []
        async with aclosing(self.llm.generate(self.prompt, params, uuid.uuid4().hex)) as outputs:
            async for output in outputs:
                completion = output.outputs[0]
                delta = Delta(
                    completion.text,
                    len(completion.token_ids),
                    list(completion.logprobs or ()),
                    len(output.prompt_token_ids),
                    completion.cumulative_logprob or 0.0,
                    completion.finish_reason,
                )
                if not output.finished:
                    pieces.append(delta.text)
                    self.emit(choice, delta)
        if delta.finish_reason not in ("stop", "length"):
            raise StencilError(f"the engine ended the request ({delta.finish_reason})")
        if stated := self.request.stated:
            await self._judge(stated, "".join(pieces), delta, completion.stop_reason)
        self.emit(choice, delta)

    async def _judge(self, stated: Stated, sent: str, last: Delta, stop_reason: Any) -> None:
        """Settle how a constrained choice ended, and hold its text to the constraint."""
        stop = stop_reason if isinstance(stop_reason, str) else ""
        if stop.startswith(DEAD_END):
            raise self._dead_end(stated, stop.removeprefix(DEAD_END))
        if stop == WHOLE_AT_LIMIT:
            last.finish_reason, stop = "stop", ""
        if last.finish_reason == "length":
            if "finish_reason" in self.request.outputs:
                return
            raise InvalidRequest(
                "max_tokens: the value was cut off by max_tokens or by the end of the model's "
                "context; allow more tokens, or set return_finish_reason to get the partial text"
            )
        cut_by_stop = InvalidRequest(
            f"stop: {quoted(stop)} fell inside the value that {stated.field} asks for; "
            "remove it from stop"
        )
        if stop and self.request.sampling.include_stop_str_in_output:
            last.text += stop
        elif stop and stated.constraint.kind in ("json", "choice"):
            raise cut_by_stop  # What is left may be valid, but it is not what the model chose.
        try:
            await self.plans.check(stated.constraint, sent + last.text)
        except Violation as violation:
            raise cut_by_stop if stop else Violation(f"{stated.field}: {violation}") from None

    def _dead_end(self, stated: Stated, engine_failure: str) -> InvalidRequest:
        if engine_failure:
            reason = engine_failure.splitlines()[0][:200]
            return InvalidRequest(f"{stated.field}: too complex to enforce ({reason}); simplify it")
        names = ("min_tokens", "bad_words", "allowed_token_ids")
        if rules := " and ".join(name for name in names if getattr(self.request.sampling, name)):
            return Violation(f"{rules}: left no token that {stated.field} allows; loosen either")
        return Violation(
            f"{stated.field}: the text reached a point from which it cannot be completed, such as "
            "one where only a duplicate could follow; retry, or loosen the constraint"
        )

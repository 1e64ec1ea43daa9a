"""Runs one attempt on vLLM, and hides from the caller that the engine can retract tokens."""

import uuid
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from triton_stencil import compat
from triton_stencil.engine.job import Job
from triton_stencil.engine.params import sampling_params
from triton_stencil.engine.supervisor import STOPPED
from triton_stencil.matching.spelling.intent import may_be_retracted
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.protocol import RETRACT, Retraction
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.identity import TRACE_HEADERS

UNIQUE_DIGITS = 16


class Edit(NamedTuple):
    """Tokens of ours in an answer, from `start` up to `end`. There may be none."""

    start: int
    end: int
    # The start of the model's text that was taken back at `start`, if any was.
    following: bytes

    def before(self, position: int) -> "Edit":
        return self._replace(end=min(self.end, position))


class Output(NamedTuple):
    """What an attempt has generated since its previous `Output`."""

    tokens: list[int]
    logprobs: list[Any]  # vLLM's candidates for each token, if they were asked for.
    text: str = ""  # Only where vLLM detokenizes.
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    # The prompt's tokens that the prefix cache held. Only an attempt's first `Output` has them.
    cached_tokens: int = 0
    prompt_logprobs: Any = None
    timing: Any = None  # vLLM's `RequestOutput.metrics`, for the attempt's first request.
    edits: tuple[Edit, ...] = ()  # Only an attempt's last `Output` has them.


async def generate(
    llm: Any, job: Job, vocabulary: Vocabulary, choice: int, attempt: int, kept: Sequence[int] = ()
) -> AsyncGenerator[Output, None]:
    """Yield the outputs that follow the tokens `kept`. Closing the generator aborts the generation.

    Our plug-in sometimes retracts the last few tokens, and vLLM cannot undo a token. So the plug-in
    ends the request with the stop reason `RETRACT`, and we send a new one whose prompt ends in the
    tokens that are kept. A token is yielded only once it can no longer be retracted.
    """
    tokens, sent = list(kept), len(kept)
    logprobs: list[Any] = [None] * sent
    retraction = Retraction(list(kept)) if kept else None
    cached: int | None = None
    timing = None
    refused: tuple[int, Any] | None = None  # A position, and the logprobs that it first had.
    while True:
        params, prompt = sampling_params(job, choice, attempt, retraction), job.prompt
        if retraction:
            prompt = prompt | {"prompt_token_ids": [*prompt["prompt_token_ids"], *retraction.kept]}
        outputs = from_engine(llm, llm.generate, job.request, prompt, params, job.adapter)
        async with aclosing(outputs):
            async for output in outputs:
                (new,) = output.outputs
                if cached is None:
                    cached, timing = output.num_cached_tokens or 0, output.metrics
                tokens += new.token_ids
                logprobs += new.logprobs or ()
                if refused and len(logprobs) > refused[0]:
                    logprobs[refused[0]], refused = refused[1], None
                if retraction := retracted(tokens, new.stop_reason):
                    if _keeps_score(job, retraction):
                        refused = len(retraction.kept), logprobs[-1]
                    del tokens[len(retraction.kept) :], logprobs[len(retraction.kept) :]
                    continue
                end = len(tokens)
                if job.plan and job.plan.outline and not output.finished:
                    while end > sent and may_be_retracted(vocabulary.tokens[tokens[end - 1]]):
                        end -= 1
                if end > sent or new.text or output.finished:
                    yield Output(
                        tokens[sent:end],
                        logprobs[sent:end],
                        new.text,
                        new.finish_reason,
                        new.stop_reason,
                        cached,
                        output.prompt_logprobs,
                        timing,
                    )
                    cached = 0
                sent = end
        if retraction is None:
            return


def _keeps_score(job: Job, retraction: Retraction) -> bool:
    """A token that only meant to end a number shows how much the model wanted more digits."""
    return job.scoring.is_only_scored and not retraction.taken_back


async def from_engine(
    llm: Any,
    method: Callable[..., Any],
    request: GenerationRequest,
    prompt: Any,
    params: Any,
    adapter: Any,
) -> AsyncGenerator[Any, None]:
    """Yield the outputs of `llm.generate` or `llm.encode`, with vLLM's errors turned into ours."""
    sampling = request.sampling
    # Clients may repeat an id, and each choice and attempt is a request of its own to vLLM.
    unique_id = f"{request.id}-{uuid.uuid4().hex[:UNIQUE_DIGITS]}"
    trace = {name: getattr(sampling, name) for name in TRACE_HEADERS if getattr(sampling, name)}
    with compat.errors.engine_errors(llm, STOPPED):
        outputs = method(
            prompt,
            params,
            unique_id,
            lora_request=adapter,
            trace_headers=trace or None,
            priority=sampling.priority,
        )
        async with aclosing(outputs):
            async for output in outputs:
                yield output


def retracted(tokens: list[int], stop_reason: object) -> Retraction | None:
    """The retraction that a stop reason asks for, if it asks for one. `tokens` end in EOS."""
    if not (isinstance(stop_reason, str) and stop_reason.startswith(RETRACT)):
        return None
    count, refused = map(int, stop_reason.removeprefix(RETRACT).split())
    return Retraction(tokens[: -1 - count], count, refused)

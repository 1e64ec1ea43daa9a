"""One attempt's outputs from vLLM, as a single run even where the engine takes tokens back."""

import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple

from triton_stencil.engine.job import Job
from triton_stencil.engine.params import sampling_params
from triton_stencil.matching.spelling.intent import may_be_retracted
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.protocol import RETRACT, Retraction


class Output(NamedTuple):
    """What is new since the last one."""

    tokens: list[int]
    logprobs: list[Any]  # vLLM's candidates for each token, if they were asked for.
    text: str = ""  # Only where vLLM detokenizes.
    finish_reason: str | None = None
    stop_reason: int | str | None = None


async def generate(
    llm: Any, job: Job, vocabulary: Vocabulary, choice: int, attempt: int
) -> AsyncGenerator[Output, None]:
    """Closing it aborts the generation.

    vLLM cannot undo a token. So a retraction ends its request, and a new one goes on from the
    tokens that are kept. Tokens that could be retracted are held back until they cannot.
    """
    tokens: list[int] = []
    logprobs: list[Any] = []
    retraction: Retraction | None = None
    sent = 0
    while True:
        params, prompt = sampling_params(job, choice, attempt, retraction), job.prompt
        if retraction:
            prompt = prompt | {"prompt_token_ids": [*prompt["prompt_token_ids"], *retraction.kept]}
        outputs = llm.generate(prompt, params, uuid.uuid4().hex, lora_request=job.adapter)
        async with aclosing(outputs):
            async for output in outputs:
                (new,) = output.outputs
                tokens += new.token_ids
                logprobs += new.logprobs or ()
                if retraction := retracted(tokens, new.stop_reason):
                    del tokens[len(retraction.kept) :], logprobs[len(retraction.kept) :]
                    continue
                end = len(tokens)
                if job.plan and job.plan.outline and not output.finished:
                    while end > sent and may_be_retracted(vocabulary.tokens[tokens[end - 1]]):
                        end -= 1
                if end > sent or new.text or output.finished:
                    ending = new.finish_reason, new.stop_reason
                    yield Output(tokens[sent:end], logprobs[sent:end], new.text, *ending)
                sent = end
        if retraction is None:
            return


def retracted(tokens: list[int], stop_reason: object) -> Retraction | None:
    if not (isinstance(stop_reason, str) and stop_reason.startswith(RETRACT)):
        return None
    count, refused = map(int, stop_reason.removeprefix(RETRACT).split())
    return Retraction(tokens[: len(tokens) - count], count, refused)

"""Runs one job's choices, each until it passes the final check."""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from triton_stencil.engine import prompts
from triton_stencil.engine.answer import Answer
from triton_stencil.engine.budget import Budget
from triton_stencil.engine.closed import closed_places
from triton_stencil.engine.confidence import Confidence
from triton_stencil.engine.delta import Delta
from triton_stencil.engine.job import Job
from triton_stencil.engine.job_maker import JobMaker
from triton_stencil.engine.logprobs import prompt_logprobs_text
from triton_stencil.engine.meter import Meter
from triton_stencil.engine.outputs import Output, generate
from triton_stencil.engine.scores import Score
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import DeadEnd, Violation
from triton_stencil.request.size import run_aside, run_by_size

ATTEMPTS = 4
# Mostly enough to tell two options apart.
EXPLORED_TOKENS = 3


@dataclass(frozen=True)
class Generation:
    """One job on one engine. Its deltas leave through `meter`."""

    llm: Any
    jobs: JobMaker
    job: Job
    meter: Meter
    tally: Tally
    log: Callable[[str], None]

    async def run(self) -> None:
        job, request = self.job, self.job.request
        tokens = job.prompt["prompt_token_ids"]
        if "prompt_token_ids" in request.outputs:
            job.report.unsent["prompt_token_ids"] = json.dumps(tokens)
        if "prompt_text" in request.outputs:
            job.report.unsent["prompt_text"] = await prompts.detokenize(self.llm, tokens)
        if request.sampling.prompt_logprobs is not None and not job.scores_prompt:
            await replace(self, job=job.for_scoring()).attempt(0, 0)
        if request.sampling.max_tokens == 0:
            for choice in range(request.sampling.n):
                self._emit(
                    choice, Delta(job.echo, num_input_tokens=len(tokens), finish_reason="length")
                )
            return
        if not job.streams:  # An empty delta starts a withheld stream's keep-alives.
            self.meter(0, Delta(num_input_tokens=len(tokens)))
        await self._run_choices()

    def _emit(self, choice: int, delta: Delta) -> None:
        self.meter(choice, self.job.report.added_to(delta))

    async def _run_choices(self) -> None:
        """Run the `n` choices concurrently. The first failure cancels the rest.

        Choices with a heavy list of bad words take turns, so as not to slow other requests.
        """
        count = self.job.request.sampling.n
        waiting = iter(range(count))

        async def take_turns() -> None:
            for choice in waiting:
                await self._run_choice(choice)

        try:
            async with asyncio.TaskGroup() as runners:
                for _ in range(min(count, self.job.bad_words.choices_at_once)):
                    runners.create_task(take_turns())
        except BaseExceptionGroup as failures:
            first = failures.exceptions[0]
            raise first from first.__cause__  # The log of a fault follows its causes.

    async def _run_choice(self, choice: int) -> None:
        """Generate until the choice passes the final check, or has used up its attempts."""
        attempts = 1 if self.job.streams else ATTEMPTS  # What was streamed cannot be taken back.
        for attempt in range(attempts):
            try:
                self._emit(choice, await self.attempt(choice, attempt))
                return
            except Violation as violation:
                self._log_failure(violation, attempt + 1, attempts)
                if attempt + 1 == attempts:
                    raise
                self.tally.add("stencil:retries_total")

    async def attempt(self, choice: int, attempt: int) -> Delta:
        """Generate and check one answer. Emit what may be streamed, and return the rest."""
        job, family = self.job, self.jobs.family
        answer = Answer(job, family)
        if job.closing or job.limits_thoughts:
            outputs = Budget(self.llm, self.jobs, job, choice, attempt).outputs()
        else:
            outputs = generate(self.llm, job, family.vocabulary, choice, attempt)
        unsent = Delta(job.echo)
        async with aclosing(outputs):  # Leaving this block early aborts the generation.
            async for output in outputs:
                await self._note_prompt(choice, output)
                delta = answer.read(output)
                if job.streams and not delta.finish_reason:
                    self._emit(choice, delta)
                    continue
                unsent.extend(delta)
                if delta.finish_reason and not output.finish_reason:  # We found a stop string.
                    break
        await answer.check(unsent, self.jobs.plans)
        if answer.edits or job.request.wants_confidence:
            await self._describe(answer, unsent)
        return unsent

    async def _describe(self, answer: Answer, last: Delta) -> None:
        """Add what is told of the answer's values to its last delta."""
        job, vocabulary, tokens = self.job, self.jobs.family.vocabulary, answer.tokens
        values = await run_by_size(tokens, answer.values)
        if answer.edits:
            find = partial(closed_places, values, answer.edits, tokens, vocabulary)
            last.closed = json.dumps(await run_by_size(tokens, find))
        if job.request.wants_confidence:
            scores = await run_by_size(
                tokens, lambda: list(map(Score.of, tokens, answer.positions))
            )
            confidence = Confidence(job, vocabulary, tokens, scores)
            last.confidence = await confidence.report(values, self._explore)

    async def _explore(self, kept: list[int]) -> tuple[list[int], list[Score]]:
        """How the model would have gone on from other tokens than its answer's."""
        job, tokens, scores = self.job, list[int](), list[Score]()
        if len(job.prompt["prompt_token_ids"]) + len(kept) >= self.llm.model_config.max_model_len:
            return [], []
        changes = {"max_tokens": len(kept) + EXPLORED_TOKENS, "min_tokens": 0, "temperature": 0}
        sampling = job.request.sampling.model_copy(update=changes)
        job = replace(job, request=replace(job.request, sampling=sampling, stream=False))
        async with aclosing(
            generate(self.llm, job, self.jobs.family.vocabulary, 0, 0, kept)
        ) as run:
            async for output in run:
                tokens += output.tokens
                scores += map(Score.of, output.tokens, output.logprobs)
        return tokens, scores

    async def _note_prompt(self, choice: int, output: Output) -> None:
        report, tokens = self.job.report, self.job.prompt["prompt_token_ids"]
        self.meter.begin(choice, output.timing, len(tokens), output.cached_tokens)
        if output.cached_tokens:
            self.tally.add("stencil:prompt_tokens_cached_total", output.cached_tokens)
        if report.cached_tokens is None:
            report.cached_tokens = output.cached_tokens
        if output.prompt_logprobs:
            vocabulary = self.jobs.family.vocabulary
            report.unsent["prompt_logprobs"] = await run_aside(
                lambda: prompt_logprobs_text(tokens, output.prompt_logprobs, vocabulary)
            )

    def _log_failure(self, violation: Violation, attempt: int, attempts: int) -> None:
        """Log and count a failed attempt. Past the field, its message may quote the answer."""
        field = str(violation).partition(":")[0]
        if isinstance(violation, DeadEnd):
            problem = "the answer could not be completed"
        else:
            self.tally.add("stencil:checks_failed_total")
            problem = "the final check failed"
            problem += f" on `{violation.keyword}`" if violation.keyword else ""
        next_step = "retrying" if attempt < attempts else "giving up"
        self.log(
            f"request {self.job.request.id}: {field}: {problem} in attempt {attempt} of "
            f"{attempts}; {next_step}"
        )

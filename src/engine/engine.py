"""Starts vLLM, and takes each request from its typed form to its last delta."""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from vllm.pooling_params import PoolingParams

from triton_stencil import compat
from triton_stencil.chat.family import Family
from triton_stencil.constraints.pool import Parent
from triton_stencil.engine import limits
from triton_stencil.engine.adapters import Adapters
from triton_stencil.engine.answer import Answer
from triton_stencil.engine.defaults import Defaults
from triton_stencil.engine.delta import Delta, Emit
from triton_stencil.engine.job import Job, JobMaker
from triton_stencil.engine.outputs import from_engine, generate
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.supervisor import Supervisor
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import DeadEnd, InvalidRequest, Violation
from triton_stencil.request.embedding import Embedding
from triton_stencil.request.generation import GenerationRequest

ATTEMPTS = 4


class Engine:
    """One model's vLLM and compile workers. Every method runs on the same event loop.

    Construct it before any thread starts, because it forks.
    """

    def __init__(self, settings: Settings, tally: Tally, log: Callable[[str], None]) -> None:
        self._settings = settings
        self._tally = tally
        self._log = log
        self._compilers = Parent(fork=True)
        self.adapters = Adapters(settings.adapters)
        self.supervisor = Supervisor(settings, tally, log)
        # None for a model that only embeds.
        self._jobs: JobMaker | None = None

    async def start(self) -> None:
        limits.make_room_for_bad_words()
        await self.supervisor.start()
        try:
            llm = self.supervisor.llm
            await self.adapters.load_each(llm)
            self._tasks = await llm.get_supported_tasks()
            if "generate" in self._tasks:
                self._jobs = await self._prepare_to_generate(llm)
            else:
                self._compilers.close()
        except BaseException:
            await self.supervisor.stop()
            raise

    async def _prepare_to_generate(self, llm: Any) -> JobMaker:
        settings, tokenizer = self._settings, compat.tokenizers.tokenizer_of(llm)
        defaults = Defaults.read(llm, settings.engine, self._log)
        vocabulary = compat.tokenizers.vocabulary_of(tokenizer, llm.model_config)
        plans = Plans(self._compilers, vocabulary, self._tally)
        own = settings.own
        family = Family.of(
            tokenizer,
            vocabulary,
            own.chat_template,
            own.tool_call_parser,
            settings.reasoning_parser,
        )
        compat.chat.load_chat_support(tokenizer)
        await plans.wait_until_ready()
        return JobMaker(settings, family, plans, defaults)

    async def stop(self) -> None:
        if self._jobs:
            self._jobs.plans.close()
        await self.supervisor.stop()

    async def run(self, request: GenerationRequest, emit: Emit) -> None:
        """Emit every choice up to its end. Cancelling the task aborts the generation."""
        llm, adapter = self.supervisor.llm, self.adapters.find(request.sampling.lora_name)
        if request.embedding:
            emit(0, await self._embed(llm, request.embedding, adapter))
            return
        if self._jobs is None:
            raise InvalidRequest("this model only embeds; send embedding_request")
        job = await self._jobs.make(llm, request, adapter)
        self._tally.observe("vllm:request_params_n", request.sampling.n)
        if not job.streams:  # An empty delta starts a withheld stream's keep-alives.
            emit(0, Delta(num_input_tokens=len(job.prompt["prompt_token_ids"])))
        await self._run_choices(llm, self._jobs, job, emit)

    async def _embed(self, llm: Any, embedding: Embedding, adapter: Any) -> Delta:
        if "embed" not in self._tasks:
            raise InvalidRequest(
                'embedding_request: this model does not embed; load one with "runner": "pooling"'
            )
        key = "prompt" if isinstance(embedding.input, str) else "prompt_token_ids"
        with compat.errors.refusals("embedding_request"):
            prompt = await compat.tokenizers.tokenize(llm, {key: embedding.input})
            params = PoolingParams(task="embed", dimensions=embedding.dimensions)
        outputs = from_engine(llm, llm.encode, prompt, params, adapter)
        async with aclosing(outputs):
            (output,) = [output async for output in outputs]
        vector = json.dumps(output.outputs.data.tolist())
        return Delta(vector, num_input_tokens=len(output.prompt_token_ids), finish_reason="stop")

    async def _run_choices(self, llm: Any, jobs: JobMaker, job: Job, emit: Emit) -> None:
        """Run the `n` choices concurrently. The first failure cancels the rest.

        Choices with a heavy list of bad words take turns, so as not to slow other requests.
        """
        count = job.request.sampling.n
        waiting = iter(range(count))

        async def take_turns() -> None:
            for choice in waiting:
                await self._run_choice(llm, jobs, job, choice, emit)

        try:
            async with asyncio.TaskGroup() as runners:
                for _ in range(min(count, job.bad_words.choices_at_once)):
                    runners.create_task(take_turns())
        except BaseExceptionGroup as failures:
            first = failures.exceptions[0]
            raise first from first.__cause__  # The log of a fault follows its causes.

    async def _run_choice(
        self, llm: Any, jobs: JobMaker, job: Job, choice: int, emit: Emit
    ) -> None:
        """Generate until the choice passes the final check, or has used up its attempts."""
        attempts = 1 if job.streams else ATTEMPTS  # What was streamed cannot be taken back.
        for attempt in range(attempts):
            try:
                emit(choice, await self._attempt(llm, jobs, job, choice, attempt, emit))
                return
            except Violation as violation:
                self._report(violation, attempt + 1, attempts)
                if attempt + 1 == attempts:
                    raise
                self._tally.add("stencil:retries_total")

    async def _attempt(
        self, llm: Any, jobs: JobMaker, job: Job, choice: int, attempt: int, emit: Emit
    ) -> Delta:
        """Generate and check one answer. Emit what may be streamed, and return the rest."""
        answer = Answer(job, jobs.family)
        outputs = generate(llm, job, jobs.family.vocabulary, choice, attempt)
        unsent = Delta(job.echo)
        async with aclosing(outputs):  # Leaving this block early aborts the generation.
            async for output in outputs:
                if output.cached_tokens:
                    self._tally.add("stencil:prompt_tokens_cached_total", output.cached_tokens)
                delta = answer.read(output)
                if job.streams and not delta.finish_reason:
                    emit(choice, delta)
                    continue
                unsent.extend(delta)
                if delta.finish_reason and not output.finish_reason:  # We found a stop string.
                    break
        await answer.check(unsent, jobs.plans)
        return unsent

    def _report(self, violation: Violation, attempt: int, attempts: int) -> None:
        """Log and count a failed attempt. Past the field, its message may quote the answer."""
        field = str(violation).partition(":")[0]
        if isinstance(violation, DeadEnd):
            problem = "the answer could not be completed"
        else:
            self._tally.add("stencil:checks_failed_total")
            problem = "the final check failed"
            problem += f" on `{violation.keyword}`" if violation.keyword else ""
        next_step = "retrying" if attempt < attempts else "giving up"
        self._log(f"{field}: {problem} in attempt {attempt} of {attempts}; {next_step}")

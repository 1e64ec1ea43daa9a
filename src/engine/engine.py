"""The way of a request through vLLM."""

import asyncio
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from vllm.pooling_params import PoolingParams
from vllm.v1.engine.exceptions import EngineDeadError

from triton_stencil import compat
from triton_stencil.chat.family import Family
from triton_stencil.constraints.pool import Parent
from triton_stencil.engine import limits
from triton_stencil.engine.adapters import Adapters
from triton_stencil.engine.answer import Answer
from triton_stencil.engine.defaults import Defaults
from triton_stencil.engine.delta import Delta, Emit
from triton_stencil.engine.job import Job, JobMaker
from triton_stencil.engine.outputs import generate
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.supervisor import STOPPED, Supervisor
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import InvalidRequest, Unavailable, Violation
from triton_stencil.request.embedding import Embedding
from triton_stencil.request.generation import GenerationRequest

ATTEMPTS = 4


class Engine:
    """Lives on one event loop."""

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
        with _vllm_errors():
            if request.embedding:
                return emit(0, await self._embed(llm, request.embedding, adapter))
            if self._jobs is None:
                raise InvalidRequest("this model only embeds; send embedding_request")
            job = await self._jobs.make(llm, request, adapter)
            self._tally.observe("vllm:request_params_n", request.sampling.n)
            if not job.streams:  # An empty delta starts a withheld stream's keep-alives.
                emit(0, Delta(num_input_tokens=len(job.prompt["prompt_token_ids"])))
            await _run_choices(llm, self._jobs, job, emit)
        return None

    async def _embed(self, llm: Any, embedding: Embedding, adapter: Any) -> Delta:
        if "embed" not in self._tasks:
            raise InvalidRequest(
                'embedding_request: this model does not embed; load one with "runner": "pooling"'
            )
        key = "prompt" if isinstance(embedding.input, str) else "prompt_token_ids"
        prompt = await compat.tokenizers.tokenize(llm, {key: embedding.input})
        params = PoolingParams(task="embed", dimensions=embedding.dimensions)
        outputs = llm.encode(prompt, params, uuid.uuid4().hex, lora_request=adapter)
        async with aclosing(outputs):
            (output,) = [output async for output in outputs]
        vector = json.dumps(output.outputs.data.tolist())
        return Delta(vector, num_input_tokens=len(output.prompt_token_ids), finish_reason="stop")


async def _run_choices(llm: Any, jobs: JobMaker, job: Job, emit: Emit) -> None:
    """Run them together, as far as that is fair to others. The first failure ends them all."""
    count = job.request.sampling.n
    waiting = iter(range(count))

    async def take_turns() -> None:
        for choice in waiting:
            await _run_choice(llm, jobs, job, choice, emit)

    try:
        async with asyncio.TaskGroup() as runners:
            for _ in range(min(count, job.bad_words.choices_at_once)):
                runners.create_task(take_turns())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def _run_choice(llm: Any, jobs: JobMaker, job: Job, choice: int, emit: Emit) -> None:
    """Go on until the choice has text that passes the final check, or has used its attempts."""
    attempts = 1 if job.streams else ATTEMPTS  # What was streamed cannot be taken back.
    for attempt in range(attempts):
        answer = Answer(job, jobs.family)
        outputs = generate(llm, job, jobs.family.vocabulary, choice, attempt)
        unsent = Delta(job.echo)
        try:
            async with aclosing(outputs):  # Leaving it early aborts the generation.
                async for output in outputs:
                    delta = answer.read(output)
                    if job.streams and not delta.finish_reason:
                        emit(choice, delta)
                        continue
                    unsent.extend(delta)
                    if delta.finish_reason and not output.finish_reason:
                        break
            await answer.check(unsent, jobs.plans)
        except Violation:
            if attempt == attempts - 1:
                raise
        else:
            return emit(choice, unsent)
    return None


@contextmanager
def _vllm_errors() -> Iterator[None]:
    try:
        yield
    except EngineDeadError:
        raise Unavailable(STOPPED) from None
    except compat.frontend.overload_errors():
        raise Unavailable("the engine's queue is full; retry later") from None
    except compat.frontend.client_errors() as error:
        raise InvalidRequest(str(error)) from None

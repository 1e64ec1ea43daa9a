"""Starts vLLM, and takes each request from its typed form to its last delta."""

import json
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from vllm.pooling_params import PoolingParams

from triton_stencil import compat
from triton_stencil.chat.family import Family
from triton_stencil.constraints.pool import Parent
from triton_stencil.engine import limits, prompts
from triton_stencil.engine.adapters import Adapters
from triton_stencil.engine.chats import find_habits
from triton_stencil.engine.defaults import Defaults
from triton_stencil.engine.delta import Delta, Emit
from triton_stencil.engine.features import logger
from triton_stencil.engine.generation import Generation
from triton_stencil.engine.job_maker import JobMaker
from triton_stencil.engine.meter import Meter
from triton_stencil.engine.outputs import from_engine
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.supervisor import Supervisor
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import InvalidRequest
from triton_stencil.protocol import Feature
from triton_stencil.request.embedding import Embedding
from triton_stencil.request.generation import GenerationRequest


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
            llm.model_config,
        )
        compat.chat.load_chat_support(tokenizer)
        habits = await find_habits(llm, own.chat_template)
        logger.info("Chat: %s%s.", family.summary, habits.summary)
        await plans.wait_until_ready()
        return JobMaker(settings, family, plans, defaults, habits, self._log)

    async def stop(self) -> None:
        if self._jobs:
            self._jobs.plans.close()
        await self.supervisor.stop()

    def describe(self) -> dict[str, Any]:
        """What the gateway lists as a model. Safe to call from any thread; raises `Unavailable`."""
        config = self.supervisor.llm.model_config
        return {
            "names": self._settings.served_names,
            "root": config.model,
            "max_model_len": config.max_model_len,
            "adapters": self.adapters.names,
            "features": self.supervisor.features,
            "family": self._jobs.family.summary if self._jobs else "",
        }

    async def run(self, request: GenerationRequest, emit: Emit) -> None:
        """Emit every choice up to its end. Cancelling the task aborts the generation."""
        llm, adapter = self.supervisor.llm, self.adapters.find(request.sampling.lora_name)
        if request.task:
            emit(0, Delta(await self._run_task(llm, request), finish_reason="stop"))
            return
        with Meter(self._tally, request.sampling.n, emit) as meter:
            if request.embedding:
                meter(0, await self._embed(llm, request, request.embedding, adapter))
                return
            if request.wants_confidence and Feature.CONFIDENCE not in self.supervisor.features:
                raise InvalidRequest("return_confidence: is off on this server; its log says why")
            jobs = self._job_maker()
            job = await jobs.make(llm, request, adapter)
            await Generation(llm, jobs, job, meter, self._tally, self._log).run()

    def _job_maker(self) -> JobMaker:
        if self._jobs is None:
            raise InvalidRequest("this model only embeds; send embedding_request")
        return self._jobs

    async def _run_task(self, llm: Any, request: GenerationRequest) -> str:
        if request.task == "detokenize":
            assert isinstance(request.prompt, list)
            prompts.check_token_ids(llm, request.prompt, request.prompt_field)
            return await prompts.detokenize(llm, request.prompt)
        if request.sampling.messages:
            prompt = await self._job_maker().chat_prompt(llm, request)
        else:
            prompt = await prompts.render(llm, request)
        return await prompts.describe_tokens(llm, request, prompt["prompt_token_ids"])

    async def _embed(
        self, llm: Any, request: GenerationRequest, embedding: Embedding, adapter: Any
    ) -> Delta:
        if "embed" not in self._tasks:
            raise InvalidRequest(
                'embedding_request: this model does not embed; load one with "runner": "pooling"'
            )
        prompt = await prompts.render(llm, request)
        with compat.errors.refusals("embedding_request"):
            params = PoolingParams(task="embed", dimensions=embedding.dimensions)
        outputs = from_engine(llm, llm.encode, request, prompt, params, adapter)
        async with aclosing(outputs):
            (output,) = [output async for output in outputs]
        vector = json.dumps(output.outputs.data.tolist())
        return Delta(vector, num_input_tokens=len(output.prompt_token_ids), finish_reason="stop")

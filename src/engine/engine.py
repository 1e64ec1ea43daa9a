"""The life of vLLM's `AsyncLLM`, and the way of a request through it."""

import asyncio
from typing import Any

from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from triton_stencil import compat
from triton_stencil.constraints.types import Constraint
from triton_stencil.decoding.protocol import READ_COUNTERS
from triton_stencil.decoding.worker import ATTACH
from triton_stencil.engine.choice import ChoiceRunner
from triton_stencil.engine.delta import Emit
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import InvalidRequest, Unavailable
from triton_stencil.request.generation import GenerationRequest


class Engine:
    """Lives on one event loop."""

    def __init__(self, settings: Settings, tally: Tally) -> None:
        self._settings = settings
        self._tally = tally
        self._counted: dict[str, int] = {}

    async def start(self) -> None:
        self._llm: Any = AsyncLLM.from_engine_args(self._settings.engine_arguments())
        try:
            compat.skip_constraint_validation(self._llm)
            await self._llm.collective_rpc(ATTACH)
            tokenizer = compat.tokenizer_of(self._llm)
            vocabulary = compat.vocabulary_of(tokenizer, self._llm.model_config)
            self._plans = Plans(vocabulary.table(), self._tally)
            # Ready should mean ready: this waits for the first worker.
            await self._plans.check(Constraint("json", "{}"), "{}")
        except BaseException:
            self._llm.shutdown()
            raise

    async def stop(self) -> None:
        self._plans.close()
        self._llm.shutdown()

    async def generate(self, request: GenerationRequest, emit: Emit) -> None:
        """Emit every choice up to its end. Cancelling the task aborts the generation."""
        try:
            plan = await self._plans.plan(request.stated) if request.stated else None
            runner = ChoiceRunner(
                self._llm, self._plans, request, plan, await self._prompt(request), emit
            )
            try:
                async with asyncio.TaskGroup() as choices:
                    for choice in range(request.sampling.n):
                        choices.create_task(runner.run(choice))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        except EngineDeadError:
            raise Unavailable("the engine has stopped") from None
        except compat.client_errors() as error:
            raise InvalidRequest(str(error)) from None

    async def _prompt(self, request: GenerationRequest) -> Any:
        try:
            prompt = await compat.tokenize(self._llm, {"prompt": request.prompt})
        except compat.client_errors() as error:
            raise InvalidRequest(f"text_input: {error}") from None
        if not prompt["prompt_token_ids"]:
            raise InvalidRequest("text_input: is empty; give the model some text to continue")
        return prompt

    async def collect_counters(self) -> None:
        """Add what the engine process has counted to the tally."""
        totals = await self._llm.engine_core.call_utility_async(READ_COUNTERS)
        for name, total in totals.items():
            self._tally.add(name, total - self._counted.get(name, 0))
        self._counted = totals

"""Prepares a typed request for vLLM: renders its prompt and compiles its constraint."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from triton_stencil import compat
from triton_stencil.chat import conversation
from triton_stencil.chat.family import Family
from triton_stencil.chat.habits import Habits
from triton_stencil.engine import limits, prompts
from triton_stencil.engine.bad_words import BadWords
from triton_stencil.engine.chats import Chat, described_schema
from triton_stencil.engine.defaults import Defaults
from triton_stencil.engine.job import Closing, Job
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.tool_plans import PlannedTools, ToolPlans
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import Plan
from triton_stencil.request.budget import BudgetFields
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.spellings import ConstraintSpec

# The parameters that take a default of the same name from model.json.
_DEFAULTED = (*BudgetFields.model_fields, "add_descriptions")


@dataclass(frozen=True)
class JobMaker:
    """Holds what is fixed for a model, and turns each of its requests into a `Job`."""

    settings: Settings
    family: Family
    plans: Plans
    defaults: Defaults
    habits: Habits
    log: Callable[[str], None] = print

    @cached_property
    def tools(self) -> ToolPlans:
        return ToolPlans(self.family, self.log)

    async def make(self, llm: Any, request: GenerationRequest, adapter: Any) -> Job:
        """Raises `InvalidRequest` before the model does any work."""
        self._check_budgets(request)
        request = self._with_defaults(request)
        sampling = request.sampling
        limits.check_top_k(llm, sampling)
        limits.check_logprobs(llm, sampling)
        prompt, (call_plan, plan, _) = await self._read_prompt(llm, request)
        tokens = prompt["prompt_token_ids"]
        limits.check_prompt_length(llm, len(tokens), request.prompt_field)
        if sampling.prompt_logprobs is not None:
            prompts.check_token_ids(llm, tokens, request.prompt_field)
            limits.check_prompt_logprobs(llm, len(tokens), sampling.prompt_logprobs)
        is_constrained = bool(plan or request.spec)
        thinking = self.family.thinking_for(tokens, sampling, is_constrained, call_plan is not None)
        spaced = not (thinking or self.family.vocabulary.tokens[tokens[-1]][-1:].isspace())
        spec = call_plan.spec if call_plan else request.spec
        spec = spec and _fitted(spec, request, spaced and not call_plan)
        if spec and call_plan is None:
            plan = await self.plans.plan(spec)
        if request.wants_confidence:
            limits.check_confidence(llm, sampling, is_enforced=plan is not None)
        respells = await self.plans.transcripts(plan) if plan and not request.shows_tokens else None
        bad_words = await self._bad_words(sampling.bad_words)
        if plan and plan.drops_space and sampling.max_tokens == 1:
            # The optional leading space must not take the only token.
            bad_words = BadWords([*bad_words.spellings, self.family.vocabulary.spell(b" ")])
        if plan is None:
            limits.check_token_rules(llm, sampling, bad_words)
        echo = request.prompt if request.echo and isinstance(request.prompt, str) else ""
        if request.echo and request.prompt_field != "text_input":
            echo = self.family.vocabulary.text(tokens).decode(errors="replace")
        leaks = compat.frontend.detokenizer_leaks(tokens, self.family.vocabulary)
        job = Job(
            request, prompt, plan, thinking, call_plan, adapter, echo, leaks, bad_words, respells
        )
        room = llm.model_config.max_model_len - len(tokens)
        job = replace(job, token_limit=min(room, sampling.max_tokens or room))
        if sampling.on_limit == "close" and spec:
            return replace(job, closing=await self._closing(job, spec))
        return job

    def _check_budgets(self, request: GenerationRequest) -> None:
        sampling = request.sampling
        if sampling.detects_loops and (problem := compat.frontend.obstacle_to_loop_detection()):
            raise InvalidRequest(problem)
        if sampling.max_thoughts is not None and self.family.thoughts and _is_plain(request):
            raise InvalidRequest(
                "thinking_token_budget: thoughts are not told apart in plain text; send messages"
            )

    async def _closing(self, job: Job, spec: ConstraintSpec) -> Closing:
        value = await self.plans.shortest(spec.constraint)
        if value is None:
            raise InvalidRequest(
                f'on_limit: no short value was found for {spec.field}; simplify it, or send "cut"'
            )
        markup = job.thinking and job.thinking.way_to_answer(job.thinking.first_place)
        if (needed := len(markup or ()) + len(value)) > job.token_limit:
            is_own = job.token_limit == job.request.sampling.max_tokens
            field = "max_tokens" if is_own else job.request.prompt_field
            raise InvalidRequest(
                f"{field}: leaves {job.token_limit:,} tokens, and the shortest answer that "
                f"{spec.field} allows takes {needed:,}; {'raise' if is_own else 'shorten'} it"
            )
        return Closing(spec.constraint, value)

    async def chat_prompt(self, llm: Any, request: GenerationRequest) -> Any:
        """The prompt that `make` would give a request's messages."""
        return (await self._read_prompt(llm, self._with_defaults(request)))[0]

    def _with_defaults(self, request: GenerationRequest) -> GenerationRequest:
        sampling, own = request.sampling, self.settings.own
        sampling = self.defaults.apply(sampling, request.use_generation_config, _is_plain(request))
        defaults = {name: getattr(own, name) for name in _DEFAULTED}
        unset = {name: value for name, value in defaults.items() if getattr(sampling, name) is None}
        sampling = sampling.model_copy(update=unset)
        return replace(request, sampling=sampling)

    async def _bad_words(self, words: list[str] | None) -> BadWords:
        if not words:
            return BadWords()
        return await asyncio.to_thread(BadWords.of, words, self.family.tokenizer)

    async def _read_prompt(self, llm: Any, request: GenerationRequest) -> tuple[Any, PlannedTools]:
        """The prompt, and the plan of the tools, which decides those that it shows."""
        sampling, tools = request.sampling, PlannedTools()

        def compile(spec: ConstraintSpec) -> Awaitable[Plan]:
            return self.plans.plan(_fitted(spec, request, spaced=False))

        if sampling.messages or sampling.tools:
            self.family.require_chat()
            await asyncio.to_thread(conversation.check_images, sampling)
            tools = await self.tools.plan(request, compile)
        if not sampling.messages:
            return await prompts.render(llm, request), tools
        if request.spec and described_schema(request):  # Only a valid schema can be described.
            await compile(request.spec)
        chat = Chat(request, self.family, self.habits, tools.left_out)
        return await chat.prompt(llm, self.settings.own.chat_template), tools


def _is_plain(request: GenerationRequest) -> bool:
    """Whether it is a completion with no messages, tools or constraint."""
    return not (request.sampling.messages or request.spec or request.sampling.callable_functions)


def _fitted(spec: ConstraintSpec, request: GenerationRequest, spaced: bool) -> ConstraintSpec:
    """Let the model write whitespace that comes naturally to it, and that we strip afterwards."""
    style = spec.constraint.style
    style = replace(style, hides_spaces=style.disable_any_whitespace and not request.shows_tokens)
    return replace(spec, constraint=replace(spec.constraint, style=style, spaced=spaced))

"""Prepares a typed request for vLLM: renders its prompt and compiles its constraint."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from triton_stencil import compat
from triton_stencil.chat import conversation
from triton_stencil.chat.family import Family
from triton_stencil.chat.tools import ToolCallPlan
from triton_stencil.engine import limits, prompts
from triton_stencil.engine.bad_words import BadWords
from triton_stencil.engine.defaults import Defaults
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.report import PromptReport
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.tool_plans import PlannedTools, ToolPlans
from triton_stencil.matching.parsers import NewTranscript
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.thinking import Thinking
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.sampling import PromptFields, SamplingFields
from triton_stencil.request.spellings import ConstraintSpec


@dataclass(frozen=True)
class Job:
    """A prepared request. All of its choices, and all attempts at each, share it."""

    request: GenerationRequest
    prompt: Any
    plan: Plan | None
    thinking: Thinking | None = None
    call_plan: ToolCallPlan | None = None
    adapter: Any = None
    # The prompt's text, if the client wants it in front of each answer.
    echo: str = ""
    # vLLM's detokenizer would copy the prompt into the answer.
    prompt_leaks: bool = False
    bad_words: BadWords = field(default_factory=BadWords)
    # Makes a reader that rewrites the model's JSON in the layout that the request asked for.
    # None where the client gets the tokens' own text.
    new_transcript: NewTranscript | None = None
    report: PromptReport = field(default_factory=PromptReport)

    @property
    def scores_prompt(self) -> bool:
        """Whether the generation itself gives the prompt's logprobs.

        Only that of a single free token does. A request for them can neither jump nor draft, and
        each choice, retry and retraction would score the prompt again.
        """
        sampling = self.request.sampling
        is_one_token = sampling.max_tokens == sampling.n == 1 and not (self.plan or self.call_plan)
        return sampling.prompt_logprobs is not None and is_one_token

    def for_scoring(self) -> "Job":
        """A job that only adds the prompt's logprobs to the report, and fills the prefix cache."""
        kept = {*PromptFields.model_fields, "prompt_logprobs"}
        fields = self.request.sampling.model_dump(include=kept)
        sampling = SamplingFields(**fields, max_tokens=1, temperature=0)
        request = replace(self.request, sampling=sampling, spec=None, stream=False)
        return Job(request, self.prompt, None, adapter=self.adapter, report=self.report)

    @property
    def streams(self) -> bool:
        """Whether text leaves before the final check has seen it."""
        if self.call_plan and not self.call_plan.streams:
            return False
        return self.request.stream and not (self.plan and self.plan.withhold)

    @property
    def reads_tokens(self) -> bool:
        """Whether we detokenize and apply the stop strings. Otherwise vLLM does."""
        # vLLM would decode each of a prompt's logprobs on the event loop.
        spares_vllm = self.prompt_leaks or self.scores_prompt
        return bool(self.plan or self.call_plan or self.thinking or spares_vllm)

    @property
    def drops_space(self) -> bool:
        """Whether to strip the space that the model may write before a choice or a regex match.

        Not for JSON, whose transcript deals with leading whitespace itself.
        """
        return bool(self.plan and self.plan.drops_space and not self.plan.outline)

    def hidden_tokens(self, family: Family) -> frozenset[int]:
        """The tokens that add nothing to the answer's text."""
        if self.plan:  # The text must be the very bytes that the grammar saw.
            return frozenset()
        skip_special = self.request.sampling.skip_special_tokens is not False
        return family.hidden_tokens(skip_special and not self.call_plan)


@dataclass(frozen=True)
class JobMaker:
    """Holds what is fixed for a model, and turns each of its requests into a `Job`."""

    settings: Settings
    family: Family
    plans: Plans
    defaults: Defaults
    log: Callable[[str], None] = print

    @cached_property
    def tools(self) -> ToolPlans:
        return ToolPlans(self.family, self.log)

    async def make(self, llm: Any, request: GenerationRequest, adapter: Any) -> Job:
        """Raises `InvalidRequest` before the model does any work."""
        request = self._with_defaults(request)
        sampling = request.sampling
        limits.check_top_k(llm, sampling)
        limits.check_logprobs(llm, sampling)
        chat, (call_plan, plan, _) = await self._read_chat(request)
        prompt = await prompts.render(llm, request, chat, self.settings.own.chat_template)
        tokens = prompt["prompt_token_ids"]
        limits.check_prompt_length(llm, len(tokens), request.prompt_field)
        if sampling.prompt_logprobs is not None:
            prompts.check_token_ids(llm, tokens, request.prompt_field)
            limits.check_prompt_logprobs(llm, len(tokens), sampling.prompt_logprobs)
        is_constrained = bool(plan or request.spec)
        thinking = self.family.thinking_for(tokens, sampling, is_constrained, call_plan is not None)
        spaced = not (thinking or self.family.vocabulary.tokens[tokens[-1]][-1:].isspace())
        if request.spec and call_plan is None:
            plan = await self.plans.plan(_fitted(request.spec, request, spaced))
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
        return Job(
            request, prompt, plan, thinking, call_plan, adapter, echo, leaks, bad_words, respells
        )

    async def chat_prompt(self, llm: Any, request: GenerationRequest) -> Any:
        """The prompt that `make` would give a request's messages."""
        chat, _ = await self._read_chat(request)
        return await prompts.render(llm, request, chat, self.settings.own.chat_template)

    def _with_defaults(self, request: GenerationRequest) -> GenerationRequest:
        sampling = request.sampling
        is_plain = not (sampling.messages or request.spec or sampling.callable_functions)
        sampling = self.defaults.apply(sampling, request.use_generation_config, is_plain)
        return replace(request, sampling=sampling)

    async def _bad_words(self, words: list[str] | None) -> BadWords:
        if not words:
            return BadWords()
        return await asyncio.to_thread(BadWords.of, words, self.family.tokenizer)

    async def _read_chat(self, request: GenerationRequest) -> tuple[Any, PlannedTools]:
        """The chat as vLLM's request, and the plan of its tools."""
        sampling = request.sampling
        if not (sampling.messages or sampling.tools):
            return None, PlannedTools()
        self.family.require_chat()
        await asyncio.to_thread(conversation.check_images, sampling)
        tools = await self.tools.plan(
            request, lambda spec: self.plans.plan(_fitted(spec, request, spaced=False))
        )
        return await asyncio.to_thread(conversation.vllm_request, sampling, tools.left_out), tools


def _fitted(spec: ConstraintSpec, request: GenerationRequest, spaced: bool) -> ConstraintSpec:
    """Let the model write whitespace that comes naturally to it, and that we strip afterwards."""
    style = spec.constraint.style
    style = replace(style, hides_spaces=style.disable_any_whitespace and not request.shows_tokens)
    return replace(spec, constraint=replace(spec.constraint, style=style, spaced=spaced))

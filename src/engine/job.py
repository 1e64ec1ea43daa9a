"""Prepares a typed request for vLLM: renders its prompt and compiles its constraint."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any

from triton_stencil import compat
from triton_stencil.chat import conversation
from triton_stencil.chat.family import Family
from triton_stencil.chat.tools import ToolCallPlan, plan_calls
from triton_stencil.engine import limits, prompts
from triton_stencil.engine.bad_words import BadWords
from triton_stencil.engine.defaults import Defaults
from triton_stencil.engine.plans import Plans
from triton_stencil.engine.report import PromptReport
from triton_stencil.engine.settings import Settings
from triton_stencil.errors import InvalidRequest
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

        Only that of a single free token does. Jumps, drafts and retractions send a request to the
        workers again, and they would score its prompt again, in part.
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

    async def make(self, llm: Any, request: GenerationRequest, adapter: Any) -> Job:
        """Raises `InvalidRequest` before the model does any work."""
        request = self._with_defaults(request)
        sampling = request.sampling
        limits.check_top_k(llm, sampling)
        limits.check_logprobs(llm, sampling)
        chat = call_plan = None
        if sampling.messages or sampling.tools:
            self.family.require_chat()
            chat, call_plan = await asyncio.to_thread(self._read_chat, request)
        prompt = await prompts.render(llm, request, chat, self.settings.own.chat_template)
        tokens = prompt["prompt_token_ids"]
        if not tokens:
            raise InvalidRequest(
                f"{request.prompt_field}: is empty; give the model some text to continue"
            )
        if sampling.prompt_logprobs is not None:
            prompts.check_token_ids(llm, tokens, request.prompt_field)
            limits.check_masked_logits(self.settings.own.masked_logits)
            limits.check_prompt_logprobs(llm, len(tokens), sampling.prompt_logprobs)
        thinking = None
        if sampling.messages or request.spec or (call_plan and call_plan.spec):
            may_begin = bool(sampling.messages) and not conversation.thinking_is_off(sampling)
            thinking = self.family.thinking(tokens, may_begin)
        spaced = not (thinking or self.family.vocabulary.tokens[tokens[-1]][-1:].isspace())
        plan = await self._plan(request, call_plan, spaced)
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
        self.family.require_chat()
        chat, _ = await asyncio.to_thread(self._read_chat, request)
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

    def _read_chat(self, request: GenerationRequest) -> tuple[Any, ToolCallPlan | None]:
        sampling = request.sampling
        conversation.check_images(sampling)
        call_plan = None
        if sampling.callable_functions:
            call_plan = plan_calls(sampling, request.spec, self.family, request.style)
        return conversation.vllm_request(sampling), call_plan

    async def _plan(
        self, request: GenerationRequest, call_plan: ToolCallPlan | None, spaced: bool
    ) -> Plan | None:
        if call_plan is None:
            return (
                await self.plans.plan(_fitted(request.spec, request, spaced))
                if request.spec
                else None
            )
        if call_plan.spec is None:
            await self._plan_parts(request, call_plan)
            return None
        try:
            return await self.plans.plan(_fitted(call_plan.spec, request, spaced=False))
        except InvalidRequest:
            # Compile each schema alone, so that the error names the one at fault.
            await self._plan_parts(request, call_plan)
            raise

    async def _plan_parts(self, request: GenerationRequest, call_plan: ToolCallPlan) -> None:
        for part in filter(None, [request.spec, *call_plan.schemas.values()]):
            await self.plans.plan(part)


def _fitted(spec: ConstraintSpec, request: GenerationRequest, spaced: bool) -> ConstraintSpec:
    """Let the model write whitespace that comes naturally to it, and that we strip afterwards."""
    style = spec.constraint.style
    style = replace(style, hides_spaces=style.disable_any_whitespace and not request.shows_tokens)
    return replace(spec, constraint=replace(spec.constraint, style=style, spaced=spaced))

"""A request that is ready for vLLM: its prompt, its plan, and how its answer is to be read."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from triton_stencil.chat.family import Family
from triton_stencil.chat.tools import ToolCallPlan
from triton_stencil.constraints.types import Constraint
from triton_stencil.engine.bad_words import BadWords
from triton_stencil.engine.report import PromptReport
from triton_stencil.matching.parsers import NewTranscript
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.thinking import Thinking
from triton_stencil.protocol import Scoring
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.sampling import PromptFields, SamplingFields


class Closing(NamedTuple):
    """What it takes to close an answer that runs into a limit."""

    constraint: Constraint
    shortest_value: list[int]

    @property
    def shortest(self) -> int:
        return len(self.shortest_value)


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
    # By `max_tokens` and by the context.
    token_limit: int = 0
    # None unless `on_limit` is "close" and there is a constraint.
    closing: Closing | None = None

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.request.wants_confidence, self.request.needs_every_logprob)

    @property
    def limits_thoughts(self) -> bool:
        return self.thinking is not None and self.request.sampling.max_thoughts is not None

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

"""The sampling parameters that a request may carry."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from triton_stencil.request.budget import BudgetFields
from triton_stencil.request.chat import ChatFields
from triton_stencil.request.fields import (
    FAIL_FAST,
    OR_JSON_TEXT,
    Boolean,
    Fields,
    Integer,
    Number,
    one_or_many,
)
from triton_stencil.request.spellings import ConstraintFields
from triton_stencil.request.unsupported import UNSUPPORTED, refusal

MAX_CHOICES = 128
MAX_PHRASES = 256
MAX_PHRASE_CHARACTERS = 1024
MAX_SALT_CHARACTERS = 4096
MAX_TRACE_CHARACTERS = 1024
MAX_TOKEN_IDS = 1024
MAX_ALLOWED_TOKENS = 300_000

Count = Annotated[Integer, Field(ge=0, lt=2**31)]
Penalty = Annotated[Number, Field(ge=-2, le=2)]
Phrase = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_PHRASE_CHARACTERS, pattern=r"^[^\x00]*$")
]
Phrases = Annotated[list[Phrase], Field(max_length=MAX_PHRASES)]


def _count_or_flag(value: Any) -> Any:
    flag = str(value).lower() if isinstance(value, bool | str) else ""
    return {"true": 1, "false": None}.get(flag, value)


CountOrFlag = Annotated[Count | None, BeforeValidator(_count_or_flag)]


def _few_tokens(biases: Any) -> Any:
    """Pydantic would validate every entry of a dict before it counted them."""
    if isinstance(biases, dict) and len(biases) > MAX_TOKEN_IDS:
        raise ValueError(f"has {len(biases):,} entries; the limit is {MAX_TOKEN_IDS}")
    return biases


class PromptFields(Fields):
    """How a prompt is tokenized, queued and traced. An embedding request takes these too."""

    add_special_tokens: Boolean | None = None
    # -1 keeps as much as fits.
    truncate_prompt_tokens: Annotated[Integer, Field(ge=-1)] | None = None
    truncation_side: Literal["left", "right"] | None = None
    lora_name: str | None = None
    # Only requests with equal salts share the prefix cache. An empty one is none.
    cache_salt: Annotated[str, Field(max_length=MAX_SALT_CHARACTERS)] = ""
    priority: Annotated[Integer, Field(ge=-(2**63), lt=2**63)] = 0
    # The headers of W3C Trace Context.
    traceparent: Annotated[str, Field(max_length=MAX_TRACE_CHARACTERS)] = ""
    tracestate: Annotated[str, Field(max_length=MAX_TRACE_CHARACTERS)] = ""


class SamplingFields(ConstraintFields, ChatFields, PromptFields, BudgetFields):
    """Named as in vLLM's `SamplingParams`. What is None keeps vLLM's default."""

    n: Annotated[Integer, Field(ge=1, le=MAX_CHOICES)] = 1
    max_tokens: Count | None = None
    min_tokens: Count | None = None
    temperature: Annotated[Number, Field(ge=0)] | None = None
    top_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    # The lower bound keeps it from vanishing in 32 bits, which would leave nothing to sample.
    repetition_penalty: Annotated[Number, Field(ge=1e-6, le=1e6)] | None = None
    top_k: Annotated[Integer, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[Number, Field(ge=0, le=1)] | None = None
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**63)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    stop: Annotated[Phrases, BeforeValidator(one_or_many)] | None = None
    stop_token_ids: Annotated[list[Count], Field(max_length=MAX_TOKEN_IDS), OR_JSON_TEXT] | None = (
        None
    )
    include_stop_str_in_output: Boolean | None = None
    ignore_eos: Boolean | None = None
    bad_words: Annotated[Phrases, OR_JSON_TEXT] | None = None
    allowed_token_ids: (
        Annotated[
            list[Count], Field(min_length=1, max_length=MAX_ALLOWED_TOKENS), FAIL_FAST, OR_JSON_TEXT
        ]
        | None
    ) = None
    logit_bias: (
        Annotated[dict[Count, Number], BeforeValidator(_few_tokens), OR_JSON_TEXT] | None
    ) = None
    logprobs: CountOrFlag = None
    prompt_logprobs: CountOrFlag = None
    skip_special_tokens: Boolean | None = None
    spaces_between_special_tokens: Boolean | None = None
    # Older releases of NVIDIA's OpenAI frontend always send it.
    best_of: Annotated[Integer, Field(ge=1, le=1)] = 1

    @model_validator(mode="before")
    @classmethod
    def _without_unsupported(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not (keys := value.keys() & UNSUPPORTED.keys()):
            return value
        for key in sorted(keys):
            if problem := refusal(key, value[key]):
                raise ValueError(problem)
        return {key: item for key, item in value.items() if key not in keys}

    def for_vllm(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set - _NOT_FOR_VLLM}


_NOT_FOR_VLLM = {
    *ConstraintFields.model_fields,
    *ChatFields.model_fields,
    *BudgetFields.model_fields,
    *PromptFields.model_fields,
    *("n", "best_of", "prompt_logprobs"),
}

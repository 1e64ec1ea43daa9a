"""The sampling parameters that a request may carry."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from triton_stencil.request.chat import ChatFields
from triton_stencil.request.fields import (
    FAIL_FAST,
    OR_JSON_TEXT,
    Boolean,
    Integer,
    Number,
    one_or_many,
)
from triton_stencil.request.spellings import ConstraintFields

MAX_CHOICES = 128
MAX_PHRASES = 256
MAX_PHRASE_CHARACTERS = 1024
MAX_SALT_CHARACTERS = 4096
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


def _few_tokens(biases: Any) -> Any:
    """Pydantic would validate every entry of a dict before it counted them."""
    if isinstance(biases, dict) and len(biases) > MAX_TOKEN_IDS:
        raise ValueError(f"has {len(biases):,} entries; the limit is {MAX_TOKEN_IDS}")
    return biases


class SamplingFields(ConstraintFields, ChatFields):
    """Named as in vLLM's `SamplingParams`. What is None keeps vLLM's default."""

    n: Annotated[Integer, Field(ge=1, le=MAX_CHOICES)] = 1
    max_tokens: Annotated[Count, Field(ge=1)] | None = None
    min_tokens: Count | None = None
    temperature: Annotated[Number, Field(ge=0)] | None = None
    # The lower bounds keep them from vanishing in 32 bits, which would leave nothing to sample.
    top_p: Annotated[Number, Field(ge=1e-30, le=1)] | None = None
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
    logprobs: Annotated[Count | None, BeforeValidator(_count_or_flag)] = None
    skip_special_tokens: Boolean | None = None
    spaces_between_special_tokens: Boolean | None = None
    lora_name: str | None = None
    # Only requests with equal salts share the prefix cache. An empty one is none.
    cache_salt: Annotated[str, Field(max_length=MAX_SALT_CHARACTERS)] = ""
    # Older releases of NVIDIA's OpenAI frontend always send it.
    best_of: Annotated[Integer, Field(ge=1, le=1)] = 1

    def for_vllm(self) -> dict[str, Any]:
        ours = {
            *ConstraintFields.model_fields,
            *ChatFields.model_fields,
            "n",
            "best_of",
            "lora_name",
            "cache_salt",
        }
        names = self.model_fields_set - ours
        return {name: getattr(self, name) for name in names}

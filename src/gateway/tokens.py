"""/tokenize and /detokenize, as vLLM has them."""

import json
from collections.abc import Collection
from typing import Annotated, Any, ClassVar

from pydantic import Field, StrictInt

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.body import Body, Events, Json
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.request.chat import ChatFields
from triton_stencil.request.fields import FAIL_FAST, Boolean
from triton_stencil.request.sampling import PromptFields
from triton_stencil.request.size import run_by_size
from triton_stencil.request.unsupported import UNSUPPORTED, Unsupported

TokenIds = Annotated[list[Annotated[StrictInt, Field(ge=0, lt=2**31)]], FAIL_FAST]


def as_batch(value: Any) -> Any:
    """OpenAI's APIs take a text, a list of token ids, or a list of either."""
    is_batch = isinstance(value, list) and not (value and isinstance(value[0], int))
    return value if is_batch else [value]


def text_or_token_ids(value: Any) -> str | list[int]:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(type(t) is int and 0 <= t < 2**31 for t in value):
        return value
    raise ValueError("must be a text, or a list of token ids")


class TokenizeBody(Body):
    """A request to /tokenize. Sampling parameters have no bearing on it."""

    passes_on: ClassVar[Collection[str]] = {*ChatFields.model_fields, *PromptFields.model_fields}
    unsupported: ClassVar[Unsupported] = UNSUPPORTED
    places: ClassVar[dict[str, str]] = {"text_input": "prompt", "task": "/tokenize"}

    prompt: str | None = None
    return_token_strs: Boolean = False

    async def events(self, backend: Backend, exchange: Exchange) -> Events:
        if (self.prompt is None) == ("messages" not in self.passed_on):
            raise InvalidRequest("prompt: send either it or messages")
        inputs: Json = {
            "task": "tokenize",
            "text_input": self.prompt,
            "sampling_parameters": self.passed_on,
            "return_token_strs": self.return_token_strs,
        }
        (text,) = (await backend.ask(self.model, inputs, exchange))["text_output"]
        yield await run_by_size(text, lambda: json.loads(text))


class DetokenizeBody(Body):
    """A request to /detokenize."""

    places: ClassVar[dict[str, str]] = {"input_ids": "tokens"}

    tokens: TokenIds

    async def events(self, backend: Backend, exchange: Exchange) -> Events:
        inputs = {"task": "detokenize", "input_ids": self.tokens}
        (text,) = (await backend.ask(self.model, inputs, exchange))["text_output"]
        yield {"prompt": text.decode()}

"""The `embedding_request` input, in the shape that NVIDIA's OpenAI frontend sends."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field, StrictInt

from triton_stencil.request.fields import FAIL_FAST, Fields, Integer


def _only_element(value: object) -> object:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


class Pooling(Fields):
    """The `pooling_params` of an embedding request."""

    dimensions: Annotated[Integer, Field(ge=1), BeforeValidator(_only_element)] | None = None


class EmbeddingFields(Fields):
    """An embedding request as it is sent."""

    input: str | Annotated[list[Annotated[StrictInt, Field(ge=0)]], Field(min_length=1), FAIL_FAST]
    pooling_params: Pooling = Pooling()


@dataclass(frozen=True)
class Embedding:
    """A validated request to embed one text or one list of token ids."""

    input: str | list[int]
    dimensions: int | None

    @classmethod
    def parse(cls, text: str) -> "Embedding":
        fields = EmbeddingFields.parse(text, "embedding_request")
        return cls(fields.input, fields.pooling_params.dimensions)

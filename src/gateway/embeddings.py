"""/v1/embeddings"""

import asyncio
import base64
import json
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.body import LABELS
from triton_stencil.gateway.choices import Events, Json
from triton_stencil.request.fields import Fields, Integer

MAX_INPUTS = 2048
# Inputs of one request that are with Triton at once.
AT_ONCE = 64


def _as_batch(value: Any) -> Any:
    is_batch = isinstance(value, list) and not any(isinstance(item, int) for item in value)
    return value if is_batch else [value]


class EmbeddingBody(Fields):
    """A request to /v1/embeddings."""

    ignored: ClassVar[tuple[str, ...]] = LABELS
    stream: ClassVar[bool] = False

    model: str
    input: Annotated[
        list[Any], Field(min_length=1, max_length=MAX_INPUTS), BeforeValidator(_as_batch)
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Integer | None = None

    async def events(self, backend: Backend) -> Events:
        places = asyncio.Semaphore(AT_ONCE)

        async def embed(index: int, item: Any) -> tuple[Json, int]:
            request = {"input": item, "pooling_params": {"dimensions": self.dimensions}}
            inputs = {"embedding_request": request, "return_num_input_tokens": True}
            async with places:
                (outputs,) = [outputs async for outputs in backend.infer(self.model, inputs)]
            return self._entry(index, outputs), outputs["num_input_tokens"][0]

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(embed(*item)) for item in enumerate(self.input)]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        results = [task.result() for task in tasks]
        tokens = sum(count for _, count in results)
        yield {
            "object": "list",
            "model": self.model,
            "data": [entry for entry, _ in results],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    def _entry(self, index: int, outputs: dict[str, list[Any]]) -> Json:
        vector = json.loads(outputs["text_output"][0])
        if self.encoding_format == "base64":
            vector = base64.b64encode(np.array(vector, "<f4").tobytes()).decode()
        return {"object": "embedding", "index": index, "embedding": vector}


class TextEmbeddingBody(EmbeddingBody):
    """Refuses token ids: another tokenizer's look like the model's own, and embed as nonsense."""

    @field_validator("input")
    @classmethod
    def _is_text(cls, items: list[Any]) -> list[Any]:
        if any(isinstance(item, list) for item in items):
            raise ValueError(
                "holds token ids, which may be another tokenizer's; send text (in LangChain, set "
                "check_embedding_ctx_length=False), or, if they are this model's own, start the "
                "server with --allow-embedding-token-ids"
            )
        return items

"""/v1/embeddings"""

import asyncio
import base64
import json
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.body import Body, Events, Json
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.gateway.tokens import as_batch
from triton_stencil.request.fields import Integer
from triton_stencil.request.sampling import PromptFields
from triton_stencil.request.unsupported import Unsupported

MAX_INPUTS = 2048
# Inputs of one request that are with Triton at once.
AT_ONCE = 64


class EmbeddingBody(Body):
    """A request to /v1/embeddings."""

    passes_on: ClassVar[Collection[str]] = PromptFields.model_fields.keys()
    unsupported: ClassVar[Unsupported] = {
        "embed_dtype": ("float32",),
        "endianness": ("native", "little"),
        "input_type": (),
        "messages": (),
        "mm_processor_kwargs": ({},),
        "normalize": (True,),
        "output_dimension": (),
        "padding": ("do_not_pad",),
        "use_activation": (True,),
    }
    places: ClassVar[dict[str, str]] = {
        "embedding_request/pooling_params/dimensions": "dimensions",
        "embedding_request/input": "input",
        "embedding_request": "input",
    }

    input: Annotated[
        list[Any], Field(min_length=1, max_length=MAX_INPUTS), BeforeValidator(as_batch)
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Integer | None = None

    async def events(self, backend: Backend, exchange: Exchange) -> Events:
        places = asyncio.Semaphore(AT_ONCE)

        async def embed(index: int, item: Any) -> tuple[Json, int]:
            request = {"input": item, "pooling_params": {"dimensions": self.dimensions}}
            inputs = {"embedding_request": request, "return_num_input_tokens": True}
            inputs["sampling_parameters"] = self.passed_on
            async with places:
                outputs = await backend.ask(self.model, inputs, exchange)
            return self._entry(index, outputs), outputs["num_input_tokens"][0]

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(embed(*item)) for item in enumerate(self.input)]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        results = [task.result() for task in tasks]
        tokens = exchange.usage.input_tokens = sum(count for _, count in results)
        yield {
            "id": f"embd-{exchange.id}",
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

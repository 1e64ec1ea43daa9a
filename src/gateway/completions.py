"""/v1/completions"""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend, Piece, Usage
from triton_stencil.gateway.body import UNSUPPORTED, Body
from triton_stencil.gateway.choices import Events, Json, enveloped, ranked, token_name
from triton_stencil.request.fields import Boolean, Integer, one_or_many
from triton_stencil.request.sampling import MAX_ALLOWED_TOKENS

MAX_PROMPTS = 128
BYTES_PREFIX = "bytes:"


class CompletionBody(Body):
    """A request to /v1/completions."""

    # A completion has no place for calls.
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = UNSUPPORTED | {"tools": ([],)}

    prompt: Annotated[
        list[str], Field(min_length=1, max_length=MAX_PROMPTS), BeforeValidator(one_or_many)
    ]
    n: Integer = 1
    echo: Boolean = False
    logprobs: Integer | None = None

    def events(self, backend: Backend) -> Events:
        if self.echo and self.logprobs is not None:
            raise InvalidRequest("echo: logprobs of the prompt are not supported; drop one of them")
        listed = self.passed_on.get("allowed_token_ids")
        if (
            isinstance(listed, list)
            and len(listed) * len(self.prompt) * self.n > MAX_ALLOWED_TOKENS
        ):
            raise InvalidRequest(
                "allowed_token_ids: its length times the prompts and n is over "
                f"{MAX_ALLOWED_TOKENS:,}; lower one of them"
            )
        usage = Usage()
        inputs = self.inputs(n=self.n, logprobs=self.logprobs) | {"use_generation_config": True}
        streams = [
            backend.generate(self.model, inputs | {"text_input": prompt}, usage)
            for prompt in self.prompt
        ]
        written: Counter[int] = Counter()

        def as_choice(piece: Piece) -> Json:
            start = written[piece.index]
            echo = self.prompt[piece.index // self.n] if self.echo and not start else ""
            written[piece.index] += len(echo + piece.text)
            return {"text": echo + piece.text, "logprobs": self._scores(piece, start)}

        pieces = streams[0] if len(streams) == 1 else self._together(streams)
        return enveloped(self, "text_completion", pieces, usage, as_choice)

    async def _together(
        self, streams: list[AsyncGenerator[Piece, None]]
    ) -> AsyncGenerator[Piece, None]:
        """Start every prompt at once, so that any refusal comes first, then give them in order."""
        starts = [asyncio.ensure_future(anext(stream)) for stream in streams]
        try:
            for number, first in enumerate(await asyncio.gather(*starts)):
                yield replace(first, index=first.index + number * self.n)
                async with aclosing(streams[number]) as rest:
                    async for piece in rest:
                        yield replace(piece, index=piece.index + number * self.n)
        finally:
            for start in starts:
                start.cancel()
            await asyncio.gather(*starts, return_exceptions=True)
            for stream in streams:
                await stream.aclose()

    def _scores(self, piece: Piece, start: int) -> Json | None:
        if self.logprobs is None:
            return None
        positions = [ranked(position, self.logprobs) for position in piece.logprobs]
        lengths = [len(own["decoded_token"]) for own, _ in positions]
        return {
            "tokens": [token_name(own, BYTES_PREFIX) for own, _ in positions],
            "token_logprobs": [own["logprob"] for own, _ in positions],
            "top_logprobs": [
                {token_name(entry, BYTES_PREFIX): entry["logprob"] for entry in [own, *top]}
                for own, top in positions
            ],
            "text_offset": list(itertools.accumulate(lengths, initial=start))[:-1],
        }

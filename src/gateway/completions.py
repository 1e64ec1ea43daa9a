"""/v1/completions"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, PlainValidator

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend, Piece
from triton_stencil.gateway.body import Events, Json
from triton_stencil.gateway.choices import ChoicesBody
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.gateway.scores import completion_scores
from triton_stencil.gateway.tokens import as_batch, text_or_token_ids
from triton_stencil.request.fields import FAIL_FAST, Integer
from triton_stencil.request.sampling import MAX_ALLOWED_TOKENS, CountOrFlag
from triton_stencil.request.unsupported import Unsupported

MAX_PROMPTS = 128

Prompt = Annotated[str | list[int], PlainValidator(text_or_token_ids)]


class CompletionBody(ChoicesBody):
    """A request to /v1/completions."""

    # A completion has no place for calls.
    unsupported: ClassVar[Unsupported] = {**ChoicesBody.unsupported, "tools": ([],), "messages": ()}
    places: ClassVar[dict[str, str]] = {"text_input": "prompt", "input_ids": "prompt"}

    prompt: Annotated[
        list[Prompt],
        Field(min_length=1, max_length=MAX_PROMPTS),
        FAIL_FAST,
        BeforeValidator(as_batch),
    ]
    n: Integer = 1
    logprobs: CountOrFlag = None

    def events(self, backend: Backend, exchange: Exchange) -> Events:
        listed = self.passed_on.get("allowed_token_ids")
        if (
            isinstance(listed, list)
            and len(listed) * len(self.prompt) * self.n > MAX_ALLOWED_TOKENS
        ):
            raise InvalidRequest(
                "allowed_token_ids: its length times the prompts and n is over "
                f"{MAX_ALLOWED_TOKENS:,}; lower one of them"
            )
        echoed = self.logprobs if self.echo and "prompt_logprobs" not in self.passed_on else None
        inputs = self.inputs(n=self.n, logprobs=self.logprobs, prompt_logprobs=echoed)
        inputs["use_generation_config"] = True
        if self.echo:
            inputs["return_prompt_text"] = True
        streams = [
            backend.generate(self.model, inputs | {_input_name(prompt): prompt}, exchange)
            for prompt in self.prompt
        ]
        written: Counter[int] = Counter()

        def as_choice(piece: Piece) -> Json:
            text, positions, start = piece.text, piece.logprobs, written[piece.index]
            if self.echo and piece.prompt:
                text = self._echoed(piece.index, piece.prompt) + text
                positions = piece.prompt.get("prompt_logprobs", []) + positions
            written[piece.index] += len(text)
            if self.logprobs is None:
                return {"text": text, "logprobs": None}
            as_ids = self.return_tokens_as_token_ids
            return {
                "text": text,
                "logprobs": completion_scores(positions, self.logprobs, as_ids, start),
            }

        pieces = streams[0] if len(streams) == 1 else self._together(streams)
        return self.enveloped("text_completion", pieces, exchange, as_choice)

    def own_place(self, place: str) -> str:
        place = super().own_place(place)
        return "logprobs" if place == "prompt_logprobs" and place not in self.passed_on else place

    def _echoed(self, index: int, of_prompt: Json) -> str:
        """The client's own text where that is the prompt. Decoding may add a BOS or normalise."""
        sent = self.prompt[index // self.n]
        is_whole = isinstance(sent, str) and "truncate_prompt_tokens" not in self.passed_on
        return str(sent if is_whole else of_prompt["prompt_text"])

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


def _input_name(prompt: str | list[int]) -> str:
    return "text_input" if isinstance(prompt, str) else "input_ids"

"""What the chat and completions endpoints share: an envelope around a list of choices."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from triton_stencil.gateway.backend import Piece
from triton_stencil.gateway.body import Events, GenerationBody, Json
from triton_stencil.gateway.exchange import Exchange, Usage
from triton_stencil.request.fields import Boolean


class ChoicesBody(GenerationBody):
    """A request whose answer is a list of choices."""

    echo: Boolean = False
    return_token_ids: Boolean = False
    return_prompt_text: Boolean = False

    def inputs(self, **parameters: Any) -> Json:
        wanted = {
            "return_token_ids": self.return_token_ids,
            "return_prompt_token_ids": self.return_token_ids,
            "return_prompt_text": self.return_prompt_text,
            "return_stop_reason": bool(self.passed_on.keys() & {"stop", "stop_token_ids"}),
        }
        return super().inputs(**parameters) | {name: True for name in wanted if wanted[name]}

    async def enveloped(
        self,
        kind: str,
        pieces: AsyncGenerator[Piece, None],
        exchange: Exchange,
        as_choice: Callable[[Piece], Json],
    ) -> Events:
        """A chunk for each piece if the body asks for a stream; otherwise the one whole answer."""
        is_chat, options = kind.startswith("chat"), self.stream_options
        envelope = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{exchange.id}",
            "object": kind,
            "created": int(time.time()),
            "model": self.model,
        }
        choices: list[Json] = []
        whole = {**envelope, "choices": choices}
        async with aclosing(_first_seen_in_order(pieces) if self.stream else pieces) as ordered:
            async for piece in ordered:
                choice = {
                    "index": piece.index,
                    "finish_reason": piece.finish_reason,
                    "stop_reason": piece.stop_reason,
                    **as_choice(piece),
                    **piece.findings,
                }
                if self.return_token_ids:
                    choice["token_ids"] = piece.token_ids
                reply = {**envelope, "choices": [choice]} if self.stream else whole
                # A chat has one prompt, and each choice of a completion its own.
                (reply if is_chat else choice).update(self._of_prompt(piece))
                if not self.stream:
                    choices.append(choice)
                    continue
                if options.include_usage and options.continuous_usage_stats:
                    reply["usage"] = _counts(exchange.usage)
                yield reply
        if not self.stream or options.include_usage:
            yield {**whole, "usage": _counts(exchange.usage)}

    def _of_prompt(self, piece: Piece) -> Json:
        fields = dict(piece.prompt or {})
        scores = fields.pop("prompt_logprobs", None)
        if scores and "prompt_logprobs" in self.passed_on:
            fields["prompt_logprobs"] = [None, *scores[1:]]
        if not self.return_prompt_text:
            fields.pop("prompt_text", None)
        return fields


def _counts(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


async def _first_seen_in_order(pieces: AsyncGenerator[Piece, None]) -> AsyncGenerator[Piece, None]:
    """OpenAI's client fails if a choice appears before those with lower indexes.

    It also counts twice the logprobs of a choice's first chunk, so that chunk has none.
    """
    seen = 0
    async with aclosing(pieces):
        async for piece in pieces:
            for index in range(seen, piece.index + bool(piece.logprobs)):
                yield Piece(index)
            seen = max(seen, piece.index + 1)
            yield piece

"""What the chat and completions endpoints share: an envelope around a list of choices."""

import time
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from triton_stencil.gateway.backend import Piece, Usage
from triton_stencil.gateway.body import Body

Json = dict[str, Any]
Events = AsyncGenerator[Json, None]


async def enveloped(
    body: Body,
    kind: str,
    pieces: AsyncGenerator[Piece, None],
    usage: Usage,
    as_choice: Callable[[Piece], Json],
) -> Events:
    """A chunk for each piece if the body asks for a stream; otherwise the one whole answer."""
    prefix = "chatcmpl" if kind.startswith("chat") else "cmpl"
    envelope = {
        "id": f"{prefix}-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": body.model,
    }
    choices = []
    async with aclosing(_first_seen_in_order(pieces) if body.stream else pieces) as ordered:
        async for piece in ordered:
            choice = {
                "index": piece.index,
                "finish_reason": piece.finish_reason,
                **as_choice(piece),
            }
            if body.stream:
                yield {**envelope, "choices": [choice]}
            else:
                choices.append(choice)
    if not body.stream or body.stream_options.include_usage:
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        }
        yield {**envelope, "choices": choices, "usage": counts}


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


def ranked(position: Json, count: int) -> tuple[Json, list[Json]]:
    """One position of the backend's logprobs: the sampled token, and the likeliest `count`."""
    entries = list(position.values())
    return entries[0], sorted(entries, key=lambda entry: entry["rank"])[:count]


def token_name(entry: Json, prefix: str = "") -> str:
    """A token's text. Part of a character has none, so OpenAI's API writes its bytes as escapes."""
    if entry["bytes"] is None:
        return str(entry["decoded_token"])
    data = bytes(entry["bytes"])
    try:
        return data.decode()
    except UnicodeDecodeError:
        return prefix + data.decode("ascii", "backslashreplace")

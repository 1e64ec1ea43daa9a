"""/v1/responses: the backend's pieces as output items, and the events that announce them."""

import itertools
import time
import uuid
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from triton_stencil.gateway.backend import Piece, Usage
from triton_stencil.gateway.choices import Events, Json

# By the item's type: the prefix of its id, and the name of its text in events.
ITEMS = {
    "message": ("msg", "output_text"),
    "reasoning": ("rs", "reasoning_text"),
    "function_call": ("fc", "function_call_arguments"),
}


class ResponseWriter:
    """Builds one response of the Responses API, and the events that stream it."""

    def __init__(self, echoed: Json, usage: Usage) -> None:
        self._usage = usage
        self._response = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "metadata": None,
            "store": False,
            **echoed,
        }
        self._output: list[Json] = []
        self._open: Json | None = None
        self._texts: list[str] = []
        self._numbers = itertools.count()

    async def stream(self, pieces: AsyncGenerator[Piece, None]) -> Events:
        async with aclosing(pieces):
            async for piece in pieces:
                for event in self._add(piece):
                    yield event

    async def whole(self, pieces: AsyncGenerator[Piece, None]) -> Events:
        events = [event async for event in self.stream(pieces)]
        yield events[-1]["response"]

    def _add(self, piece: Piece) -> Iterator[Json]:
        if not self._output and self._open is None:
            for name in ("created", "in_progress"):
                yield self._event(name, response={**self._response, "output": []})
        # The rest of the open call comes before any text, which would close it.
        rest = list(itertools.takewhile(lambda call: "id" not in call, piece.tool_calls))
        yield from self._add_calls(rest)
        for kind, text in (("reasoning", piece.reasoning), ("message", piece.text)):
            if text:
                yield from self._continue(kind)
                yield self._write(text)
        yield from self._add_calls(piece.tool_calls[len(rest) :])
        if self._open is None:
            yield from self._continue("message")
        if piece.finish_reason:
            yield from self._finish(
                "incomplete" if piece.finish_reason == "length" else "completed"
            )

    def _add_calls(self, calls: list[Json]) -> Iterator[Json]:
        for call in calls:
            function = call.get("function", {})
            if "id" in call:
                yield from self._begin("function_call", call_id=call["id"], name=function["name"])
            if function.get("arguments"):
                yield self._write(function["arguments"])

    def _continue(self, kind: str) -> Iterator[Json]:
        if self._open is None or self._open["type"] != kind:
            extras: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            yield from self._begin(kind, **extras)

    def _begin(self, kind: str, **fields: Any) -> Iterator[Json]:
        yield from self._close("completed")
        empty: Json = {"arguments": ""} if kind == "function_call" else {"content": []}
        identity = {"id": f"{ITEMS[kind][0]}_{uuid.uuid4().hex}", "type": kind}
        self._open, self._texts = {**identity, "status": "in_progress", **fields, **empty}, []
        yield self._event("output_item.added", output_index=len(self._output), item=self._open)
        if kind != "function_call":
            yield self._item_event("content_part.added", part=_part(kind, ""))

    def _write(self, text: str) -> Json:
        assert self._open is not None
        self._texts.append(text)
        return self._item_event(f"{ITEMS[self._open['type']][1]}.delta", delta=text)

    def _close(self, status: str) -> Iterator[Json]:
        if self._open is None:
            return
        kind, text = self._open["type"], "".join(self._texts)
        done = f"{ITEMS[kind][1]}.done"
        if kind == "function_call":
            filled: Json = {"arguments": text}
            yield self._item_event(done, arguments=text, name=self._open["name"])
        else:
            filled = {"content": [_part(kind, text)]}
            yield self._item_event(done, text=text)
            yield self._item_event("content_part.done", part=_part(kind, text))
        item = {**self._open, **filled, "status": status}
        yield self._event("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)
        self._open = None

    def _finish(self, status: str) -> Iterator[Json]:
        yield from self._close(status)
        usage = {
            "input_tokens": self._usage.input_tokens,
            "output_tokens": self._usage.output_tokens,
            "total_tokens": self._usage.input_tokens + self._usage.output_tokens,
            # The API requires these, and the backend does not count them.
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        ending = {"status": status, "output": self._output, "usage": usage}
        if status == "incomplete":
            ending["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event(status, response=self._response | ending)

    def _item_event(self, event: str, **fields: Any) -> Json:
        assert self._open is not None
        place = {"item_id": self._open["id"], "output_index": len(self._output)}
        if self._open["type"] != "function_call":
            place["content_index"] = 0
        if event.startswith("output_text"):
            fields["logprobs"] = []
        return self._event(event, **place, **fields)

    def _event(self, event: str, **fields: Any) -> Json:
        return {"type": f"response.{event}", "sequence_number": next(self._numbers), **fields}


def _part(kind: str, text: str) -> Json:
    part: Json = {"type": ITEMS[kind][1], "text": text}
    return part | {"annotations": [], "logprobs": []} if kind == "message" else part

"""/v1/responses: the backend's pieces as output items, and the events that announce them."""

import itertools
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from triton_stencil.gateway.backend import Piece
from triton_stencil.gateway.body import Events, Json
from triton_stencil.gateway.exchange import Exchange

# By the item's type: the prefix of its id, and the name of its text in events.
ITEMS = {
    "message": ("msg", "output_text"),
    "reasoning": ("rs", "reasoning_text"),
    "function_call": ("fc", "function_call_arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input"),
}
# By a call's type in chat: the type of its item.
CALL_ITEMS = {"function": "function_call", "custom": "custom_tool_call"}
# By the type of a call's item: the key of its text.
CALL_TEXTS = {"function_call": "arguments", "custom_tool_call": "input"}


class ResponseWriter:
    """Builds one response of the Responses API, and the events that stream it."""

    def __init__(
        self,
        echoed: Json,
        exchange: Exchange,
        shows_thoughts: bool = True,
        as_scores: Callable[[list[Json]], list[Json]] = list,
    ) -> None:
        self._usage = exchange.usage
        self._shows_thoughts = shows_thoughts
        self._as_scores = as_scores
        self._response = {
            "id": f"resp_{exchange.id}",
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
        # Logprobs that wait for the next text, and those of the open message.
        self._unsent_scores: list[Json] = []
        self._scores: list[Json] = []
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
        self._unsent_scores += self._as_scores(piece.logprobs)
        thoughts = piece.reasoning if self._shows_thoughts else ""
        for kind, text in (("reasoning", thoughts), ("message", piece.text)):
            if text:
                yield from self._continue(kind)
                yield self._write(text)
        yield from self._add_calls(piece.tool_calls[len(rest) :])
        if self._open is None:
            yield from self._continue("message")
        if piece.finish_reason:
            self._response |= piece.findings
            is_cut = piece.finish_reason in ("length", "repetition")
            yield from self._finish("incomplete" if is_cut else "completed")

    def _add_calls(self, calls: list[Json]) -> Iterator[Json]:
        for call in calls:
            kind = "custom" if "custom" in call else "function"
            item_type, body = CALL_ITEMS[kind], call.get(kind, {})
            if "id" in call:
                names = {key: body[key] for key in ("name", "namespace") if key in body}
                yield from self._begin(item_type, call_id=call["id"], **names)
            if text := body.get(CALL_TEXTS[item_type]):
                yield self._write(text)

    def _continue(self, kind: str) -> Iterator[Json]:
        if self._open is None or self._open["type"] != kind:
            extras: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            yield from self._begin(kind, **extras)

    def _begin(self, kind: str, **fields: Any) -> Iterator[Json]:
        yield from self._close("completed")
        empty: Json = {CALL_TEXTS[kind]: ""} if kind in CALL_TEXTS else {"content": []}
        identity = {"id": f"{ITEMS[kind][0]}_{uuid.uuid4().hex}", "type": kind}
        self._open, self._texts = {**identity, "status": "in_progress", **fields, **empty}, []
        yield self._event("output_item.added", output_index=len(self._output), item=self._open)
        if kind not in CALL_TEXTS:
            yield self._item_event("content_part.added", part=_part(kind, "", []))

    def _write(self, text: str) -> Json:
        assert self._open is not None
        self._texts.append(text)
        event = f"{ITEMS[self._open['type']][1]}.delta"
        if self._open["type"] != "message":
            return self._item_event(event, delta=text)
        scores, self._unsent_scores = self._unsent_scores, []
        self._scores += scores
        return self._item_event(event, delta=text, logprobs=scores)

    def _close(self, status: str) -> Iterator[Json]:
        if self._open is None:
            return
        kind, text = self._open["type"], "".join(self._texts)
        done = f"{ITEMS[kind][1]}.done"
        if kind in CALL_TEXTS:
            filled: Json = {CALL_TEXTS[kind]: text}
            yield self._item_event(done, **filled, name=self._open["name"])
        else:
            scores, self._scores = self._scores, []
            part = _part(kind, text, scores)
            filled = {"content": [part]}
            yield self._item_event(done, **{k: part[k] for k in part.keys() & {"text", "logprobs"}})
            yield self._item_event("content_part.done", part=part)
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
            # The API requires `cache_write_tokens`, a price that does not apply here.
            "input_tokens_details": {
                "cached_tokens": self._usage.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens_details": {"reasoning_tokens": self._usage.reasoning_tokens},
        }
        ending = {"status": status, "output": self._output, "usage": usage}
        if status == "incomplete":
            ending["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event(status, response=self._response | ending)

    def _item_event(self, event: str, **fields: Any) -> Json:
        assert self._open is not None
        place = {"item_id": self._open["id"], "output_index": len(self._output)}
        if self._open["type"] not in CALL_TEXTS:
            place["content_index"] = 0
        return self._event(event, **place, **fields)

    def _event(self, event: str, **fields: Any) -> Json:
        return {"type": f"response.{event}", "sequence_number": next(self._numbers), **fields}


def _part(kind: str, text: str, scores: list[Json]) -> Json:
    part: Json = {"type": ITEMS[kind][1], "text": text}
    return part | {"annotations": [], "logprobs": scores} if kind == "message" else part

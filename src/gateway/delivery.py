"""Sends an endpoint's events to a client, and stops making them when the client has gone."""

import asyncio
from contextlib import aclosing
from functools import partial

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from triton_stencil import exact_json
from triton_stencil.gateway.body import Events, Json
from triton_stencil.gateway.errors import ApiError
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.request.size import run_by_size

# A client that reads nothing for this long loses its generation.
WRITE_SECONDS = 30
STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


class Delivery(Response):
    """An HTTP response, streamed or whole.

    Its status waits for the first event, so that a refusal is never inside a stream.
    """

    def __init__(self, events: Events, stream: bool, exchange: Exchange) -> None:
        super().__init__()
        self._events = events
        self._stream = stream
        self._exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(WRITE_SECONDS):
                await send(message)

        delivering = asyncio.create_task(self._deliver(scope, receive, send_in_time))
        hanging_up = asyncio.ensure_future(receive())  # The body has been read; only that is left.
        try:
            await asyncio.wait([delivering, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hanging_up.cancel()
            delivering.cancel()
        (outcome,) = await asyncio.gather(delivering, return_exceptions=True)
        if isinstance(outcome, Exception) and not isinstance(outcome, TimeoutError):
            raise outcome

    async def _deliver(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events) as events:
            first = await anext(events)
            if not self._stream:
                text = await run_by_size(first, lambda: _as_body(first))
                return await Response(text, media_type="application/json")(scope, receive, send)

            async def write(text: str, more: bool = True) -> None:
                await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

            # Only the Responses API names its events, and only the others end with [DONE].
            named = "type" in first
            await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
            await write(_framed(first))
            sent = 1
            try:
                async for event in events:
                    await write(_framed(event))
                    sent += 1
            except ApiError as error:
                self._exchange.error = error.code
                body = error.body()
                if named:
                    body |= {**body["error"], "type": "error", "sequence_number": sent}
                await write(_framed(body))
            return await write("" if named else "data: [DONE]\n\n", more=False)


def _as_body(answer: Json) -> bytes:
    """An item at a time: one call for 2,048 embeddings would stop every thread for seconds."""
    dumps = partial(exact_json.dumps, ensure_ascii=False, allow_nan=False, separators=(",", ":"))

    def in_steps(value: object) -> str:
        if isinstance(value, list) and value and isinstance(value[-1], dict):
            return f"[{','.join(map(dumps, value))}]"
        return dumps(value)

    members = (f"{dumps(key)}:{in_steps(value)}" for key, value in answer.items())
    return f"{{{','.join(members)}}}".encode()


def _framed(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {exact_json.dumps(event)}\n\n"

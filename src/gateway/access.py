"""Gives each request its id, and a line in the access log."""

import json
import logging
import time
from dataclasses import asdict
from datetime import UTC, datetime

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triton_stencil.gateway.errors import STATUSES
from triton_stencil.gateway.exchange import ID_HEADER, Exchange

# Probes ask every few seconds, so only their failures are logged.
PROBES = ("/health", "/ping")
LOGGED_CHARACTERS = 200

_log = logging.getLogger("stencil.access")
_log.addHandler(logging.StreamHandler())
_log.setLevel(logging.INFO)
_log.propagate = False


class Access:
    """ASGI middleware. Handlers find the `Exchange` in `request.state.exchange`."""

    def __init__(self, app: ASGIApp, logs: bool) -> None:
        self._app = app
        self._logs = logs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        exchange = scope.setdefault("state", {})["exchange"] = Exchange.of(Headers(scope=scope))
        status, first_byte_ms, is_whole = STATUSES["CANCELLED"], None, False

        async def send_with_id(message: Message) -> None:
            nonlocal status, first_byte_ms, is_whole
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[ID_HEADER] = exchange.id
                status, first_byte_ms = message["status"], _milliseconds(exchange)
            await send(message)
            is_whole = message["type"] == "http.response.body" and not message.get("more_body")

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            if not is_whole:
                exchange.error = exchange.error or "CANCELLED"
            if self._logs and not (scope["path"] in PROBES and exchange.error is None):
                _log.info(_line(scope, exchange, status, first_byte_ms))


def _milliseconds(exchange: Exchange) -> float:
    return round(1000 * (time.monotonic() - exchange.began_at), 1)


def _line(scope: Scope, exchange: Exchange, status: int, first_byte_ms: float | None) -> str:
    """No query, body or error message: any of them may hold a prompt or a key."""
    client = scope.get("client")
    entry = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "id": exchange.id,
        "client": client and client[0],
        "method": scope["method"],
        "path": scope["path"][:LOGGED_CHARACTERS],
        "model": exchange.model and exchange.model[:LOGGED_CHARACTERS],
        "status": status,
        "error": exchange.error,
        "first_byte_ms": first_byte_ms,
        "ms": _milliseconds(exchange),
        **(asdict(exchange.usage) if exchange.usage.input_tokens else {}),
    }
    return json.dumps({key: value for key, value in entry.items() if value is not None})

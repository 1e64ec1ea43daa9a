"""The gateway's routes, and what guards them."""

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from triton_stencil.errors import StencilError
from triton_stencil.gateway.access import PROBES, Access
from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.body import Body, Events
from triton_stencil.gateway.chat import ChatBody
from triton_stencil.gateway.completions import CompletionBody
from triton_stencil.gateway.delivery import Delivery
from triton_stencil.gateway.embeddings import EmbeddingBody, TextEmbeddingBody
from triton_stencil.gateway.errors import ApiError
from triton_stencil.gateway.exchange import ID_HEADER, Exchange
from triton_stencil.gateway.responses import ResponsesBody
from triton_stencil.gateway.tokens import DetokenizeBody, TokenizeBody
from triton_stencil.request.fields import load_json
from triton_stencil.request.identity import printable_id
from triton_stencil.request.size import run_by_size

MAX_BODY_BYTES = 16_000_000

Handler = Callable[[Request], Awaitable[Response]]


def create_app(
    triton_address: str, api_key: str | None, allow_token_ids: bool = False, access_log: bool = True
) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Backend]]:
        backend = Backend(triton_address)
        yield {"backend": backend}
        await backend.close()

    def guarded(path: str, handler: Handler, *methods: str) -> Route:
        async def handle(request: Request) -> Response:
            scheme, _, key = request.headers.get("authorization", "").partition(" ")
            offered = key.encode("latin-1") if scheme.lower() == "bearer" else b""
            if api_key and not hmac.compare_digest(offered, api_key.encode()):
                raise ApiError("UNAUTHENTICATED", "send the API key as 'Authorization: Bearer KEY'")
            return await handler(request)

        return Route(path, handle, methods=list(methods))

    routes = [
        *(Route(path, _health, methods=["GET", "POST"]) for path in PROBES),
        guarded("/v1/models", _models, "GET"),
        guarded("/v1/models/{name:path}", _model, "GET"),
        guarded("/v1/completions", _serving(CompletionBody), "POST"),
        guarded("/v1/chat/completions", _serving(ChatBody), "POST"),
        guarded(
            "/v1/embeddings",
            _serving(EmbeddingBody if allow_token_ids else TextEmbeddingBody),
            "POST",
        ),
        guarded("/tokenize", _serving(TokenizeBody), "POST"),
        guarded("/detokenize", _serving(DetokenizeBody), "POST"),
        guarded("/v1/responses", _serving(ResponsesBody), "POST"),
        guarded("/v1/responses/{stored:path}", _stored, "GET", "POST", "DELETE"),
    ]
    failures = (ApiError, StencilError, HTTPException, ClientDisconnect, Exception)
    app = Starlette(
        routes=routes, lifespan=lifespan, exception_handlers=dict.fromkeys(failures, _as_error)
    )
    return Access(app, access_log)  # Around Starlette's own, which answers for a fault of ours.


def _serving(kind: type[Body]) -> Handler:
    async def handle(request: Request) -> Response:
        backend: Backend = request.state.backend
        exchange: Exchange = request.state.exchange
        data = await _read_body(request)
        body = await run_by_size(data, lambda: kind.read(_as_json(data)))
        if body.request_id and not request.headers.get(ID_HEADER):
            exchange.id = printable_id(body.request_id)
        if not body.model:
            body = body.model_copy(update={"model": await backend.catalog.only_model()})
        exchange.model = body.model
        events = await run_by_size(data, lambda: body.events(backend, exchange))
        return Delivery(_in_own_words(events, body), body.streams, exchange)

    return handle


async def _in_own_words(events: Events, body: Body) -> Events:
    """The backend's errors name its own fields, which the client may never have seen."""
    try:
        async with aclosing(events):
            async for event in events:
                yield event
    except ApiError as error:
        raise error.renamed(body.own_place) from None


async def _read_body(request: Request) -> bytearray:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise ApiError("TOO_LARGE", f"body: is over the limit of {MAX_BODY_BYTES:,} bytes")
    return data


def _as_json(data: bytearray) -> object:
    try:
        return load_json(data.decode())
    except ValueError as error:
        raise ApiError("INVALID_ARG", f"body: {error}") from None


async def _health(request: Request) -> Response:
    await request.state.backend.check_health()
    return JSONResponse({"status": "ready"})


async def _models(request: Request) -> Response:
    return JSONResponse({"object": "list", "data": await request.state.backend.catalog.cards()})


async def _model(request: Request) -> Response:
    for model in await request.state.backend.catalog.cards():
        if model["id"] == request.path_params["name"]:
            return JSONResponse(model)
    raise ApiError("NOT_FOUND", "there is no such model; /v1/models lists them")


async def _stored(request: Request) -> Response:
    raise ApiError("INVALID_ARG", "stored responses are not supported; send the whole conversation")


async def _as_error(request: Request, error: Exception) -> Response:
    if isinstance(error, StencilError):
        error = ApiError.of(error)
    elif isinstance(error, HTTPException):
        code = "NOT_FOUND" if error.status_code == 404 else "METHOD_NOT_ALLOWED"
        error = ApiError(code, f"{request.method} {request.url.path} is not supported")
    elif isinstance(error, ClientDisconnect):
        error = ApiError("CANCELLED", "the client hung up")
    elif not isinstance(error, ApiError):
        error = ApiError("INTERNAL", "the gateway could not finish the request; its log says why")
    request.state.exchange.error = error.code
    return JSONResponse(error.body(), error.status)

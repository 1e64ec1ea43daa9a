"""Triton, as the gateway sees it."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc
import numpy as np
import tritonclient.grpc.aio as triton
from tritonclient.utils import InferenceServerException

from triton_stencil import exact_json
from triton_stencil.gateway.errors import STATUSES, ApiError
from triton_stencil.request.size import run_by_size

CODED = re.compile(rf"({'|'.join(STATUSES)}): (.*)", re.DOTALL)
ALWAYS_WANTED = ("return_finish_reason", "return_num_input_tokens", "return_num_output_tokens")
# A LoRA adapter is the model "NAME:ADAPTER".
ADAPTER_MARK = ":"
HEALTH_SECONDS = 5
UNREACHABLE = "Triton is not reachable or not ready; retry later"
MESSAGE_BYTES = 2**31 - 1
CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    # Find Triton soon after it starts, and never through a proxy named in the environment.
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
]


@dataclass
class Piece:
    """What one of Triton's responses adds to one choice."""

    index: int
    text: str = ""
    reasoning: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    logprobs: list[dict[str, Any]] = field(default_factory=list)
    finish_reason: str | None = None


@dataclass
class Usage:
    """The token counts of a request, added up as responses arrive."""

    input_tokens: int = 0
    output_tokens: int = 0


class Backend:
    """A gRPC client of Triton. Its methods raise `ApiError`."""

    def __init__(self, address: str) -> None:
        self._client = triton.InferenceServerClient(address, channel_args=CHANNEL_OPTIONS)
        self._started = int(time.time())

    async def close(self) -> None:
        await self._client.close()

    async def models(self) -> list[dict[str, Any]]:
        names = []
        for model in await self._our_models():
            names.append(model)
            with suppress(ApiError):  # While its engine is down a model cannot tell.
                names += [f"{model}{ADAPTER_MARK}{name}" for name in await self._check_model(model)]
        entry = {"object": "model", "created": self._started, "owned_by": "stencil"}
        return [{"id": name, **entry} for name in names]

    async def check_health(self) -> None:
        """Triton 2.51 reports ready even while an engine is down, so ask each model."""
        if not (models := await self._our_models()):
            raise ApiError("UNAVAILABLE", "Triton has no model of this backend loaded")
        for model in models:
            await self._check_model(model)

    async def _our_models(self) -> list[str]:
        try:
            index = await self._client.get_model_repository_index(client_timeout=HEALTH_SECONDS)
            ready = dict.fromkeys(model.name for model in index.models if model.state == "READY")
            described = [await self._client.get_model_metadata(name) for name in ready]
        except InferenceServerException as error:
            raise _api_error(error) from None
        return [m.name for m in described if any(i.name == "health_check" for i in m.inputs)]

    async def _check_model(self, model: str) -> list[str]:
        """Return the model's adapters. Raises `ApiError` unless its engine is up."""
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                (outputs,) = [o async for o in self.infer(model, {"health_check": True})]
        except (TimeoutError, ApiError) as error:
            reason = str(error).partition(": ")[2] or "it does not answer"
            raise ApiError("UNAVAILABLE", f"{model}: {reason}") from None
        return list(json.loads(outputs["text_output"][0])["adapters"])

    async def generate(
        self, model: str, inputs: dict[str, Any], usage: Usage
    ) -> AsyncGenerator[Piece, None]:
        """Closing the iterator cancels the generation."""
        finished: set[int] = set()
        counted = 0
        responses = self.infer(model, inputs | dict.fromkeys(ALWAYS_WANTED, True))
        try:
            async for outputs in responses:
                usage.input_tokens += outputs["num_input_tokens"][0] - counted
                counted = outputs["num_input_tokens"][0]
                usage.output_tokens += sum(outputs["num_output_tokens"])
                for index in range(len(outputs["text_output"])):
                    piece = _piece(outputs, index)
                    if index not in finished and piece != Piece(index):
                        yield piece
                    if piece.finish_reason:
                        finished.add(index)
        finally:
            await responses.aclose()

    async def infer(
        self, model: str, inputs: dict[str, Any]
    ) -> AsyncGenerator[dict[str, list[Any]], None]:
        model, _, adapter = model.partition(ADAPTER_MARK)
        if adapter:
            parameters = {"lora_name": adapter, **inputs.get("sampling_parameters", {})}
            if parameters["lora_name"] != adapter:
                raise ApiError("INVALID_ARG", "lora_name: model names another adapter; keep one")
            inputs = inputs | {"sampling_parameters": parameters}
        given = [(name, value) for name, value in inputs.items() if value is not None]
        tensors = await run_by_size(given, lambda: [_tensor(*named) for named in given])

        async def requests() -> AsyncIterator[dict[str, Any]]:
            yield {"model_name": model, "inputs": tensors, "enable_empty_final_response": True}

        responses = self._client.stream_infer(requests())
        failure: ApiError | None = ApiError("UNAVAILABLE", "Triton ended the answer early")
        try:
            # Read to the stream's end. Triton 2.51 leaks a request that is cancelled just as it
            # ends, and then cannot unload its model.
            async for result, error in responses:
                if error:
                    failure = _api_error(error)
                    continue
                response = result.get_response()
                if response.outputs:
                    yield {o.name: result.as_numpy(o.name).tolist() for o in response.outputs}
                if response.parameters["triton_final_response"].bool_param:
                    failure = None
        except InferenceServerException as error:
            raise _api_error(error) from None
        except grpc.RpcError:  # tritonclient leaves a stream's own failures as they are.
            raise ApiError("UNAVAILABLE", UNREACHABLE) from None
        finally:
            responses.cancel()
        if failure:
            raise failure


def _tensor(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return triton.InferInput(name, [1], "BOOL").set_data_from_numpy(np.array([value]))
    text = value if isinstance(value, str) else exact_json.dumps(value)
    data = np.array([text.encode()], object)
    return triton.InferInput(name, [1], "BYTES").set_data_from_numpy(data)


def _piece(outputs: dict[str, list[Any]], index: int) -> Piece:
    def text(name: str) -> str:
        return outputs[name][index].decode() if name in outputs else ""

    reason = text("finish_reason")
    return Piece(
        index,
        text("text_output"),
        text("reasoning"),
        json.loads(text("tool_calls") or "[]"),
        json.loads(text("logprobs") or "[]") or [],
        None if reason == "None" else reason,
    )


def _api_error(error: InferenceServerException) -> ApiError:
    message = error.message() or ""
    if coded := CODED.match(message):
        return ApiError(coded[1], coded[2])
    if "unknown model" in message:
        return ApiError("NOT_FOUND", "model: there is no such model; /v1/models lists them")
    if error.status() or "not ready" in message or "exiting" in message:
        return ApiError("UNAVAILABLE", UNREACHABLE)
    return ApiError("INTERNAL", message)

"""A gRPC client of Triton, in plain values."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import grpc
import numpy as np
import tritonclient.grpc.aio as triton
from tritonclient.utils import InferenceServerException

from triton_stencil import exact_json
from triton_stencil.gateway.errors import STATUSES, ApiError
from triton_stencil.request.size import run_by_size

Outputs = dict[str, list[Any]]

CODED = re.compile(rf"({'|'.join(STATUSES)}): (.*)", re.DOTALL)
NO_SUCH_MODEL = "model: there is no such model; /v1/models lists them"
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


class Client:
    """Its methods take Triton's names for models, and raise `ApiError`."""

    def __init__(self, address: str) -> None:
        self._client = triton.InferenceServerClient(address, channel_args=CHANNEL_OPTIONS)

    async def close(self) -> None:
        await self._client.close()

    async def our_models(self) -> list[str]:
        try:
            index = await self._client.get_model_repository_index(client_timeout=HEALTH_SECONDS)
            ready = dict.fromkeys(model.name for model in index.models if model.state == "READY")
            described = [await self._client.get_model_metadata(name) for name in ready]
        except InferenceServerException as error:
            raise _api_error(error) from None
        return [m.name for m in described if any(i.name == "health_check" for i in m.inputs)]

    async def describe(self, model: str) -> dict[str, Any]:
        """Return the model's names, context and adapters. Raises unless its engine is up."""
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                (outputs,) = [o async for o in self.infer(model, {"health_check": True})]
        except (TimeoutError, ApiError) as error:
            reason = str(error).partition(": ")[2] or "it does not answer"
            raise ApiError("UNAVAILABLE", f"{model}: {reason}") from None
        return dict(json.loads(outputs["text_output"][0]))

    async def infer(
        self, model: str, inputs: dict[str, Any], request_id: str = ""
    ) -> AsyncGenerator[Outputs, None]:
        """Closing the iterator cancels the request."""
        given = [(name, value) for name, value in inputs.items() if value is not None]
        tensors = await run_by_size(given, lambda: [_tensor(*named) for named in given])

        async def requests() -> AsyncIterator[dict[str, Any]]:
            yield {
                "model_name": model,
                "inputs": tensors,
                "request_id": request_id,
                "enable_empty_final_response": True,
            }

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
        kind, data = "BOOL", np.array([value])
    elif isinstance(value, list):
        kind, data = "INT32", np.array(value, np.int32)
    else:
        text = value if isinstance(value, str) else exact_json.dumps(value)
        kind, data = "BYTES", np.array([text.encode()], object)
    return triton.InferInput(name, [len(data)], kind).set_data_from_numpy(data)


def _api_error(error: InferenceServerException) -> ApiError:
    message = error.message() or ""
    if coded := CODED.match(message):
        return ApiError(coded[1], coded[2])
    if "unknown model" in message:
        return ApiError("NOT_FOUND", NO_SUCH_MODEL)
    if error.status() or "not ready" in message or "exiting" in message:
        return ApiError("UNAVAILABLE", UNREACHABLE)
    return ApiError("INTERNAL", message)

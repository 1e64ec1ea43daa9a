"""One request through each interface that is timed."""

import json
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
import grpc
import numpy as np
import tritonclient.grpc.aio as triton_grpc
from tritonclient.utils import InferenceServerException

from triton_stencil import exact_json
from triton_stencil.bench.answers import Answer
from triton_stencil.bench.workloads import Body
from triton_stencil.launch.triton import MODEL_NAME

# Sends a body that has `messages` or `prompt`. Yields each time that it has added to the answer.
Client = Callable[[Body, Answer], AsyncIterator[None]]
TRITON_FLAGS = (
    "exclude_input_in_output",
    "return_finish_reason",
    "return_num_input_tokens",
    "return_num_output_tokens",
)
JSON_HEADERS = {"content-type": "application/json"}


class RequestFailed(Exception):
    """The server answered with an error."""


FAILURES = (RequestFailed, aiohttp.ClientError, InferenceServerException, grpc.RpcError)


async def timed(client: Client, body: Body) -> Answer:
    """A failure is recorded in the answer, not raised."""
    answer, started = Answer(), time.perf_counter()
    try:
        async for _ in client(body, answer):
            if not answer.first_token and (answer.text or answer.calls):
                answer.first_token = time.perf_counter() - started
    except FAILURES as error:
        answer.error = str(error)[:300] or type(error).__name__
    answer.latency = time.perf_counter() - started
    answer.first_token = answer.first_token or answer.latency
    return answer


def grpc_stream(triton: Any) -> Client:
    async def ask(body: Body, answer: Answer) -> AsyncIterator[None]:
        inputs = []
        for name, value in triton_inputs(body, stream=True).items():
            is_flag = isinstance(value, bool)
            tensor = triton_grpc.InferInput(name, [1], "BOOL" if is_flag else "BYTES")
            inputs.append(
                tensor.set_data_from_numpy(np.array([value], bool if is_flag else object))
            )

        async def requests() -> AsyncIterator[dict[str, Any]]:
            yield {"model_name": MODEL_NAME, "inputs": inputs}

        async for result, error in triton.stream_infer(requests()):
            if error:
                raise RequestFailed(error)
            values = {o.name: result.as_numpy(o.name).item() for o in result.get_response().outputs}
            texts = {name: v.decode() for name, v in values.items() if isinstance(v, bytes)}
            _add_outputs(answer, values | texts)
            yield

    return ask


def generate(session: aiohttp.ClientSession, url: str, stream: bool) -> Client:
    endpoint = f"{url}/v2/models/{MODEL_NAME}/{'generate_stream' if stream else 'generate'}"

    async def ask(body: Body, answer: Answer) -> AsyncIterator[None]:
        async for event in _events(session, endpoint, triton_inputs(body, stream)):
            _add_outputs(answer, event)
            yield

    return ask


def openai(session: aiohttp.ClientSession, url: str, stream: bool) -> Client:
    options: Body = {"model": MODEL_NAME, "stream": stream}
    if stream:
        options["stream_options"] = {"include_usage": True}

    async def ask(body: Body, answer: Answer) -> AsyncIterator[None]:
        endpoint = f"{url}/v1/{'chat/' if 'messages' in body else ''}completions"
        async for event in _events(session, endpoint, body | options):
            for choice in event["choices"]:
                message = choice.get("delta") or choice.get("message") or {}
                text = choice.get("text") or message.get("content")
                answer.add(text, message.get("tool_calls"), choice.get("finish_reason"))
            if usage := event.get("usage"):
                answer.tokens = usage["completion_tokens"]
                answer.prompt_tokens = usage["prompt_tokens"]
            yield

    return ask


def triton_inputs(body: Body, stream: bool) -> dict[str, Any]:
    parameters = {key: value for key, value in body.items() if key != "prompt"}
    inputs = {"sampling_parameters": exact_json.dumps(parameters), "stream": stream}
    if "prompt" in body:
        inputs["text_input"] = body["prompt"]
    return inputs | dict.fromkeys(TRITON_FLAGS, True)


def _add_outputs(answer: Answer, outputs: dict[str, Any]) -> None:
    calls = json.loads(outputs.get("tool_calls") or "[]")
    answer.add(outputs["text_output"], calls, outputs["finish_reason"])
    answer.tokens += outputs["num_output_tokens"]
    answer.prompt_tokens = max(answer.prompt_tokens, outputs["num_input_tokens"])


async def _events(session: aiohttp.ClientSession, url: str, body: Any) -> AsyncIterator[Any]:
    """The one JSON body of a reply, or each of its server-sent events."""
    async with session.post(url, data=exact_json.dumps(body), headers=JSON_HEADERS) as response:
        async for line in response.content:
            payload = line.removeprefix(b"data:").strip()
            if not response.ok or payload.startswith(b'{"error"'):
                raise RequestFailed(payload.decode(errors="replace"))
            if payload and payload != b"[DONE]":
                yield json.loads(payload)

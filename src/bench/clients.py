"""One request through each interface that is timed. Each yields text and its token count."""

import json
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
import numpy as np
import tritonclient.grpc.aio as triton_grpc

from triton_stencil.errors import SetupError
from triton_stencil.launch.triton import MODEL_NAME

Pieces = AsyncIterator[tuple[str, int]]
Client = Callable[[str, dict[str, Any]], Pieces]
TRITON_FLAGS = ("exclude_input_in_output", "return_finish_reason", "return_num_output_tokens")


def grpc_stream(triton: Any) -> Client:
    async def ask(prompt: str, parameters: dict[str, Any]) -> Pieces:
        inputs = []
        for name, value in _triton_inputs(prompt, parameters, stream=True).items():
            is_flag = isinstance(value, bool)
            tensor = triton_grpc.InferInput(name, [1], "BOOL" if is_flag else "BYTES")
            inputs.append(
                tensor.set_data_from_numpy(np.array([value], bool if is_flag else object))
            )

        async def requests() -> AsyncIterator[dict[str, Any]]:
            yield {"model_name": MODEL_NAME, "inputs": inputs}

        async for result, error in triton.stream_infer(requests()):
            if error:
                raise SetupError(f"a request failed: {error}")
            count = int(result.as_numpy("num_output_tokens")[0])
            yield result.as_numpy("text_output")[0].decode(), count

    return ask


def generate(session: aiohttp.ClientSession, url: str, stream: bool) -> Client:
    endpoint = f"{url}/v2/models/{MODEL_NAME}/{'generate_stream' if stream else 'generate'}"

    async def ask(prompt: str, parameters: dict[str, Any]) -> Pieces:
        async for event in _events(session, endpoint, _triton_inputs(prompt, parameters, stream)):
            yield event["text_output"], event["num_output_tokens"]

    return ask


def openai(session: aiohttp.ClientSession, url: str, stream: bool, chat: bool = False) -> Client:
    endpoint = f"{url}/v1/{'chat/' if chat else ''}completions"

    async def ask(prompt: str, parameters: dict[str, Any]) -> Pieces:
        body = {"model": MODEL_NAME, "stream": stream, **parameters}
        body |= {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
        if stream:
            body["stream_options"] = {"include_usage": True}
        async for event in _events(session, endpoint, body):
            texts = (c["delta"].get("content") if chat else c["text"] for c in event["choices"])
            text = "".join(filter(None, texts))
            yield text, (event.get("usage") or {}).get("completion_tokens", 0)

    return ask


def _triton_inputs(prompt: str, parameters: dict[str, Any], stream: bool) -> dict[str, Any]:
    inputs = {"text_input": prompt, "sampling_parameters": json.dumps(parameters), "stream": stream}
    return inputs | dict.fromkeys(TRITON_FLAGS, True)


async def _events(session: aiohttp.ClientSession, url: str, body: Any) -> AsyncIterator[Any]:
    """The one JSON body of a reply, or each of its server-sent events."""
    async with session.post(url, json=body) as response:
        async for line in response.content:
            payload = line.removeprefix(b"data:").strip()
            if not response.ok or payload.startswith(b'{"error"'):
                raise SetupError(f"a request failed: {payload.decode()}")
            if payload and payload != b"[DONE]":
                yield json.loads(payload)

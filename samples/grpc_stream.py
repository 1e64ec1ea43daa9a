"""Streams a schema-valid answer over gRPC. Usage: python grpc_stream.py [HOST:PORT]"""

import asyncio
import json
import sys

import numpy as np
import tritonclient.grpc.aio as triton

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "age"],
}


def tensor(name: str, value: str | bool) -> triton.InferInput:
    datatype, dtype = ("BOOL", bool) if isinstance(value, bool) else ("BYTES", object)
    return triton.InferInput(name, [1], datatype).set_data_from_numpy(np.array([value], dtype))


async def requests():
    parameters = {"temperature": 0, "structured_outputs": {"json": SCHEMA}}
    inputs = [
        tensor("text_input", "Ada Lovelace is 36 years old. As JSON:"),
        tensor("sampling_parameters", json.dumps(parameters)),
        tensor("stream", True),
    ]
    yield {"model_name": "vllm_model", "inputs": inputs}


async def main(address: str) -> None:
    async with triton.InferenceServerClient(address) as client:
        async for result, error in client.stream_infer(requests()):
            if error:
                raise SystemExit(error)
            print(result.as_numpy("text_output")[0].decode(), end="", flush=True)
    print()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8001"))

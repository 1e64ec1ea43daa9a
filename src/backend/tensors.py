"""The model's tensors: their declaration, and their conversion to and from plain values."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from triton_stencil.engine.delta import Delta
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.generation import OPTIONAL_OUTPUTS, GenerationRequest

INPUTS = {
    "text_input": "TYPE_STRING",
    "stream": "TYPE_BOOL",
    "sampling_parameters": "TYPE_STRING",
    "exclude_input_in_output": "TYPE_BOOL",
    **{f"return_{name}": "TYPE_BOOL" for name in OPTIONAL_OUTPUTS},
}
OUTPUTS = {
    "text_output": ("TYPE_STRING", -1),
    "finish_reason": ("TYPE_STRING", -1),
    "cumulative_logprob": ("TYPE_FP32", -1),
    "logprobs": ("TYPE_STRING", -1),
    "num_input_tokens": ("TYPE_UINT32", 1),
    "num_output_tokens": ("TYPE_UINT32", -1),
}
# JSON has no infinity. vLLM's own server uses the same floor.
LOWEST_LOGPROB = -9999.0


def complete_config(config: Any) -> None:
    """Declare the tensors that the model's `config.pbtxt` leaves out."""
    given = config.as_dict()
    declared = {tensor["name"] for tensor in given["input"] + given["output"]}
    for name, data_type in INPUTS.items():
        if name not in declared:
            optional = name != "text_input"
            config.add_input(
                {"name": name, "data_type": data_type, "dims": [1], "optional": optional}
            )
    for name, (data_type, size) in OUTPUTS.items():
        if name not in declared:
            config.add_output({"name": name, "data_type": data_type, "dims": [size]})
    config.set_max_batch_size(0)  # vLLM does the batching.
    config.set_model_transaction_policy({"decoupled": True})


def read_inputs(request: Any) -> dict[str, Any]:
    inputs = {}
    for tensor in request.inputs():
        name, values = tensor.name(), tensor.as_numpy()
        if name not in INPUTS:
            raise InvalidRequest(f"{name}: this backend has no such input; leave it out")
        if values.size != 1:
            raise InvalidRequest(f"{name}: holds {values.size} elements; send exactly one")
        value = values.item()
        try:
            inputs[name] = value.decode() if isinstance(value, bytes) else value
        except UnicodeDecodeError as error:
            raise InvalidRequest(f"{name}: byte {error.start} is not UTF-8; re-encode it") from None
    return inputs


def build_outputs(request: GenerationRequest, choices: Sequence[Delta]) -> list[Any]:
    echo = request.prompt if request.echo else ""
    columns = {"text_output": [(echo + choice.text).encode() for choice in choices]}
    columns |= {name: _column(name, request, choices) for name in request.outputs}
    return [
        pb_utils.Tensor(name, np.array(values, pb_utils.triton_string_to_numpy(OUTPUTS[name][0])))
        for name, values in columns.items()
    ]


def _column(name: str, request: GenerationRequest, choices: Sequence[Delta]) -> list[Any]:
    match name:
        case "finish_reason":  # "None" until the choice ends, as NVIDIA's backend has it.
            return [str(choice.finish_reason).encode() for choice in choices]
        case "cumulative_logprob":
            return [max(LOWEST_LOGPROB, choice.cumulative_logprob) for choice in choices]
        case "logprobs" if request.sampling.logprobs is None:
            return [b"null"] * len(choices)
        case "logprobs":
            return [json.dumps([_ranked(p) for p in c.logprobs]).encode() for c in choices]
        case "num_input_tokens":
            return [max(choice.num_input_tokens for choice in choices)]
        case _:
            return [choice.num_tokens for choice in choices]


def _ranked(position: dict[int, Any]) -> dict[int, dict[str, Any]]:
    return {
        token: {
            "logprob": max(LOWEST_LOGPROB, entry.logprob),
            "rank": entry.rank,
            "decoded_token": entry.decoded_token,
        }
        for token, entry in position.items()
    }

"""The model's tensors: their declaration, and their conversion to and from plain values."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from triton_stencil.engine.delta import Delta, Logprob
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.generation import OPTIONAL_OUTPUTS, GenerationRequest

INPUTS = {
    "text_input": "TYPE_STRING",
    "image": "TYPE_STRING",
    "embedding_request": "TYPE_STRING",
    "messages": "TYPE_STRING",
    "chat_template_kwargs": "TYPE_STRING",
    "tools": "TYPE_STRING",
    "tool_choice": "TYPE_STRING",
    "parallel_tool_calls": "TYPE_BOOL",
    "health_check": "TYPE_BOOL",
    "stream": "TYPE_BOOL",
    "sampling_parameters": "TYPE_STRING",
    "use_generation_config": "TYPE_BOOL",
    "exclude_input_in_output": "TYPE_BOOL",
    **{f"return_{name}": "TYPE_BOOL" for name in OPTIONAL_OUTPUTS},
}
OUTPUTS = {
    "text_output": ("TYPE_STRING", -1),
    "reasoning": ("TYPE_STRING", -1),
    "tool_calls": ("TYPE_STRING", -1),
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
            dims = [-1 if name == "image" else 1]
            config.add_input({"name": name, "data_type": data_type, "dims": dims, "optional": True})
    for name, (data_type, size) in OUTPUTS.items():
        if name not in declared:
            config.add_output({"name": name, "data_type": data_type, "dims": [size]})
    config.set_max_batch_size(0)  # vLLM does the batching.
    if "model_transaction_policy" not in given:
        config.set_model_transaction_policy({"decoupled": True})


def read_inputs(request: Any) -> dict[str, Any]:
    inputs = {}
    for tensor in request.inputs():
        name = tensor.name()
        if name not in INPUTS:
            raise InvalidRequest(f"{name}: this backend has no such input; leave it out")
        try:
            values = [
                v.decode() if isinstance(v, bytes) else v
                for v in tensor.as_numpy().ravel().tolist()
            ]
        except UnicodeDecodeError as error:
            raise InvalidRequest(f"{name}: byte {error.start} is not UTF-8; re-encode it") from None
        if len(values) != 1 and name != "image":
            raise InvalidRequest(f"{name}: holds {len(values)} elements; send exactly one")
        inputs[name] = values if name == "image" else values[0]
    return inputs


def build_outputs(request: GenerationRequest, choices: Sequence[Delta]) -> list[Any]:
    columns = {"text_output": [choice.text.encode() for choice in choices]}
    columns |= {name: _column(name, request, choices) for name in request.outputs}
    if request.sampling.tools:
        columns["tool_calls"] = [json.dumps(choice.tool_calls).encode() for choice in choices]
    if request.sampling.messages or any(choice.reasoning for choice in choices):
        columns["reasoning"] = [choice.reasoning.encode() for choice in choices]
    return [as_tensor(name, values) for name, values in columns.items()]


def as_tensor(name: str, values: list[Any]) -> Any:
    return pb_utils.Tensor(
        name, np.array(values, pb_utils.triton_string_to_numpy(OUTPUTS[name][0]))
    )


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


def _ranked(position: dict[int, Logprob]) -> dict[int, dict[str, Any]]:
    return {
        token: {
            "logprob": max(LOWEST_LOGPROB, entry.logprob),
            "rank": entry.rank,
            "decoded_token": entry.decoded_token,
            "bytes": None if entry.token_bytes is None else list(entry.token_bytes),
        }
        for token, entry in position.items()
    }

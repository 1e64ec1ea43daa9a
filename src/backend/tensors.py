"""The model's tensors: their declaration, and their conversion to and from plain values."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from triton_stencil.engine.delta import Delta
from triton_stencil.engine.logprobs import LOWEST_LOGPROB, as_json
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.generation import OPTIONAL_OUTPUTS, PROMPT_OUTPUTS, GenerationRequest

INPUTS = {
    "text_input": "TYPE_STRING",
    "input_ids": "TYPE_INT32",
    "image": "TYPE_STRING",
    "embedding_request": "TYPE_STRING",
    "messages": "TYPE_STRING",
    "chat_template_kwargs": "TYPE_STRING",
    "tools": "TYPE_STRING",
    "tool_choice": "TYPE_STRING",
    "parallel_tool_calls": "TYPE_BOOL",
    "add_generation_prompt": "TYPE_BOOL",
    "continue_final_message": "TYPE_BOOL",
    "task": "TYPE_STRING",
    "served_model_name": "TYPE_STRING",
    "health_check": "TYPE_BOOL",
    "stream": "TYPE_BOOL",
    "sampling_parameters": "TYPE_STRING",
    "use_generation_config": "TYPE_BOOL",
    "exclude_input_in_output": "TYPE_BOOL",
    **{
        f"return_{name}": "TYPE_BOOL" for name in (*OPTIONAL_OUTPUTS, *PROMPT_OUTPUTS, "token_strs")
    },
}
# The inputs that hold any number of elements.
LISTS = ("input_ids", "image")
OUTPUTS = {
    "text_output": ("TYPE_STRING", -1),
    "reasoning": ("TYPE_STRING", -1),
    "tool_calls": ("TYPE_STRING", -1),
    "finish_reason": ("TYPE_STRING", -1),
    "cumulative_logprob": ("TYPE_FP32", -1),
    "logprobs": ("TYPE_STRING", -1),
    "num_input_tokens": ("TYPE_UINT32", 1),
    "num_output_tokens": ("TYPE_UINT32", -1),
    "num_cached_tokens": ("TYPE_UINT32", 1),
    "num_reasoning_tokens": ("TYPE_UINT32", -1),
    "stop_reason": ("TYPE_STRING", -1),
    "token_ids": ("TYPE_STRING", -1),
    "confidence": ("TYPE_STRING", -1),
    "closed": ("TYPE_STRING", -1),
    **dict.fromkeys((*PROMPT_OUTPUTS, "prompt_logprobs"), ("TYPE_STRING", 1)),
}
# Decoding this many holds the interpreter lock for a third of a second.
MAX_INPUT_IDS = 2**20


def complete_config(config: Any) -> None:
    """Declare the tensors that the model's `config.pbtxt` leaves out."""
    given = config.as_dict()
    declared = {tensor["name"] for tensor in given["input"] + given["output"]}
    for name, data_type in INPUTS.items():
        if name not in declared:
            dims = [-1 if name in LISTS else 1]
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
        elements = tensor.as_numpy().ravel()
        if name == "input_ids":
            if len(elements) > MAX_INPUT_IDS:
                raise InvalidRequest(f"{name}: has over {MAX_INPUT_IDS:,} tokens; send fewer")
            inputs[name] = elements.tolist()
            continue
        try:
            values = [v.decode() if isinstance(v, bytes) else v for v in elements.tolist()]
        except UnicodeDecodeError as error:
            raise InvalidRequest(f"{name}: byte {error.start} is not UTF-8; re-encode it") from None
        if len(values) != 1 and name not in LISTS:
            raise InvalidRequest(f"{name}: holds {len(values)} elements; send exactly one")
        inputs[name] = values if name in LISTS else values[0]
    return inputs


def read_text(getter: Callable[[], str]) -> str:
    """A request's id or parameters, in which Triton turns a lone surrogate into bad UTF-8."""
    try:
        return getter()
    except UnicodeDecodeError as error:
        return error.object.decode(errors="surrogateescape")


def build_outputs(request: GenerationRequest, choices: Sequence[Delta]) -> list[Any]:
    columns = {"text_output": [choice.text.encode() for choice in choices]}
    for name in request.outputs.difference(PROMPT_OUTPUTS):
        columns[name] = _column(name, request, choices)
    for choice in choices:
        columns |= {name: [text.encode()] for name, text in choice.of_prompt.items()}
    if any(choice.closed for choice in choices):
        columns["closed"] = _column("closed", request, choices)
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
            return [json.dumps([as_json(p) for p in c.logprobs]).encode() for c in choices]
        case "num_input_tokens":
            return [max(choice.num_input_tokens for choice in choices)]
        case "num_cached_tokens":
            return [max(choice.num_cached_tokens for choice in choices)]
        case "num_reasoning_tokens":
            return [choice.num_reasoning_tokens for choice in choices]
        case "stop_reason" | "token_ids":
            return [json.dumps(getattr(choice, name)).encode() for choice in choices]
        case "confidence" | "closed":
            return [(getattr(choice, name) or "null").encode() for choice in choices]
        case _:
            return [choice.num_tokens for choice in choices]

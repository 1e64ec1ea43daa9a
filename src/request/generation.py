"""A request's input tensors and parameters, to one typed request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from triton_stencil.constraints.types import JsonStyle
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.fields import load_json
from triton_stencil.request.sampling import SamplingFields
from triton_stencil.request.spellings import MAX_CONSTRAINT_CHARACTERS, Stated

# Room for the largest constraint and its escapes.
MAX_PARAMETER_CHARACTERS = MAX_CONSTRAINT_CHARACTERS * 3 // 2
OPTIONAL_OUTPUTS = (
    "finish_reason",
    "cumulative_logprob",
    "logprobs",
    "num_input_tokens",
    "num_output_tokens",
)


@dataclass(frozen=True)
class GenerationRequest:
    prompt: str
    sampling: SamplingFields
    stated: Stated | None
    stream: bool
    echo: bool
    outputs: frozenset[str]


def parse_request(
    inputs: Mapping[str, Any], parameters: str, style: JsonStyle
) -> GenerationRequest:
    """`parameters` is Triton's JSON text of the request parameters. Raises `InvalidRequest`."""
    sampling = _merge(
        _parse_sampling(inputs.get("sampling_parameters", ""), "sampling_parameters"),
        _parse_sampling(parameters, "parameters"),
    )
    stated = sampling.stated_constraint(style)
    if stated and sampling.ignore_eos:
        raise InvalidRequest(
            f"ignore_eos: nothing may follow a whole value; drop it or {stated.field}"
        )
    stream = inputs.get("stream", False)
    echo = not inputs.get("exclude_input_in_output", stream or stated is not None)
    if stream and echo:
        raise InvalidRequest(
            "exclude_input_in_output: cannot be false when streaming; leave it out"
        )
    outputs = frozenset(name for name in OPTIONAL_OUTPUTS if inputs.get(f"return_{name}"))
    return GenerationRequest(inputs["text_input"], sampling, stated, stream, echo, outputs)


def _parse_sampling(text: str, name: str) -> SamplingFields:
    if len(text) > MAX_PARAMETER_CHARACTERS:
        raise InvalidRequest(
            f"{name}: is over the limit of {MAX_PARAMETER_CHARACTERS:,} characters; "
            "make the constraint smaller"
        )
    try:
        given = load_json(text.strip() or "{}")
    except ValueError as error:
        raise InvalidRequest(f"{name}: {error}") from None
    if isinstance(given, dict):  # Triton reserves this prefix for itself.
        given = {key: value for key, value in given.items() if not key.startswith("triton_")}
    return SamplingFields.parse(given, name)


def _merge(tensor: SamplingFields, parameters: SamplingFields) -> SamplingFields:
    added = {name: getattr(parameters, name) for name in parameters.model_fields_set}
    for name in tensor.model_fields_set & added.keys():
        if getattr(tensor, name) != added[name]:
            raise InvalidRequest(
                f"{name}: has different values in sampling_parameters and in the request's "
                "parameters; give it once"
            )
    return tensor.model_copy(update=added) if added else tensor

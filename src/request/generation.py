"""A request's input tensors and parameters, to one typed request."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.embedding import Embedding
from triton_stencil.request.fields import load_json
from triton_stencil.request.sampling import MAX_ALLOWED_TOKENS, SamplingFields
from triton_stencil.request.spellings import MAX_CONSTRAINT_CHARACTERS, ConstraintSpec

# Room for the largest constraint and its escapes.
MAX_PARAMETER_CHARACTERS = MAX_CONSTRAINT_CHARACTERS * 3 // 2
OPTIONAL_OUTPUTS = (
    "finish_reason",
    "cumulative_logprob",
    "logprobs",
    "num_input_tokens",
    "num_output_tokens",
)
# Inputs that may also come as sampling parameters.
CHAT_INPUTS = ("messages", "chat_template_kwargs", "tools", "tool_choice", "parallel_tool_calls")
FIELD_NAMES = frozenset(
    {"text_input", "image", "embedding_request", "sampling_parameters", "parameters", "stream"}
    | SamplingFields.model_fields.keys()
)


@dataclass(frozen=True)
class GenerationRequest:
    """One request, parsed and validated from its tensors and parameters."""

    # Empty when the request has messages or an embedding instead.
    prompt: str
    images: list[str]
    embedding: Embedding | None
    sampling: SamplingFields
    spec: ConstraintSpec | None
    # For the JSON of tool calls.
    style: JsonStyle
    stream: bool
    echo: bool
    outputs: frozenset[str]
    # Whether the model's generation config fills in what `sampling` leaves out.
    use_generation_config: bool

    @property
    def is_raw_stream(self) -> bool:
        """Whether it streams one text that only the client can make sense of."""
        plain = not (self.spec or self.sampling.messages or self.sampling.tools)
        return self.stream and plain and self.sampling.n == 1

    @property
    def constraint_kind(self) -> str:
        if self.sampling.callable_functions:
            return "tools"
        return self.spec.constraint.kind if self.spec else "none"


def parse_request(
    inputs: Mapping[str, Any], parameters: str, style: JsonStyle, ignored: Collection[str] = ()
) -> GenerationRequest:
    """`parameters` is Triton's JSON text of the request parameters. Raises `InvalidRequest`."""
    sampling = _merge(
        _parse_sampling(inputs.get("sampling_parameters", ""), "sampling_parameters"),
        _parse_sampling(parameters, "parameters", ignored),
    )
    if chat := {name: inputs[name] for name in CHAT_INPUTS if name in inputs}:
        for name, value in chat.items():
            _limit(str(value), name)
        sampling = _merge(sampling, SamplingFields.parse(chat, ""))
    if not (sampling.messages or inputs.keys() & {"text_input", "embedding_request"}):
        raise InvalidRequest("text_input: is missing; send it, or messages")
    spec = sampling.constraint_spec(style)
    constrained = bool(spec or sampling.callable_functions)
    stream, embeds = inputs.get("stream", False), "embedding_request" in inputs
    quiet = stream or constrained or embeds or sampling.messages is not None
    request = GenerationRequest(
        prompt=inputs.get("text_input", ""),
        images=inputs.get("image", []),
        embedding=Embedding.parse(inputs["embedding_request"]) if embeds else None,
        sampling=sampling,
        spec=spec,
        style=spec.constraint.style if spec else style,
        stream=stream,
        echo=not inputs.get("exclude_input_in_output", quiet),
        outputs=frozenset(name for name in OPTIONAL_OUTPUTS if inputs.get(f"return_{name}")),
        use_generation_config=inputs.get("use_generation_config", bool(sampling.messages)),
    )
    if problem := sampling.chat_problem() or _conflict(request, constrained):
        raise InvalidRequest(problem)
    return request


def _conflict(request: GenerationRequest, constrained: bool) -> str | None:
    sampling = request.sampling
    conflicts = {
        "ignore_eos: nothing may follow a whole value; drop it or the constraint": (
            constrained and sampling.ignore_eos
        ),
        "exclude_input_in_output: cannot be false when streaming; leave it out": (
            request.stream and request.echo
        ),
        f"allowed_token_ids: its length times n is over {MAX_ALLOWED_TOKENS:,}; lower either": (
            len(sampling.allowed_token_ids or ()) * sampling.n > MAX_ALLOWED_TOKENS
        ),
        "messages: replaces text_input and image; send one or the other": (
            sampling.messages and (request.prompt or request.images)
        ),
        "embedding_request: takes no image and no parameter but lora_name; leave them out": (
            request.embedding and (request.images or sampling.model_fields_set - {"lora_name"})
        ),
    }
    return next((message for message, applies in conflicts.items() if applies), None)


def _limit(text: str, name: str) -> None:
    if len(text) > MAX_PARAMETER_CHARACTERS:
        raise InvalidRequest(
            f"{name}: is over the limit of {MAX_PARAMETER_CHARACTERS:,} characters; make it smaller"
        )


def _parse_sampling(text: str, name: str, ignored: Collection[str] = ()) -> SamplingFields:
    _limit(text, name)
    try:
        given = load_json(text.strip() or "{}")
    except ValueError as error:
        raise InvalidRequest(f"{name}: {error}") from None
    if isinstance(given, dict):  # Triton reserves this prefix for itself.
        given = {k: v for k, v in given.items() if not (k.startswith("triton_") or k in ignored)}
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

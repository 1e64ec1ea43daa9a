"""A request's input tensors and parameters, to one typed request."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.embedding import Embedding
from triton_stencil.request.fields import load_json, quoted
from triton_stencil.request.sampling import MAX_ALLOWED_TOKENS, PromptFields, SamplingFields
from triton_stencil.request.spellings import MAX_CONSTRAINT_CHARACTERS, ConstraintSpec

# Room for the largest constraint and its escapes.
MAX_PARAMETER_CHARACTERS = MAX_CONSTRAINT_CHARACTERS * 3 // 2
OPTIONAL_OUTPUTS = (
    "finish_reason",
    "cumulative_logprob",
    "logprobs",
    "num_input_tokens",
    "num_output_tokens",
    "num_cached_tokens",
    "num_reasoning_tokens",
    "stop_reason",
    "token_ids",
    "confidence",
)
# These describe the prompt, so only one response has them. "prompt_logprobs" is another.
PROMPT_OUTPUTS = ("prompt_token_ids", "prompt_text")
PROMPT_INPUTS = ("text_input", "input_ids", "embedding_request")
TASKS = ("tokenize", "detokenize")
# Inputs that may also come as sampling parameters.
CHAT_INPUTS = (
    *("messages", "chat_template_kwargs", "add_generation_prompt", "continue_final_message"),
    *("tools", "tool_choice", "parallel_tool_calls"),
)
FIELD_NAMES = frozenset(
    {*PROMPT_INPUTS, "image", "sampling_parameters", "parameters", "stream", "task"}
    | SamplingFields.model_fields.keys()
)


@dataclass(frozen=True)
class GenerationRequest:
    """One request, parsed and validated from its tensors and parameters."""

    # Text or token ids. Empty when the request has messages instead.
    prompt: str | list[int]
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
    # One of `TASKS`, or empty for a request that runs the model.
    task: str = ""
    names_tokens: bool = False
    # The size of all its text, as it was sent.
    characters: int = 0
    id: str = ""

    @property
    def prompt_field(self) -> str:
        if self.embedding:
            return "embedding_request"
        if self.sampling.messages:
            return "messages"
        return "input_ids" if isinstance(self.prompt, list) else "text_input"

    @property
    def shows_tokens(self) -> bool:
        """Whether the client sees the answer's tokens, with which its text then has to line up."""
        return self.sampling.logprobs is not None or "token_ids" in self.outputs

    @property
    def wants_confidence(self) -> bool:
        return "confidence" in self.outputs

    @property
    def needs_every_logprob(self) -> bool:
        return self.sampling.logprobs is not None or "cumulative_logprob" in self.outputs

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
    inputs: Mapping[str, Any],
    parameters: str,
    style: JsonStyle,
    ignored: Collection[str] = (),
    request_id: str = "",
) -> GenerationRequest:
    """`parameters` is Triton's JSON text of the request parameters. Raises `InvalidRequest`."""
    sampling = _merge(
        _parse_sampling(inputs.get("sampling_parameters", ""), "sampling_parameters"),
        # /generate takes "id" as the request's id, and makes a parameter of it too.
        _parse_sampling(parameters, "parameters", (*ignored, "id")),
    )
    if chat := {name: inputs[name] for name in CHAT_INPUTS if name in inputs}:
        for name, value in chat.items():
            _limit(str(value), name)
        sampling = _merge(sampling, SamplingFields.parse(chat, ""))
    if not (sampling.messages or inputs.keys() & PROMPT_INPUTS):
        raise InvalidRequest("text_input: is missing; send it, or messages")
    if "input_ids" in inputs and inputs.get("text_input"):
        raise InvalidRequest("input_ids: replaces text_input; send one or the other")
    spec = sampling.constraint_spec(style)
    constrained = bool(spec or sampling.callable_functions)
    stream, embeds = inputs.get("stream", False), "embedding_request" in inputs
    quiet = stream or constrained or embeds or sampling.messages is not None
    embedding = Embedding.parse(inputs["embedding_request"]) if embeds else None
    wanted = (name for name in OPTIONAL_OUTPUTS + PROMPT_OUTPUTS if inputs.get(f"return_{name}"))
    request = GenerationRequest(
        prompt=embedding.input
        if embedding
        else inputs.get("input_ids", inputs.get("text_input", "")),
        images=inputs.get("image", []),
        embedding=embedding,
        sampling=sampling,
        spec=spec,
        style=spec.constraint.style if spec else style,
        stream=stream,
        echo=not inputs.get("exclude_input_in_output", quiet),
        outputs=frozenset(wanted),
        use_generation_config=inputs.get("use_generation_config", bool(sampling.messages)),
        task=inputs.get("task", ""),
        names_tokens=inputs.get("return_token_strs", False),
        characters=len(parameters) + sum(len(v) for v in inputs.values() if isinstance(v, str)),
        id=request_id,
    )
    if (
        problem := sampling.chat_problem()
        or _conflict(request, constrained)
        or _image_conflict(request)
    ):
        raise InvalidRequest(problem)
    return request


def _conflict(request: GenerationRequest, constrained: bool) -> str | None:
    sampling = request.sampling
    asks_of_prompt = sampling.prompt_logprobs is not None or request.outputs & {*PROMPT_OUTPUTS}
    conflicts = {
        f"task: must be {' or '.join(TASKS)}, not {quoted(request.task)}; or leave it out": (
            request.task and request.task not in TASKS
        ),
        "task: detokenize needs input_ids": (
            request.task == "detokenize" and request.prompt_field != "input_ids"
        ),
        "task: gives one answer; leave out n": request.task and sampling.n > 1,
        "max_tokens: must be at least 1, unless only the prompt's tokens or logprobs are wanted": (
            sampling.max_tokens == 0 and (constrained or not asks_of_prompt)
        ),
        "ignore_eos: nothing may follow a whole value; drop it or the constraint": (
            constrained and sampling.ignore_eos
        ),
        "return_confidence: needs a constraint or tools; for free text, ask for logprobs": (
            request.wants_confidence and not constrained
        ),
        "exclude_input_in_output: cannot be false when streaming; leave it out": (
            request.stream and request.echo
        ),
        f"allowed_token_ids: its length times n is over {MAX_ALLOWED_TOKENS:,}; lower either": (
            len(sampling.allowed_token_ids or ()) * sampling.n > MAX_ALLOWED_TOKENS
        ),
        "messages: replaces text_input, input_ids and image; send one or the other": (
            sampling.messages and (request.prompt or request.images)
        ),
        "embedding_request: takes no image and no sampling parameter; leave them out": (
            request.embedding
            and (request.images or sampling.model_fields_set - PromptFields.model_fields.keys())
        ),
    }
    return next((message for message, applies in conflicts.items() if applies), None)


def _image_conflict(request: GenerationRequest) -> str | None:
    """An image's tokens are placeholders at fixed places, which cannot be moved, cut or scored."""
    sampling = request.sampling
    given = {
        "input_ids": isinstance(request.prompt, list),
        "task": request.task,
        "truncate_prompt_tokens": sampling.truncate_prompt_tokens is not None,
        "prompt_logprobs": sampling.prompt_logprobs is not None,
        "add_special_tokens": sampling.messages and sampling.add_special_tokens,
    }
    name = next((name for name, applies in given.items() if applies), None)
    parts = (part for message in sampling.messages or () for part in message.content or ())
    if name and (request.images or any(part.image_url for part in parts)):
        return f"{name}: does not work with images; leave out one or the other"
    return None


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

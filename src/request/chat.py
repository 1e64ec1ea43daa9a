"""Messages and tools, in OpenAI's shapes."""

from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from triton_stencil import exact_json
from triton_stencil.request.fields import (
    FAIL_FAST,
    OR_JSON_TEXT,
    Boolean,
    Fields,
    decoded,
    load_json,
    quoted,
)
from triton_stencil.request.spellings import Document

MAX_MESSAGES = 10_000
# Content parts and tool calls, in all messages together.
MAX_PARTS = 30_000
MAX_TOOLS = 512
MAX_TEMPLATE_KEYS = 256
NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
# These would replace the template, or change what vLLM expects back from it.
RESERVED_TEMPLATE_KEYS = (
    *("chat_template", "tools", "conversation", "messages"),
    *("tokenize", "padding", "truncation", "max_length", "return_dict", "return_tensors"),
    "tokenizer_kwargs",
)


def _inline_image(url: str) -> str:
    if not url.startswith("data:image/") or ";base64," not in url[:100]:
        raise ValueError("must be a base64 data: URL; the server fetches nothing")
    return url


class ImageUrl(Fields):
    """An image, inline as a data: URL."""

    ignored: ClassVar[tuple[str, ...]] = ("detail",)
    url: Annotated[str, AfterValidator(_inline_image)]


class Part(Fields):
    """One text or image in a message's content."""

    ignored: ClassVar[tuple[str, ...]] = ("prompt_cache_breakpoint",)
    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: ImageUrl | None = None

    @model_validator(mode="after")
    def _holds_its_type(self) -> "Part":
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f"a part of type '{self.type}' needs '{self.type}' and nothing else")
        return self


def _as_arguments(value: Any) -> str:
    arguments = load_json(value.strip() or "{}") if isinstance(value, str) else value
    if not isinstance(arguments, dict):
        raise ValueError(f"must be a JSON object, or JSON text of one, not {quoted(value)}")
    return value if isinstance(value, str) and value.strip() else exact_json.dumps(arguments)


class CalledFunction(Fields):
    """The name and the arguments of an earlier call."""

    ignored: ClassVar[tuple[str, ...]] = ("parsed_arguments",)
    name: str
    arguments: Annotated[str, BeforeValidator(_as_arguments)] = "{}"


class ToolCall(Fields):
    """A call in an earlier assistant message."""

    ignored: ClassVar[tuple[str, ...]] = ("index", "provider_specific_fields")
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Message(Fields):
    """One turn of a conversation."""

    # Clients send an answer back with these still on it.
    ignored: ClassVar[tuple[str, ...]] = (
        "annotations",
        "parsed",
        "refusal",
        "provider_specific_fields",
    )
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], FAIL_FAST, BeforeValidator(_as_parts)] | None = None
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: Annotated[list[ToolCall], FAIL_FAST] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _has_content(self) -> "Message":
        if self.content is None and self.role != "assistant":
            raise ValueError(f"a {self.role} message needs 'content'")
        return self


class Function(Fields):
    """A tool's name, and the schema of its arguments."""

    name: Annotated[str, StringConstraints(pattern=r"^[a-zA-Z0-9_.:-]{1,128}$")]
    description: str | None = None
    parameters: Document | None = None
    # The schema is enforced either way.
    strict: Boolean | None = None

    @property
    def arguments_schema(self) -> dict[str, Any]:
        schema = exact_json.loads(self.parameters or "{}")
        return {"type": "object", **schema} if schema else NO_PARAMETERS

    @model_validator(mode="after")
    def _takes_an_object(self) -> "Function":
        if self.parameters in ("true", "false") or self.arguments_schema["type"] != "object":
            raise ValueError('parameters must be a schema with "type": "object"')
        return self


class Tool(Fields):
    """One entry of `tools`."""

    type: Literal["function"]
    function: Function


class FunctionName(Fields):
    """The tool that `tool_choice` names."""

    name: str


class ToolChoice(Fields):
    """`tool_choice`. A string such as "auto" is read as its `type`."""

    type: Literal["none", "auto", "required", "function"]
    function: FunctionName | None = None


def _as_choice(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) and "{" not in value else value


def _template_options(options: dict[str, Any]) -> dict[str, Any]:
    for key in options.keys() & RESERVED_TEMPLATE_KEYS:
        raise ValueError(f"'{key}' cannot be set by a request; leave it out")
    if len(options) > MAX_TEMPLATE_KEYS:
        raise ValueError(f"has {len(options):,} keys; the limit is {MAX_TEMPLATE_KEYS}")
    return dict(exact_json.rounded(options))


def _within_part_limit(messages: Any) -> Any:
    """Counts before validation, which would take seconds for too many."""
    if not isinstance(messages, list) or len(messages) > MAX_MESSAGES:
        return messages
    with suppress(ValueError):  # Validation says which message is at fault.
        messages = list(map(decoded, messages))
    count = sum(
        len(message[key])
        for message in messages
        for key in ("content", "tool_calls")
        if isinstance(message, dict) and isinstance(message.get(key), list)
    )
    if count > MAX_PARTS:
        raise ValueError(
            f"has {count:,} content parts and tool calls; the limit is {MAX_PARTS:,}, "
            "so join neighbouring texts or drop old turns"
        )
    return messages


Messages = Annotated[
    list[Message],
    Field(min_length=1, max_length=MAX_MESSAGES),
    FAIL_FAST,
    BeforeValidator(_within_part_limit),
    OR_JSON_TEXT,
]


class ChatFields(Fields):
    """The request keys for messages, tools and reasoning."""

    messages: Messages | None = None
    chat_template_kwargs: (
        Annotated[dict[str, Any], AfterValidator(_template_options), OR_JSON_TEXT] | None
    ) = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS), FAIL_FAST, OR_JSON_TEXT] | None = None
    tool_choice: Annotated[ToolChoice, BeforeValidator(_as_choice)] = ToolChoice(type="auto")
    parallel_tool_calls: Boolean = True

    @property
    def must_call(self) -> bool:
        return self.tool_choice.type in ("required", "function")

    @property
    def callable_functions(self) -> dict[int, Function]:
        """Those that `tool_choice` allows, by their place in `tools`."""
        named = self.tool_choice.function
        return {
            place: tool.function
            for place, tool in enumerate(self.tools or ())
            if self.tool_choice.type != "none" and (not named or named.name == tool.function.name)
        }

    def chat_problem(self) -> str | None:
        """What is wrong with these fields taken together."""
        names = [tool.function.name for tool in self.tools or ()]
        if len(set(names)) < len(names):
            return "tools: two have the same name; rename one"
        if (self.tool_choice.type == "function") != (self.tool_choice.function is not None):
            return 'tool_choice: name a tool as {"type": "function", "function": {"name": ...}}'
        if self.must_call and not self.callable_functions:
            return "tool_choice: asks for a call, but no tool in tools fits it"
        if self.messages is None and (self.chat_template_kwargs or self.reasoning_effort):
            return "chat_template_kwargs and reasoning_effort need messages, not text_input"
        return None

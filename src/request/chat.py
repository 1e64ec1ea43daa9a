"""Messages and tools, in OpenAI's shapes."""

from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from triton_stencil import exact_json
from triton_stencil.request.fields import (
    FAIL_FAST,
    OR_JSON_TEXT,
    Boolean,
    Fields,
    decoded,
)
from triton_stencil.request.open_fields import FEW_FOREIGN_KEYS, OpenFields
from triton_stencil.request.tools import (
    MAX_TOOLS,
    OfferedTool,
    Tool,
    ToolChoice,
    ToolName,
    allowed,
    offered,
    tools_problem,
)

MAX_MESSAGES = 10_000
# Content parts and tool calls, in all messages together.
MAX_PARTS = 30_000
MAX_TEMPLATE_KEYS = 256
OTHERS_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
# Other providers' keys that would change the answer.
UNSERVED_MESSAGE_KEYS = {
    "function_call": "send it in tool_calls",
    "prefix": "set continue_final_message",
    "images": "send each as an image_url part of the content",
    "audio": "send its transcript as content",
}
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


class Part(OpenFields):
    """One text or image in a message's content."""

    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: ImageUrl | None = None

    @classmethod
    def _respelled(cls, value: Any) -> Any:
        kind = value.get("type") if isinstance(value, dict) else None
        if kind == "refusal":
            return {"type": "text", "text": value.get("refusal")}
        if kind == "image_url" and isinstance(url := value.get(kind), str) and url[:1] != "{":
            return value | {kind: {"url": url}}
        return value | {"type": "text"} if kind in ("input_text", "output_text") else value

    @model_validator(mode="after")
    def _holds_its_type(self) -> "Part":
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f"a part of type '{self.type}' needs '{self.type}' and nothing else")
        return self


def _as_arguments(value: Any) -> str:
    """As in vLLM, what is not an object becomes `{}`. A refusal would end the conversation."""
    with suppress(ValueError):
        if isinstance(arguments := decoded(value), dict):
            return value if isinstance(value, str) else exact_json.dumps(arguments)
    return "{}"


class CalledFunction(ToolName):
    """The name and the arguments of an earlier call."""

    ignored: ClassVar[tuple[str, ...]] = ("parsed_arguments",)
    arguments: Annotated[str, BeforeValidator(_as_arguments)] = "{}"


class CalledCustom(ToolName):
    """The name and the input of an earlier call of a custom tool."""

    input: str = ""


class ToolCall(OpenFields):
    """A call in an earlier assistant message."""

    id: str
    type: Literal["function", "custom"] = "function"
    function: CalledFunction | None = None
    custom: CalledCustom | None = None

    @model_validator(mode="after")
    def _holds_its_type(self) -> "ToolCall":
        if self.model_fields_set - {"id", "type"} != {self.type}:
            raise ValueError(f"a call of type '{self.type}' needs '{self.type}'")
        return self


def _as_parts(content: Any) -> Any:
    """Other providers' thoughts are dropped: they are not this model's."""
    parts = [content] if isinstance(content, str) else content
    if not isinstance(parts, list):
        return parts
    return [
        {"type": "text", "text": part} if isinstance(part, str) else part
        for part in parts
        if not (isinstance(part, dict) and part.get("type") in OTHERS_THOUGHTS)
    ]


class Message(OpenFields):
    """One turn of a conversation."""

    # These are near our keys, but other providers' own.
    ignored: ClassVar[tuple[str, ...]] = ("reasoning_text", "reasoning_id", "context")
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], FAIL_FAST, BeforeValidator(_as_parts)] | None = None
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: Annotated[list[ToolCall], FAIL_FAST] | None = None
    tool_call_id: str | None = None

    @classmethod
    def _respelled(cls, value: Any) -> Any:
        for key, remedy in UNSERVED_MESSAGE_KEYS.items():
            if isinstance(value, dict) and value.get(key):
                raise ValueError(f"'{key}' is not supported; {remedy}")
        return value

    @model_validator(mode="after")
    def _has_content(self) -> "Message":
        if self.content is None and self.role != "assistant":
            raise ValueError(f"a {self.role} message needs 'content'")
        return self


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
    FEW_FOREIGN_KEYS,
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
    tools: (
        Annotated[
            list[Tool], Field(max_length=MAX_TOOLS), FAIL_FAST, OR_JSON_TEXT, FEW_FOREIGN_KEYS
        ]
        | None
    ) = None
    tool_choice: Annotated[ToolChoice, BeforeValidator(_as_choice), FEW_FOREIGN_KEYS] = ToolChoice(
        type="auto"
    )
    parallel_tool_calls: Boolean = True
    # As in vLLM, but that continuing a message turns the generation prompt off by itself.
    add_generation_prompt: Boolean | None = None
    continue_final_message: Boolean = False
    # Whether the prompt gets tools and a schema's descriptions that it would otherwise lack.
    add_descriptions: Boolean | None = None

    @property
    def must_call(self) -> bool:
        return self.tool_choice.must_call

    @property
    def offered_tools(self) -> list[OfferedTool]:
        return list(offered(self.tools or ()))

    @property
    def callable_functions(self) -> list[OfferedTool]:
        """The tools that `tool_choice` allows."""
        return allowed(self.offered_tools, self.tool_choice)

    @property
    def thinking_is_off(self) -> bool:
        options = self.chat_template_kwargs or {}
        switch = options.get("enable_thinking", options.get("thinking"))
        return not switch if switch is not None else self.reasoning_effort == "none"

    def chat_problem(self) -> str | None:
        """What is wrong with these fields taken together."""
        if self.messages is None and (self.chat_template_kwargs or self.reasoning_effort):
            return "chat_template_kwargs and reasoning_effort need messages, not text_input"
        if self.continue_final_message:
            if self.add_generation_prompt:
                return "continue_final_message: cannot go with add_generation_prompt; drop that"
            if not self.messages or self.messages[-1].tool_calls or not self.messages[-1].content:
                return "continue_final_message: needs a last message with content and no calls"
        return tools_problem(self.offered_tools, self.tool_choice)

"""Tools and `tool_choice`, in the shapes of Chat Completions or the flat ones of Responses."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from triton_stencil.request.fields import FAIL_FAST, Boolean, Fields, decoded, quoted
from triton_stencil.request.open_fields import OpenFields
from triton_stencil.request.spellings import Document

MAX_TOOLS = 512
# Between a namespace and a tool, in the name that the model sees. It is vLLM's choice too.
NAMESPACE_SEPARATOR = "__"

Name = Annotated[str, StringConstraints(min_length=1, max_length=256)]


class Tagged(OpenFields):
    """`{"type": "x", "x": {...}}`, which may also come flat, as `{"type": "x", ...}`."""

    # The types that have such a body.
    bodies: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _respelled(cls, value: Any) -> Any:
        kind = value.get("type") if isinstance(value, dict) else None
        if kind not in cls.bodies or not isinstance(value.get(kind), str | None):
            return value
        if kind != "namespace" and isinstance(value.get(kind), str):  # The body, as JSON text.
            return value
        return {"type": kind, kind: {key: value[key] for key in value if key != "type"}}

    @model_validator(mode="after")
    def _has_no_other_body(self) -> Self:
        if others := self.model_fields_set.intersection(self.bodies) - {vars(self)["type"]}:
            raise ValueError(f"has '{min(others)}', so that must be its type")
        return self


def _as_schema(value: Any) -> Any:
    """What is no schema fails only a request that needs its tool. PHP writes `{}` as `[]`."""
    if value in ("", []):
        return {}
    try:
        return value if isinstance(value := decoded(value), dict | bool) else False
    except ValueError:
        return False


class Function(OpenFields):
    """A tool's name, and the schema of its arguments."""

    name: Name
    description: str | None = None
    parameters: Annotated[Document, BeforeValidator(_as_schema)] | None = None
    # The schema is enforced either way. A strict tool's must be valid as it is written.
    strict: Boolean | None = None

    @classmethod
    def _respelled(cls, value: Any) -> Any:
        """MCP, Anthropic and Gemini have other names for `parameters`."""
        if isinstance(value, dict) and value.get("parameters") is None:
            for key in value.keys() & {"inputSchema", "input_schema", "parametersJsonSchema"}:
                return value | {"parameters": value[key], key: None}
        return value


class InputGrammar(Fields):
    """What the input of a custom tool must fit."""

    syntax: Literal["lark", "regex"]
    definition: str


class InputFormat(Tagged):
    """The `format` of a custom tool."""

    bodies: ClassVar[tuple[str, ...]] = ("grammar",)
    type: Literal["text", "grammar"]
    grammar: InputGrammar | None = None


class Custom(OpenFields):
    """A tool that takes one text."""

    name: Name
    description: str | None = None
    format: InputFormat = InputFormat(type="text")

    @classmethod
    def _respelled(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.keys() & {"grammar", "parameters"}:
            raise ValueError("a custom tool says what its input is in 'format' alone")
        return value


class Member(Tagged):
    """One tool of a namespace."""

    bodies: ClassVar[tuple[str, ...]] = ("function", "custom")
    type: Literal["function", "custom"]
    function: Function | None = None
    custom: Custom | None = None


class Namespace(OpenFields):
    """Tools under one name, such as those of an MCP server."""

    name: Name
    description: str | None = None
    tools: Annotated[list[Member], Field(max_length=MAX_TOOLS), FAIL_FAST]


class Tool(Tagged):
    """One entry of `tools`."""

    bodies: ClassVar[tuple[str, ...]] = ("function", "custom", "namespace")
    type: Literal["function", "custom", "namespace"]
    function: Function | None = None
    custom: Custom | None = None
    namespace: Namespace | None = None


class ToolName(OpenFields):
    """Names a tool, in `tool_choice` or in a call."""

    name: str
    namespace: str | None = None

    @property
    def flat(self) -> str:
        return flat_name(self.namespace, self.name)


class AllowedTool(Tagged):
    """One entry of `allowed_tools`. A namespace stands for all of its tools."""

    bodies: ClassVar[tuple[str, ...]] = ("function", "custom", "namespace")
    type: Literal["function", "custom", "namespace"]
    function: ToolName | None = None
    custom: ToolName | None = None
    namespace: ToolName | None = None


class AllowedTools(Fields):
    """The tools that may be called. The prompt still shows them all."""

    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[list[AllowedTool], Field(max_length=MAX_TOOLS), FAIL_FAST]


class ToolChoice(Tagged):
    """`tool_choice`. A string such as "auto" is read as its `type`."""

    bodies: ClassVar[tuple[str, ...]] = ("function", "custom", "allowed_tools")
    type: Literal["none", "auto", "required", "function", "custom", "allowed_tools"]
    function: ToolName | None = None
    custom: ToolName | None = None
    allowed_tools: AllowedTools | None = None

    @property
    def named(self) -> ToolName | None:
        return self.function or self.custom

    @property
    def must_call(self) -> bool:
        mode = self.allowed_tools.mode if self.allowed_tools else self.type
        return mode == "required" or self.named is not None


class OfferedTool(NamedTuple):
    """A function or a custom tool, wherever in `tools` it stands."""

    definition: Function | Custom
    namespace: Namespace | None
    # Its place in the request, for errors.
    field: str

    @property
    def name(self) -> str:
        """As the model sees it."""
        return flat_name(self.namespace.name if self.namespace else None, self.definition.name)


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace}{NAMESPACE_SEPARATOR}{name}" if namespace else name


def offered(
    tools: Sequence[Tool | Member], field: str = "tools", within: Namespace | None = None
) -> Iterator[OfferedTool]:
    for place, tool in enumerate(tools):
        if definition := tool.function or tool.custom:
            yield OfferedTool(definition, within, f"{field}/{place}/{tool.type}")
        elif isinstance(tool, Tool) and (group := tool.namespace):
            yield from offered(group.tools, f"{field}/{place}/namespace/tools", group)


def allowed(tools: list[OfferedTool], choice: ToolChoice) -> list[OfferedTool]:
    """Those that `choice` lets the model call."""
    if choice.named:
        return [tool for tool in tools if tool.name == choice.named.flat]
    if not choice.allowed_tools:
        return [] if choice.type == "none" else tools
    entries = choice.allowed_tools.tools
    names = {name.flat for entry in entries if (name := entry.function or entry.custom)}
    groups = {entry.namespace.name for entry in entries if entry.namespace}
    return [t for t in tools if t.name in names or (t.namespace and t.namespace.name in groups)]


def tools_problem(tools: list[OfferedTool], choice: ToolChoice) -> str | None:
    """What is wrong with these two taken together."""
    names = {tool.name for tool in tools}
    if len(tools) > MAX_TOOLS:
        return f"tools: has {len(tools):,} with those in namespaces; the limit is {MAX_TOOLS}"
    if len(names) < len(tools):
        return "tools: two have the same name; rename one"
    names |= {tool.namespace.name for tool in tools if tool.namespace}
    for entry in choice.allowed_tools.tools if choice.allowed_tools else ():
        if (name := entry.function or entry.custom or entry.namespace) and name.flat not in names:
            return f"tool_choice: allows {quoted(name.flat)}, which is not in tools; remove it"
    if choice.must_call and not allowed(tools, choice):
        return "tool_choice: asks for a call, but no tool in tools fits it"
    return None

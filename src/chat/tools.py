"""Tools and a tool choice, to the constraint that makes every call a valid one."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from triton_stencil import compat, exact_json
from triton_stencil.chat.family import Family
from triton_stencil.chat.mistral import mistral_grammar
from triton_stencil.chat.references import without_references
from triton_stencil.constraints.types import Constraint, JsonStyle
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.chat import ChatFields, Function
from triton_stencil.request.spellings import Stated

# The format for a model that has none that we can enforce: Hermes', which the most families share.
COMMON_PARSER = "hermes"
CALL_START, CALL_END = "<tool_call>", "</tool_call>"


@dataclass(frozen=True)
class Calling:
    """How one request's calls are enforced and read."""

    parser: str
    # None where the family's format is known only to its parser. Calls are then checked before
    # they leave, and retried.
    stated: Stated | None
    schemas: dict[str, Stated]
    required: bool
    parallel: bool
    # What the parser is told of the tools. Where the format has no types, it takes them from here.
    typed_tools: list[dict[str, Any]]
    # Texts that begin a call, and so cannot be left over in the content.
    triggers: tuple[str, ...] = ()

    @property
    def streams(self) -> bool:
        """Whether calls can be read, and sent on, while the model writes them."""
        return self.stated is not None and compat.chat.can_stream_tool_calls()


def plan_calls(
    chat: ChatFields, answer: Stated | None, family: Family, style: JsonStyle
) -> Calling:
    """`answer` constrains the text of an answer that makes no call. Blocks."""
    functions = list(chat.callable_functions.values())
    schemas = {
        function.name: Stated(
            Constraint("json", exact_json.dumps(function.arguments_schema), style),
            f"tools/{place}/function/parameters",
        )
        for place, function in chat.callable_functions.items()
    }
    parallel = chat.parallel_tool_calls and not chat.tool_choice.function
    # A parser that is shown schemas converts values by them, even in JSON, and often wrongly.
    untyped = [_as_strict_tool(function.name, {}) for function in functions]
    parser = family.tool_parser or COMMON_PARSER
    calling = Calling(parser, None, schemas, chat.must_call, parallel, untyped)
    answer = None if chat.must_call else answer
    if factory := compat.chat.mistral_grammar_factory(family.tokenizer):
        grammar = mistral_grammar(factory, functions, chat.must_call, parallel, answer)
        return replace(calling, stated=Stated(Constraint("lark", grammar, style), "tools"))

    # With an answer's constraint there is no free text: the model writes the answer, or calls.
    only_calls = chat.must_call or answer is not None
    tools = [_as_strict_tool(function.name, function.arguments_schema) for function in functions]
    common = calling.parser == COMMON_PARSER
    format = None if common else compat.chat.tool_call_format(calling.parser, tools, only_calls)
    if not common and (format is None or _has_untyped_values(format)):
        typed = [_as_strict_tool(f.name, without_references(f.arguments_schema)) for f in functions]
        calling = replace(calling, typed_tools=typed)
    if format is None:
        if not (common or only_calls):
            return calling
        calling = replace(calling, parser=COMMON_PARSER)
        format = _common_format(functions, only_calls)
    for part in _parts(format):
        if "tags" in part and not parallel:
            part["stop_after_first"] = True
    if answer:
        format = {"type": "or", "elements": [format, _answer_format(answer)]}
    tag = exact_json.dumps({"type": "structural_tag", "format": format})
    stated = Stated(Constraint("structural_tag", tag, style), "tools")
    return replace(calling, stated=stated, triggers=tuple(format.get("triggers", ())))


def _as_strict_tool(name: str, schema: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}


def _common_format(functions: list[Function], only_calls: bool) -> dict[str, Any]:
    tags = [
        {
            "type": "tag",
            "begin": f'{CALL_START}\n{{"name": {json.dumps(function.name)}, "arguments": ',
            "content": {"type": "json_schema", "json_schema": function.arguments_schema},
            "end": f"}}\n{CALL_END}",
        }
        for function in functions
    ]
    calls = {"tags": tags, "at_least_one": only_calls}
    if only_calls:
        return {"type": "tags_with_separator", "separator": "\n", **calls}
    return {"type": "triggered_tags", "triggers": [CALL_START], **calls}


def _parts(format: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield format
    for part in [*format.get("elements", ()), *format.get("tags", ()), format.get("content")]:
        yield from _parts(part) if part else ()


def _has_untyped_values(format: dict[str, Any]) -> bool:
    """Whether arguments are written as XML, where 1 and "1" look the same."""
    return any("xml" in f"{part['type']} {part.get('style')}" for part in _parts(format))


def _answer_format(answer: Stated) -> dict[str, Any]:
    source = answer.constraint.source
    match answer.constraint.kind:
        case "json":
            return {"type": "json_schema", "json_schema": exact_json.loads(source)}
        case "regex":
            return {"type": "regex", "pattern": source}
        case "choice":
            texts = [{"type": "const_string", "value": text} for text in json.loads(source)]
            return {"type": "or", "elements": texts}
        case "gbnf":
            return {"type": "grammar", "grammar": source}
    raise InvalidRequest(
        f"{answer.field}: cannot be combined with tools; use a schema, regex, choice or GBNF "
        'grammar, or set tool_choice to "none"'
    )

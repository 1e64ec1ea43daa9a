"""Tools and a tool choice, to the constraint that makes every call a valid one."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from triton_stencil import compat, exact_json
from triton_stencil.chat import templates
from triton_stencil.chat.family import Family
from triton_stencil.chat.mistral import CALLS_TOKEN, mistral_grammar, mistral_template
from triton_stencil.chat.references import without_references
from triton_stencil.chat.syntax import Syntax, marks_of
from triton_stencil.chat.templates import Format
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.chat import ChatFields
from triton_stencil.request.spellings import ConstraintSpec

# The format for a model that has none that we can enforce: Hermes', which the most families share.
COMMON_PARSER = "hermes"
# In a template, the place of an answer that fits the request's own constraint.
_ANSWER: Format = {"type": "answer"}


@dataclass(frozen=True)
class ToolCallPlan:
    """How one request's calls are enforced and read."""

    schemas: dict[str, ConstraintSpec]
    required: bool
    parallel: bool
    # None where the family's format is known only to vLLM's parser. Calls are then checked before
    # they leave, and retried.
    spec: ConstraintSpec | None = None
    # For enforced calls: their markup, the texts that begin it, and the parsed schemas.
    syntax: Syntax | None = None
    marks: tuple[str, ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)
    # For the others: vLLM's parser, and the tools from which it takes its types.
    parser: str = COMMON_PARSER
    typed_tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def streams(self) -> bool:
        """Whether calls can be read, and sent on, while the model writes them."""
        return self.syntax is not None


def plan_calls(
    chat: ChatFields, answer: ConstraintSpec | None, family: Family, style: JsonStyle
) -> ToolCallPlan:
    """`answer` constrains the text of an answer that makes no call. Blocks."""
    functions = chat.callable_functions
    arguments = {function.name: function.arguments_schema for function in functions.values()}
    schemas = {
        function.name: ConstraintSpec(
            Constraint("json", exact_json.dumps(arguments[function.name]), style),
            f"tools/{place}/function/parameters",
        )
        for place, function in functions.items()
    }
    parallel = chat.parallel_tool_calls and not chat.tool_choice.function
    call_plan = ToolCallPlan(schemas, chat.must_call, parallel)
    answer = None if chat.must_call else answer
    # With an answer's constraint there is no free text: the model writes the answer, or calls.
    only_calls = chat.must_call or answer is not None
    if factory := compat.chat.mistral_grammar_factory(family.tokenizer):
        grammar = mistral_grammar(factory, arguments, chat.must_call, parallel, answer)
        spec = ConstraintSpec(Constraint("lark", grammar, style), "tools")
        template = _with_answer(mistral_template(only_calls), _ANSWER, answer)
        return replace(call_plan, spec=spec, syntax=_syntax(template), marks=(CALLS_TOKEN,))

    parser = family.tool_parser or COMMON_PARSER
    if not compat.chat.tag_fits_tokenizer(parser, family.tokenizer) or not _template(parser, False):
        if not only_calls:
            typed = [_as_tool(name, _for_parser(spec)) for name, spec in schemas.items()]
            return replace(call_plan, parser=parser, typed_tools=typed)
        parser = COMMON_PARSER
    template = _template(parser, only_calls)
    format = templates.fill(template, arguments, parallel)
    marks = marks_of(_template(parser, False))
    if answer:
        marks += ("<",) if answer.constraint.kind == "json" else ()  # No JSON begins with it.
        format = _with_answer(format, _answer_format(answer), answer)
    tag = exact_json.dumps({"type": "structural_tag", "format": format})
    return replace(
        call_plan,
        spec=ConstraintSpec(Constraint("structural_tag", tag, style), "tools"),
        syntax=_syntax(_with_answer(templates.with_lead_ins(template), _ANSWER, answer)),
        marks=marks,
        arguments=arguments,
    )


@lru_cache(maxsize=16)
def _template(parser: str, only_calls: bool) -> Format:
    """Empty if the family's calls cannot be enforced."""
    if parser == COMMON_PARSER:
        return templates.hermes_template(only_calls)
    blank = _as_tool(templates.NAME, templates.BLANK_SCHEMA)
    format = compat.chat.tool_call_format(parser, blank, only_calls)
    return (format and templates.family_template(format, only_calls)) or {}


def _syntax(template: Format) -> Syntax:
    return _compiled_syntax(json.dumps(template))


@lru_cache(maxsize=16)
def _compiled_syntax(template: str) -> Syntax:
    return Syntax(json.loads(template))


def _with_answer(calls: Format, format: Format, answer: ConstraintSpec | None) -> Format:
    if answer is None:
        return calls
    if answer.constraint.kind != "json":
        return {"type": "or", "elements": [calls, format]}
    # Whitespace may come before either, so that writing it does not choose between them.
    either = {"type": "or", "elements": [templates.without_indent(calls), format]}
    return templates.sequence(templates.WHITESPACE, either)


def _as_tool(name: str, schema: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}


def _for_parser(schema: ConstraintSpec) -> Any:
    """Only the types matter to a parser, so long numbers may be rounded."""
    return without_references(json.loads(schema.constraint.source))


def _answer_format(answer: ConstraintSpec) -> dict[str, Any]:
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

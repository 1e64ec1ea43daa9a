"""Tools and a tool choice, to the constraint that makes every call a valid one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from triton_stencil import compat, exact_json
from triton_stencil.chat import templates
from triton_stencil.chat.family import Family
from triton_stencil.chat.formats import COMMON_PARSER, common_format
from triton_stencil.chat.mistral import CALLS_TOKEN, mistral_grammar, mistral_template
from triton_stencil.chat.references import without_references
from triton_stencil.chat.signatures import Signature
from triton_stencil.chat.syntax import Syntax, marks_of
from triton_stencil.chat.templates import Format
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.chat import ChatFields
from triton_stencil.request.spellings import ConstraintSpec
from triton_stencil.request.tools import Custom

# In a template, the place of an answer that fits the request's own constraint.
_ANSWER: Format = {"type": "answer"}


@dataclass(frozen=True)
class ToolCallPlan:
    """How one request's calls are enforced and read."""

    # Each callable tool and the final check of its calls, by the name that the model uses.
    tools: dict[str, Signature]
    schemas: dict[str, ConstraintSpec]
    required: bool
    parallel: bool
    # None where the family's format is known only to vLLM's parser. Calls are then checked before
    # they leave, and retried.
    spec: ConstraintSpec | None = None
    # For enforced calls: their markup, and the texts that begin it.
    syntax: Syntax | None = None
    marks: tuple[str, ...] = ()
    # For the others: vLLM's parser, and the tools from which it takes its types.
    parser: str = COMMON_PARSER
    typed_tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def streams(self) -> bool:
        """Whether calls can be read, and sent on, while the model writes them."""
        return self.syntax is not None


def plan_calls(
    chat: ChatFields,
    answer: ConstraintSpec | None,
    family: Family,
    style: JsonStyle,
    signatures: Sequence[Signature] | None = None,
) -> ToolCallPlan:
    """`answer` constrains the text of an answer that makes no call. Blocks.

    `signatures` narrows the tools that `chat` allows.
    """
    signatures = signatures or list(map(Signature.of, chat.callable_functions))
    tools = {signature.tool.name: signature for signature in signatures}
    schemas = {name: signature.check(style) for name, signature in tools.items()}
    parallel = chat.parallel_tool_calls and not chat.tool_choice.named
    call_plan = ToolCallPlan(tools, schemas, chat.must_call, parallel)
    answer = None if chat.must_call else answer
    # With an answer's constraint there is no free text: the model writes the answer, or calls.
    only_calls = chat.must_call or answer is not None
    factory = compat.chat.mistral_grammar_factory(family.tokenizer)
    if factory and not any(signature.grammar for signature in signatures):
        arguments = {name: signature.schema for name, signature in tools.items()}
        grammar = mistral_grammar(factory, arguments, chat.must_call, parallel, answer)
        spec = ConstraintSpec(Constraint("lark", grammar, style), "tools")
        template = _with_answer(mistral_template(only_calls), _ANSWER, answer, None)
        return replace(call_plan, spec=spec, syntax=_syntax(template), marks=(CALLS_TOKEN,))

    if family.has_unknown_calls and chat.messages and not only_calls:
        raise InvalidRequest(
            "tools: the chat template writes calls in a format that was not recognised, so they "
            "would come back as text; name its tool_call_parser in model.json"
        )
    if family.call_format is None and not only_calls:
        typed = [templates.as_tool(name, _for_parser(one)) for name, one in tools.items()]
        return replace(call_plan, parser=family.tool_parser or COMMON_PARSER, typed_tools=typed)
    own = family.call_format or common_format()
    template = _only_calls(chat, family) if only_calls else own.auto
    contents = {name: signature.grammar or signature.schema for name, signature in tools.items()}
    format = templates.fill(template, contents, parallel)
    marks = marks_of(own.auto)
    if answer:
        marks += ("<",) if answer.constraint.kind == "json" else ()  # No JSON begins with it.
        format = _with_answer(format, _answer_format(answer), answer, own.header)
    tag = exact_json.dumps({"type": "structural_tag", "format": format})
    return replace(
        call_plan,
        spec=ConstraintSpec(Constraint("structural_tag", tag, style), "tools"),
        syntax=_syntax(
            _with_answer(templates.with_lead_ins(template), _ANSWER, answer, own.header)
        ),
        marks=marks,
    )


def calls_template(
    chat: ChatFields, answer: ConstraintSpec | None, family: Family
) -> Format | None:
    """The format of a turn of calls in this request. None if only vLLM's parser knows it."""
    is_enforced = family.call_format or chat.must_call or answer
    return _only_calls(chat, family) if is_enforced else None


def _only_calls(chat: ChatFields, family: Family) -> Format:
    # A custom tool's input is often a few tokens. Markers that the model does not know would take
    # more of `max_tokens` than it does.
    are_custom = all(isinstance(tool.definition, Custom) for tool in chat.callable_functions)
    if chat.must_call and not family.tool_parser and are_custom:
        return templates.unmarked_calls()
    return (family.call_format or common_format()).only_calls


def _syntax(template: Format) -> Syntax:
    return _compiled_syntax(json.dumps(template))


@lru_cache(maxsize=16)
def _compiled_syntax(template: str) -> Syntax:
    return Syntax(json.loads(template))


def _with_answer(
    calls: Format, format: Format, answer: ConstraintSpec | None, header: Format | None
) -> Format:
    if answer is None:
        return calls
    if header:
        return templates.either(calls, templates.sequence(header, format))
    if answer.constraint.kind != "json":
        return templates.either(calls, format)
    # Whitespace may come before either, so that writing it does not choose between them.
    either = templates.either(templates.without_indent(calls), format)
    return templates.sequence(templates.WHITESPACE, either)


def _for_parser(signature: Signature) -> Any:
    """Only the types matter to a parser, so long numbers may be rounded."""
    return without_references(json.loads(exact_json.dumps(signature.schema)))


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

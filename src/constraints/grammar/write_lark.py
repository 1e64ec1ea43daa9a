"""Writes a grammar for llguidance."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from triton_stencil.constraints.grammar.model import (
    Call,
    Grammar,
    Terminal,
    Tokens,
    Unordered,
    Value,
)
from triton_stencil.constraints.grammar.tokens import MAX_SPELLED
from triton_stencil.constraints.grammar.values import naming
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.terminal import quantifier, terminal
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema import plan_schema
from triton_stencil.constraints.schema.any_order import Brackets, Members, any_order_rules
from triton_stencil.constraints.schema.grammar import rule_lines
from triton_stencil.constraints.schema.notations import literal_grammar
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle, Plan
from triton_stencil.matching.spelling.outline import SPECIAL_START, compile_outline

# A schema and its notation.
_Written = tuple[str, str]


def write_lark(grammar: Grammar, style: JsonStyle) -> Plan:
    """For a grammar whose text is all in terminals. Raises `InvalidRequest` for a bad schema."""
    values = [node for node in grammar.nodes() if isinstance(node, Value)]
    # An outline follows only JSON. Without one, nothing would take hidden spaces out.
    has_outline = {value.notation for value in values} == {"json"}
    style = style if has_outline else replace(style, hides_spaces=False)
    schemas: dict[_Written, Plan] = {}
    notes: list[str] = []
    for value in values:
        if _written(value) not in schemas:
            with naming(value):
                schemas[_written(value)] = _plan_value(value, style)
            notes += [f"{value.place}: {note}" for note in schemas[_written(value)].notes]
    plans = schemas.values()
    outlines = {schema: plan.outline or "" for schema, plan in schemas.items()}
    return Plan(
        "lark",
        _text(grammar, {schema: plan.grammar for schema, plan in schemas.items()}, _by_id),
        # A guard follows a whole JSON text, so here its rules are left to the final check.
        withhold=any(plan.withhold or plan.guard is not None for plan in plans),
        keys=tuple(key for plan in plans for key in plan.keys),
        notes=tuple(notes),
        outline=_text(grammar, outlines, _in_outline) if has_outline else None,
        style=style,
    )


def _written(value: Value) -> _Written:
    return value.schema, value.notation


def _plan_value(value: Value, style: JsonStyle) -> Plan:
    plan = plan_schema(value.schema, style, alone=False)
    if value.notation == "json":
        return plan
    return replace(plan, grammar=literal_grammar(value.schema, style, value.notation, value.quote))


def with_outline(plan: Plan, grammar: Grammar, style: JsonStyle) -> Plan:
    """For a plan of xgrammar's: where its JSON can be found, the client gets it respelled."""
    notations = {node.notation for node in grammar.nodes() if isinstance(node, Value)}
    with suppress(InvalidRequest):  # llguidance may be unable to read the grammar.
        if notations == {"json"} and (outline := write_lark(grammar, style).outline):
            compile_outline(outline)
            return replace(plan, outline=outline, style=style)
    return plan


def _by_id(tokens: Tokens) -> str:
    return f"<[{','.join(f'{span[0]}-{span[-1]}' for span in tokens.ids)}]>"


def _in_outline(tokens: Tokens) -> str:
    few = sum(map(len, tokens.ids)) <= MAX_SPELLED
    ids = "|".join(map(str, chain.from_iterable(tokens.ids))) if few else "[0-9]+"
    return f"({SPECIAL_START} /({ids});/)"


def _text(
    grammar: Grammar, values: dict[_Written, str], write_tokens: Callable[[Tokens], str]
) -> str:
    """`values` has the grammar of each schema."""
    names = {name: f"r{number}" for number, name in enumerate(grammar.rules)}
    schemas = {schema: f"json{number}" for number, schema in enumerate(values)}
    lexemes: dict[tuple[str, bool], str] = {}
    unordered: list[str] = []

    def write(node: Node) -> str:
        match node:
            case Call():
                return names[node.name]
            case Terminal():
                name = f"{'lazy' if node.lazy else 'T'}{len(lexemes)}"
                return lexemes.setdefault((terminal(node.pattern), node.lazy), name)
            case Tokens():
                return write_tokens(node)
            case Value():
                return schemas[_written(node)]
            case Unordered():
                members = Members(
                    [(write(member),) for member in node.required],
                    {str(n): (write(member),) for n, member in enumerate(node.optional)},
                    other=(write(node.other),) if node.other else (),
                )
                name = f"u{len(unordered)}"
                unordered.extend(rule_lines(any_order_rules(name, members, Brackets())))
                return name
            case tree.Either():
                return f"({' | '.join(map(write, node.items))})"
            case tree.Repeat():
                return f"({write(node.body)}){quantifier(node.min_count, node.max_count)}"
        return " ".join(map(write, node.children)) or '""'

    lines = [f"start: {names[grammar.start]}"]
    lines += [f"{names[name]}: {write(body)}" for name, body in grammar.rules.items()]
    lines += unordered
    lines += [f"{name}{'[lazy]' * lazy}: {text}" for (text, lazy), name in lexemes.items()]
    lines += [f"{schemas[schema]}: %lark {{\n{text}\n}}" for schema, text in values.items()]
    if grammar.ignored is not tree.NOTHING:
        lines.append(f"%ignore {terminal(grammar.ignored)}")
    return "\n".join(lines) + "\n"

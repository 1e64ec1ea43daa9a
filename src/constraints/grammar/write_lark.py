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
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle, Plan
from triton_stencil.matching.spelling.outline import SPECIAL_START, compile_outline


def write_lark(grammar: Grammar, style: JsonStyle) -> Plan:
    """For a grammar whose text is all in terminals. Raises `InvalidRequest` for a bad schema."""
    schemas: dict[str, Plan] = {}
    notes: list[str] = []
    for node in grammar.nodes():
        if isinstance(node, Value) and node.schema not in schemas:
            with naming(node):
                schemas[node.schema] = plan_schema(node.schema, style, alone=False)
            notes += [f"{node.place}: {note}" for note in schemas[node.schema].notes]
    plans = schemas.values()
    outlines = {schema: plan.outline or "" for schema, plan in schemas.items()}
    return Plan(
        "lark",
        _text(grammar, {schema: plan.grammar for schema, plan in schemas.items()}, _by_id),
        # A guard follows a whole JSON text, so here its rules are left to the final check.
        withhold=any(plan.withhold or plan.guard is not None for plan in plans),
        keys=tuple(key for plan in plans for key in plan.keys),
        notes=tuple(notes),
        outline=_text(grammar, outlines, _in_outline) if schemas else None,
        style=style,
    )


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


def _text(grammar: Grammar, values: dict[str, str], write_tokens: Callable[[Tokens], str]) -> str:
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
                return schemas[node.schema]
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

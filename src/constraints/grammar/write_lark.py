"""Writes a grammar for llguidance."""

from triton_stencil.constraints.grammar.model import Call, Grammar, Terminal, Tokens, Value
from triton_stencil.constraints.grammar.values import naming
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.terminal import quantifier, terminal
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema import plan_schema
from triton_stencil.constraints.types import JsonStyle, Plan


def write_lark(grammar: Grammar, style: JsonStyle) -> Plan:
    """For a grammar whose text is all in terminals. Raises `InvalidRequest` for a bad schema."""
    names = {name: f"r{number}" for number, name in enumerate(grammar.rules)}
    lexemes: dict[tuple[str, bool], str] = {}
    schemas: dict[str, tuple[str, Plan]] = {}
    notes: list[str] = []

    def write(node: Node) -> str:
        match node:
            case Call():
                return names[node.name]
            case Terminal():
                name = f"{'lazy' if node.lazy else 'T'}{len(lexemes)}"
                return lexemes.setdefault((terminal(node.pattern), node.lazy), name)
            case Tokens():
                return f"<[{','.join(f'{span[0]}-{span[-1]}' for span in node.ids)}]>"
            case Value():
                if node.schema not in schemas:
                    with naming(node):
                        plan = plan_schema(node.schema, style)
                    schemas[node.schema] = f"json{len(schemas)}", plan
                    notes.extend(f"{node.place}: {note}" for note in plan.notes)
                return schemas[node.schema][0]
            case tree.Either():
                return f"({' | '.join(map(write, node.items))})"
            case tree.Repeat():
                return f"({write(node.body)}){quantifier(node.least, node.most)}"
        return " ".join(map(write, node.children)) or '""'

    lines = [f"start: {names[grammar.start]}"]
    lines += [f"{names[name]}: {write(body)}" for name, body in grammar.rules.items()]
    lines += [f"{name}{'[lazy]' * lazy}: {text}" for (text, lazy), name in lexemes.items()]
    lines += [f"{name}: %lark {{\n{plan.grammar}\n}}" for name, plan in schemas.values()]
    if grammar.ignored is not tree.NOTHING:
        lines.append(f"%ignore {terminal(grammar.ignored)}")
    plans = [plan for _, plan in schemas.values()]
    return Plan(
        "lark",
        "\n".join(lines) + "\n",
        # A guard follows a whole JSON text, so here its rules are left to the final check.
        withhold=any(plan.withhold or plan.guard is not None for plan in plans),
        keys=tuple(key for plan in plans for key in plan.keys),
        notes=tuple(notes),
    )

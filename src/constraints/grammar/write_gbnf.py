"""Writes a grammar for xgrammar."""

from triton_stencil.constraints.grammar.model import Call, Grammar, Terminal, Tokens
from triton_stencil.constraints.grammar.tuning import tuned
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.terminal import quantifier
from triton_stencil.constraints.regex.tree import Node


def write_gbnf(grammar: Grammar) -> str:
    """For a grammar without schemas. Raises `UnsupportedPattern`."""
    grammar = tuned(grammar.spelled_out())
    names = {name: f"r{number}" for number, name in enumerate(grammar.rules)}
    terminals: dict[Node, str] = {}

    def write(node: Node) -> str:
        if (text := tree.as_literal(node)) is not None:
            return f'"{"".join(_escape(ord(character)) for character in text)}"'
        match node:
            case Call():
                return names[node.name]
            case Terminal():
                return terminals.setdefault(node.pattern, f"t{len(terminals)}")
            case Tokens():
                return f"Token({', '.join(str(token) for span in node.ids for token in span)})"
            case tree.Chars():
                # Never a negated class, in which xgrammar lets bytes pass that are not UTF-8.
                return f"[{''.join(f'{_escape(a)}-{_escape(b)}' for a, b in node.ranges)}]"
            case tree.Sequence():
                parts = tree.runs(node.items, lambda item: tree.as_literal(item) is not None)
                return " ".join(map(write, parts))
            case tree.Either():
                return f"({' | '.join(map(write, node.items))})"
            case tree.Repeat():
                body = write(node.body)
                if isinstance(node.body, tree.Sequence | tree.Repeat):
                    body = f"({body})"
                return body + quantifier(node.min_count, node.max_count)
        return write(flatten(node))

    lines = [f"root ::= {names[grammar.start]}"]
    lines += [f"{names[name]} ::= {write(body)}" for name, body in grammar.rules.items()]
    lines += [f"{name} ::= {write(pattern)}" for pattern, name in terminals.items()]
    return "\n".join(lines) + "\n"


def _escape(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\U{code:08x}"

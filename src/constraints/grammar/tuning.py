"""Reshapes a grammar so that xgrammar computes its masks faster. The language stays the same.

xgrammar decides a token in advance only if it stays within one rule. It keeps `[a-z]*` within
its rule, but gives every other repetition and every choice a rule of its own.
"""

from triton_stencil.constraints.grammar.model import Call, Grammar, Terminal, rules_that
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.tree import Node


def tuned(grammar: Grammar) -> Grammar:
    def is_class(node: Node, classes: set[str]) -> bool:
        if isinstance(node, tree.Either):
            return all(is_class(item, classes) for item in node.items)
        return node.name in classes if isinstance(node, Call) else isinstance(node, tree.Chars)

    classes = rules_that(grammar, is_class)

    def visit(node: Node) -> Node:
        if isinstance(node, Call) and node.name in classes:
            return visit(grammar.rules[node.name])
        if isinstance(node, Terminal):
            return node
        return _unrolled(tree.rebuild(node, visit))

    return Grammar({name: visit(body) for name, body in grammar.rules.items()}, grammar.start)


def _unrolled(node: Node) -> Node:
    """`(c | x)*` as `c* (x c*)*`, where c is a class."""
    if not isinstance(node, tree.Repeat) or node.max_count is not None or node.min_count > 1:
        return node
    options = node.body.items if isinstance(node.body, tree.Either) else (node.body,)
    run = tree.repeat(tree.either(o for o in options if isinstance(o, tree.Chars)), 0, None)
    if run is tree.EMPTY:
        return node
    others = tree.either(o for o in options if not isinstance(o, tree.Chars))
    more = tree.repeat(tree.sequence([others, run]), 0, None)
    return tree.sequence([node.body if node.min_count else tree.EMPTY, run, more])

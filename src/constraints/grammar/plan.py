"""The `gbnf` and `lark` constraints: which engine gets a grammar, and in what form."""

from dataclasses import replace
from functools import cache

from triton_stencil.constraints.grammar.json_rules import final_check_notes, with_json_rules
from triton_stencil.constraints.grammar.json_scalars import MAX_QUICK_COUNT
from triton_stencil.constraints.grammar.lexing import lexes_exactly
from triton_stencil.constraints.grammar.model import Grammar, Terminal, Value
from triton_stencil.constraints.grammar.write_gbnf import write_gbnf
from triton_stencil.constraints.grammar.write_lark import with_outline, write_lark
from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.matching.plan import JsonStyle, Plan

# Inlining repeats a rule at each use, which can be exponential.
MAX_INLINED_SIZE = 200_000
MAX_SEPARATE_WORDS = 30
_OVERLAP = "a terminal can run into what follows it"


def plan_gbnf(grammar: Grammar) -> Plan:
    if any(map(_is_slow_in_xgrammar, grammar.nodes())) and (plan := _as_one_terminal(grammar)):
        return plan
    return Plan("gbnf", write_gbnf(grammar))


def plan_lark(grammar: Grammar, style: JsonStyle) -> Plan:
    rules = {name: _with_lists_joined(body) for name, body in grammar.rules.items()}
    grammar = replace(grammar, rules=rules)
    # An author who writes [lazy] counts on llguidance's lexer.
    lazy = any(isinstance(node, Terminal) and node.lazy for node in grammar.nodes())
    if lazy or lexes_exactly(grammar):
        return write_lark(grammar, style)
    if single := _as_one_terminal(grammar):
        return single
    note = f"{_OVERLAP}, so xgrammar matches the grammar by character"
    if not grammar.holds(Value):
        return replace(plan_gbnf(grammar), notes=(note,))
    joined = replace(grammar, rules={name: _with_runs_joined(rules[name]) for name in rules})
    if grammar.ignored is tree.NOTHING and lexes_exactly(joined):
        return write_lark(joined, style)
    notes = (note, *final_check_notes(grammar, style))
    plan = Plan("gbnf", write_gbnf(with_json_rules(grammar, style)), withhold=True, notes=notes)
    return with_outline(plan, grammar, style)


def _with_runs_joined(node: Node) -> Node:
    """A repeated terminal as one terminal, which then cannot run into itself."""
    if isinstance(node, tree.Repeat) and node.max_count != 1 and isinstance(node.body, Terminal):
        return Terminal(tree.repeat(node.body.pattern, node.min_count, node.max_count))
    return tree.rebuild(node, _with_runs_joined)


def _with_lists_joined(node: Node) -> Node:
    """A long list of words as one terminal: llguidance gives up on 2,000 at one place."""
    node = tree.rebuild(node, _with_lists_joined)
    words = [item for item in node.children if isinstance(item, Terminal) and not item.lazy]
    if not isinstance(node, tree.Either) or len(words) <= MAX_SEPARATE_WORDS:
        return node
    joined = set[Node](words)
    others = [item for item in node.items if item not in joined]
    return tree.either([Terminal(tree.either(word.pattern for word in words)), *others])


def _is_slow_in_xgrammar(node: Node) -> bool:
    return isinstance(node, tree.Repeat) and (node.max_count or node.min_count) > MAX_QUICK_COUNT


def _as_one_terminal(grammar: Grammar) -> Plan | None:
    """With one terminal, the lexer has nothing to split wrongly."""
    if (whole := as_one_expression(grammar)) is None:
        return None
    return write_lark(Grammar({"start": Terminal(whole)}, "start"), JsonStyle())


def as_one_expression(grammar: Grammar) -> Node | None:
    """The whole language as one expression, if there is one of a workable size."""
    whole = grammar.as_expression()
    return None if whole is None or _written_size(whole) > MAX_INLINED_SIZE else whole


def _written_size(whole: Node) -> int:
    @cache
    def size(node: Node) -> int:
        return 1 + sum(map(size, node.children))

    return size(whole)

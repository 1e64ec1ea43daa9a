"""The `gbnf` and `lark` constraints: which engine gets a grammar, and in what form."""

from dataclasses import replace
from functools import cache

from triton_stencil.constraints.grammar.lexing import lexes_exactly
from triton_stencil.constraints.grammar.model import Grammar, Terminal, Value
from triton_stencil.constraints.grammar.write_gbnf import write_gbnf
from triton_stencil.constraints.grammar.write_lark import write_lark
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.types import JsonStyle, Plan

# Inlining repeats a rule at each use, which can be exponential.
MAX_INLINED_SIZE = 200_000
_OVERLAP = "a terminal can run into what follows it"


def plan_gbnf(grammar: Grammar) -> Plan:
    return Plan("gbnf", write_gbnf(grammar))


def plan_lark(grammar: Grammar, style: JsonStyle) -> Plan:
    # An author who writes [lazy] counts on llguidance's lexer.
    lazy = any(isinstance(node, Terminal) and node.lazy for node in grammar.nodes())
    if lazy or lexes_exactly(grammar):
        return write_lark(grammar, style)
    whole = grammar.as_expression()
    if whole is not None and _written_size(whole) <= MAX_INLINED_SIZE:
        return write_lark(Grammar({"start": Terminal(whole)}, "start"), style)
    if not grammar.holds(Value):
        note = f"{_OVERLAP}, so xgrammar matches the grammar by character"
        return replace(plan_gbnf(grammar), notes=(note,))
    plan = write_lark(grammar, style)
    note = f"{_OVERLAP}; the lexer takes the longest match, so some texts are never written"
    return replace(plan, notes=(*plan.notes, note))


def _written_size(whole: Node) -> int:
    @cache
    def size(node: Node) -> int:
        return 1 + sum(map(size, node.children))

    return size(whole)

"""Finds where llguidance's lexer, which never gives a character back, would lose valid texts.

With `start: /[a-z]+/ "s"` it takes every s into the first terminal, so no text can end.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

from triton_stencil.constraints.grammar.model import (
    Call,
    Grammar,
    Terminal,
    Tokens,
    Value,
    derives,
    rules_that,
)
from triton_stencil.constraints.grammar.summary import SchemaSummary
from triton_stencil.constraints.grammar.values import naming
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.automaton import Automaton
from triton_stencil.constraints.regex.charsets import Ranges
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.terminal import terminal
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.constraints.schema.notations import LITERAL_NOTATIONS, PYTHON

MAX_COUNT = 12
MAX_STATES = 1000
MAX_SITUATIONS = 5000

Leaves = frozenset[Node]

# All that the lexer sees of a JSON value's edges.
_NUMBER = "-?[0-9][0-9.eE]*"
_VALUES = {
    "object": r"\{",
    "array": r"\[",
    "string": '"',
    "boolean": "[tf]",
    "null": "n",
    "integer": _NUMBER,
    "number": _NUMBER,
}


@dataclass(eq=False)
class Simplified(tree.Repeat):
    """Its body, once. `lexes_exactly` studies `stand_in` instead: it is small and matches more."""

    stand_in: Node = tree.ANY_TEXT

    @classmethod
    def of(cls, body: Node, stand_in: Node) -> "Simplified":
        return cls(body, 1, 1, stand_in=stand_in)


@dataclass(frozen=True)
class _Lexeme:
    """Equal when spelled alike, so that what is learnt about one serves later grammars."""

    spelling: str
    pattern: Node = field(compare=False)

    @cached_property
    def automaton(self) -> Automaton:
        return Automaton(self.pattern)

    @cached_property
    def text(self) -> str | None:
        return tree.as_literal(self.pattern)

    @cached_property
    def openings(self) -> Ranges:
        return charsets.of(self.text[:1]) if self.text is not None else self.after("")

    def after(self, text: str) -> Ranges:
        state = self.automaton.start
        for character in text:
            state = self.automaton.step(state, character)
        if not state.formula:
            return ()
        groups = self.automaton.alphabet
        live = (group for group in groups if self.automaton.step(state, chr(group[0][0])).formula)
        return charsets.union(span for group in live for span in group)


def lexes_exactly(grammar: Grammar) -> bool:
    """Whether every terminal can be ended before what may follow it. It errs towards False."""
    first, follows = _neighbours(grammar)
    lexemes = {leaf: _lexeme_of(leaf) for leaf in follows}
    separators = _lexeme(grammar.ignored).openings

    @cache
    def openings(leaves: Leaves) -> Ranges:
        return charsets.union(span for leaf in leaves for span in lexemes[leaf].openings)

    # A situation is the leaves that the parser expects at one time.
    situations, seen = [first], {first}
    for situation in situations:
        # Inside a value the lexer has lexemes that are not known here, so none may have a rival.
        values = frozenset(leaf for leaf in situation if isinstance(leaf, Value))
        if values and charsets.intersection(openings(values), openings(situation - values)):
            return False
        after: dict[_Lexeme, Leaves] = {}
        for leaf in situation:
            earlier = after.get(lexemes[leaf])
            after[lexemes[leaf]] = earlier | follows[leaf] if earlier else follows[leaf]
        upcoming = set(after.values())
        for lexeme, rival in _rivals(after):
            taken, also_matches = _overrun(lexeme, rival)
            if also_matches:
                upcoming.add(after[lexeme] | after[rival])
            if (
                taken
                and charsets.intersection(taken, openings(after[lexeme]))
                and not charsets.intersection(separators, charsets.complement(taken))
            ):
                return False
        situations += upcoming - seen
        seen |= upcoming
        if len(situations) > MAX_SITUATIONS + len(follows):
            return False
    return True


def _lexeme_of(leaf: Node) -> _Lexeme:
    if isinstance(leaf, Terminal):
        return _lexeme(leaf.pattern)
    if isinstance(leaf, Value):
        with naming(leaf):
            schema_checker(leaf.schema)  # An outline takes only a valid schema.
        if leaf.notation in LITERAL_NOTATIONS:
            return _lexeme(tree.literal("(" if leaf.notation == PYTHON else "{"))
        schema = json.loads(leaf.schema)
        kinds = SchemaSummary.of(schema).kinds
        return _lexeme(parse("|".join(sorted({_VALUES[kind] for kind in kinds})), "portable"))
    return _Lexeme(repr(leaf), tree.NOTHING)


def _lexeme(pattern: Node) -> _Lexeme:
    pattern = _uncounted(pattern)
    return _interned(_Lexeme(terminal(pattern), pattern))


def _uncounted(node: Node) -> Node:
    """Without its large counts, a pattern matches more, and has far fewer states."""
    if isinstance(node, Simplified):
        return _uncounted(node.stand_in)
    if isinstance(node, tree.Repeat) and (node.max_count or node.min_count) > MAX_COUNT:
        return tree.repeat(_uncounted(node.body), min(node.min_count, 1), None)
    return node if isinstance(node, tree.Not) else tree.rebuild(node, _uncounted)


@lru_cache(maxsize=4096)
def _interned(lexeme: _Lexeme) -> _Lexeme:
    return lexeme


def _rivals(group: Collection[_Lexeme]) -> list[tuple[_Lexeme, _Lexeme]]:
    """Pairs in which the second may still be matching when the first is whole."""
    literals = {lexeme.text: lexeme for lexeme in group if lexeme.text}
    patterns = [lexeme for lexeme in group if lexeme.text is None and lexeme.openings]
    pairs = [
        (literals[text[:end]], lexeme)
        for text, lexeme in literals.items()
        for end in range(1, len(text))
        if text[:end] in literals
    ]
    pairs += [(lexeme, pattern) for pattern in patterns for lexeme in group]
    return pairs + [(pattern, lexeme) for pattern in patterns for lexeme in literals.values()]


@lru_cache(maxsize=16384)
def _overrun(lexeme: _Lexeme, rival: _Lexeme) -> tuple[Ranges, bool]:
    """After a match of `lexeme`: the characters that `rival` can go on with, and if it matches."""
    if not charsets.intersection(lexeme.openings, rival.openings):
        return (), False
    if lexeme.text is not None:
        return rival.after(lexeme.text), rival.automaton.matches(lexeme.text)
    ours, theirs = lexeme.automaton, rival.automaton
    alphabet = charsets.partition([*ours.alphabet, *theirs.alphabet])
    # The first entry is the start alone: the lexer does not stop at an empty match.
    pairs, seen = [(ours.start, theirs.start)], set()
    taken: list[tuple[int, int]] = []
    for number, (state, other) in enumerate(pairs):
        if number > MAX_STATES:
            return _characters(rival.pattern), True
        for group in alphabet:
            sample = chr(group[0][0])
            if (moved := theirs.step(other, sample)).formula:
                if number and state.accepts:
                    taken += group
                pair = ours.step(state, sample), moved
                if pair[0].formula and pair not in seen:
                    seen.add(pair)
                    pairs.append(pair)
    return charsets.union(taken), any(state.accepts and other.accepts for state, other in seen)


def _characters(pattern: Node) -> Ranges:
    if tree.holds(pattern, tree.Not):
        return charsets.EVERY
    sets = [part for part in tree.walk(pattern) if isinstance(part, tree.Chars)]
    return charsets.union(span for part in sets for span in part.ranges)


def _neighbours(grammar: Grammar) -> tuple[Leaves, dict[Node, Leaves]]:
    """The leaves that can come first, and those that can follow each leaf."""

    def is_empty(leaf: Node) -> bool:
        return isinstance(leaf, Terminal) and tree.matches_empty(leaf.pattern)

    optional = rules_that(grammar, lambda body, found: derives(body, found, is_empty))
    firsts: dict[str, Leaves] = dict.fromkeys(grammar.rules, frozenset())
    follows: dict[object, Leaves] = {}

    @cache
    def skippable(node: Node) -> bool:
        return derives(node, optional, is_empty)

    def visit(node: Node, after: Leaves | None) -> Leaves:
        """What `node` can start with. Unless `after` is None, note it behind its last leaves."""
        match node:
            case Call() | Terminal() | Tokens() | Value():
                name = node.name if isinstance(node, Call) else node
                if after is not None and not after <= follows.setdefault(name, after):
                    follows[name] |= after
                return firsts[name] if isinstance(name, str) else frozenset([name])
            case tree.Sequence():
                opening: Leaves = frozenset()
                for item in reversed(node.items):
                    own = visit(item, after)
                    opening = own | opening if skippable(item) else own
                    if after is not None:
                        after = own | after if skippable(item) else own
                return opening
            case tree.Repeat() if node.max_count != 1 and after is not None:
                return visit(node.body, after | visit(node.body, None))
        return frozenset().union(*(visit(child, after) for child in node.children))

    before = None
    while before != (firsts, follows):
        before = dict(firsts), dict(follows)
        for name, body in [*reversed(grammar.rules.items()), *grammar.rules.items()]:
            firsts[name] = visit(body, follows.get(name, frozenset()))
    leaves = {leaf: after for leaf, after in follows.items() if isinstance(leaf, Node)}
    return firsts[grammar.start], leaves

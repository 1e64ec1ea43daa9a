"""A context-free grammar, whichever notation it came in."""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.tree import Node
from triton_stencil.constraints.scanner import Scanner


@dataclass(eq=False)
class Call(Node):
    """A use of the rule `name`. `at` is its offset in the source, for errors."""

    name: str
    at: int = 0


@dataclass(eq=False)
class Terminal(Node):
    """One lexeme. Its pattern is not a child, so a walk over rules stops here."""

    pattern: Node
    lazy: bool = False


@dataclass(eq=False)
class Tokens(Node):
    """One token, of these ids."""

    ids: tuple[range, ...]


@dataclass(eq=False)
class Value(Node):
    """An instance of a JSON Schema, written as JSON or in a model family's notation."""

    schema: str
    place: str
    notation: str = "json"
    # The token around strings, in a notation that has one.
    quote: int | None = None


@dataclass(eq=False)
class Unordered(tree.Repeat):
    """Required rules in their order, with optional ones once each and `other` anywhere between.

    To anything but the writer for llguidance it is a repetition of them all, which matches more.
    """

    required: Sequence[Node] = ()
    optional: Sequence[Node] = ()
    other: Node | None = None

    @classmethod
    def of(cls, required: Sequence[Node], optional: Sequence[Node], other: Node | None) -> Node:
        if not optional and not other:
            return tree.sequence(required)
        every = tree.either([*required, *optional, *filter(None, [other])])
        return cls(every, int(bool(required)), None, False, required, optional, other)


@dataclass(frozen=True)
class Grammar:
    """Rules by name. Their leaves are characters, `Call`s, `Terminal`s, `Tokens` and `Value`s."""

    rules: dict[str, Node]
    start: str
    # What may stand between terminals.
    ignored: Node = tree.NOTHING

    def nodes(self) -> Iterator[Node]:
        return tree.walk(tree.Sequence(tuple(self.rules.values())))

    def holds(self, *kinds: type[Node]) -> bool:
        return any(isinstance(node, kinds) for node in self.nodes())

    def with_leaves(self, change: Callable[[Node], Node]) -> "Grammar":
        @cache
        def visit(node: Node) -> Node:
            return tree.rebuild(node, visit) if node.children else change(node)

        rules = {name: visit(body) for name, body in self.rules.items()}
        return Grammar(rules, self.start, self.ignored)

    def spelled_out(self) -> "Grammar":
        """The same language, with what is ignored written before each terminal and at the end."""
        gap = tree.repeat(Terminal(self.ignored), 0, None)
        if self.ignored is tree.NOTHING:
            return self
        rules = self.with_leaves(
            lambda leaf: leaf if isinstance(leaf, Call | tree.Group) else tree.sequence([gap, leaf])
        ).rules
        return Grammar({**rules, "": tree.sequence([Call(self.start), gap])}, "")

    def as_expression(self) -> Node | None:
        """The whole language as one expression, if it has no recursion, tokens or schemas."""
        if self.holds(Tokens, Value):
            return None
        whole = self.spelled_out()
        uses = {name: [call.name for call in calls(body)] for name, body in whole.rules.items()}
        try:
            order = list(graphlib.TopologicalSorter(uses).static_order())
        except graphlib.CycleError:
            return None
        inlined: dict[str, Node] = {}

        def inline(node: Node) -> Node:
            if isinstance(node, Call):
                return inlined[node.name]
            return node.pattern if isinstance(node, Terminal) else tree.rebuild(node, inline)

        for name in order:
            inlined[name] = inline(whole.rules[name])
        return inlined[whole.start]


def prefixed(grammar: Grammar, prefix: str) -> Grammar:
    """Its rules under names that another grammar can take in."""
    rules = grammar.with_leaves(
        lambda leaf: Call(prefix + leaf.name) if isinstance(leaf, Call) else leaf
    ).rules
    return Grammar({prefix + name: body for name, body in rules.items()}, prefix + grammar.start)


def calls(node: Node) -> list[Call]:
    return [part for part in tree.walk(node) if isinstance(part, Call)]


def rules_that(grammar: Grammar, test: Callable[[Node, set[str]], bool]) -> set[str]:
    """The least fixed point: the rules whose bodies pass `test`, given those found so far."""
    users: dict[str, set[str]] = {name: set() for name in grammar.rules}
    for name, body in grammar.rules.items():
        for call in calls(body):
            users[call.name].add(name)
    found: set[str] = set()
    waiting = set(grammar.rules)
    while waiting:
        name = waiting.pop()
        if test(grammar.rules[name], found):
            found.add(name)
            waiting |= users[name] - found
    return found


def derives(node: Node, rules: set[str], leaf: Callable[[Node], bool]) -> bool:
    """Whether `node` can be expanded into `rules` and leaves that pass the test."""
    match node:
        case Call():
            return node.name in rules
        case tree.Sequence():
            return all(derives(item, rules, leaf) for item in node.items)
        case tree.Either():
            return any(derives(item, rules, leaf) for item in node.items)
        case tree.Repeat():
            return node.min_count == 0 or derives(node.body, rules, leaf)
    return leaf(node)


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    near = get_close_matches(name, list(known), n=1)
    return f"did you mean {near[0]!r}?" if near else otherwise


def assemble(
    start: str, body_of: Callable[[Call], Node], places: dict[str, int], source: Scanner
) -> dict[str, Node]:
    """The rules that `start` leads to. Refuses one that is missing or never ends."""
    if start not in places:
        raise source.error(f"the grammar has no rule {start!r}; give its first rule that name", 0)
    rules: dict[str, Node] = {}
    waiting = [Call(start)]
    while waiting:
        call = waiting.pop()
        if call.name not in rules:
            rules[call.name] = body_of(call)
            waiting += calls(rules[call.name])
    ending = rules_that(Grammar(rules, start), lambda body, done: derives(body, done, bool))
    if endless := [name for name in rules if name not in ending]:
        # Blame a rule that is endless by itself, not one that only leads to it.
        name, seen = endless[0], set()
        while name not in seen:
            seen.add(name)
            name = next((c.name for c in calls(rules[name]) if c.name not in ending), name)
        problem = f"no text matches rule {name!r}; give it an alternative that can end"
        raise source.error(problem, places.get(name, 0))
    return rules


def with_terminals(node: Node) -> Node:
    """Make each stretch of plain text one terminal, so that the lexer cannot split it wrongly."""
    if _is_text(node):
        return node if node is tree.EMPTY else Terminal(node)
    if not isinstance(node, tree.Sequence):
        return tree.rebuild(node, with_terminals)
    return tree.sequence(map(with_terminals, tree.runs(node.items, _is_text)))


def _is_text(node: Node) -> bool:
    return not tree.holds(node, Call, Tokens, Value)

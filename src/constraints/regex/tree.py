"""Expressions over characters: what every regex and grammar is read into."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from triton_stencil.constraints.regex import charsets
from triton_stencil.errors import InvalidRequest


class UnsupportedPattern(InvalidRequest):
    """A valid pattern that no finite automaton of a workable size can hold."""


class Node:
    """A part of an expression. Nodes compare by identity, so that a large one is a cheap key."""

    @property
    def children(self) -> tuple["Node", ...]:
        return ()


@dataclass(eq=False)
class Chars(Node):
    """One character out of a set."""

    ranges: charsets.Ranges


@dataclass(eq=False)
class Group(Node):
    """A node with several children."""

    items: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.items


@dataclass(eq=False)
class Wrapper(Node):
    """A node with one child."""

    body: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.body,)


class Sequence(Group):
    """Its items, one after another."""


class Either(Group):
    """The texts that any item matches."""


class Both(Group):
    """The texts that every item matches."""


class Not(Wrapper):
    """The texts that the body does not match."""


@dataclass(eq=False)
class Repeat(Wrapper):
    """Its body, repeated. A `max_count` of None is no limit."""

    min_count: int
    max_count: int | None
    lazy: bool = False


@dataclass(eq=False)
class Look(Wrapper):
    """A look-ahead or a look-behind."""

    behind: bool
    negated: bool


EMPTY = Sequence(())
NOTHING = Either(())
ANY_CHARACTER = Chars(charsets.EVERY)
ANY_TEXT = Repeat(ANY_CHARACTER, 0, None)
START = Look(ANY_CHARACTER, behind=True, negated=True)
END = Look(ANY_CHARACTER, behind=False, negated=True)


def chars(ranges: charsets.Ranges) -> Node:
    return Chars(ranges) if ranges else NOTHING


def literal(text: str) -> Node:
    return sequence(chars(charsets.of(character)) for character in text)


def sequence(items: Iterable[Node]) -> Node:
    flat = [
        part for item in items for part in (item.items if isinstance(item, Sequence) else [item])
    ]
    if NOTHING in flat:
        return NOTHING
    return Sequence(tuple(flat)) if len(flat) > 1 else flat[0] if flat else EMPTY


def either(items: Iterable[Node]) -> Node:
    flat = [part for item in items for part in (item.items if isinstance(item, Either) else [item])]
    singles = [item for item in flat if isinstance(item, Chars)]
    if len(singles) > 1:
        merged = Chars(charsets.union(span for item in singles for span in item.ranges))
        flat = [merged, *(item for item in flat if not isinstance(item, Chars))]
    flat = list(dict.fromkeys(flat))
    return Either(tuple(flat)) if len(flat) > 1 else flat[0] if flat else NOTHING


def both(items: Iterable[Node]) -> Node:
    flat = [part for item in items for part in (item.items if isinstance(item, Both) else [item])]
    flat = [item for item in flat if item is not ANY_TEXT]
    if NOTHING in flat:
        return NOTHING
    return Both(tuple(flat)) if len(flat) > 1 else flat[0] if flat else ANY_TEXT


def repeat(body: Node, min_count: int, max_count: int | None, lazy: bool = False) -> Node:
    if max_count == 0 or body is EMPTY:
        return EMPTY
    if body is NOTHING:
        return NOTHING if min_count else EMPTY
    return body if min_count == max_count == 1 else Repeat(body, min_count, max_count, lazy)


def containing(body: Node) -> Node:
    return sequence([ANY_TEXT, body, ANY_TEXT])


def shortest(body: Node) -> Node:
    """The matches that do not start with a shorter match."""
    return both([body, Not(sequence([body, ANY_CHARACTER, ANY_TEXT]))])


def runs(items: Iterable[Node], test: Callable[[Node], bool]) -> list[Node]:
    """`items`, with neighbours that pass the test joined into one sequence."""
    joined: list[Node] = []
    for passes, group in groupby(items, test):
        run = list(group)
        joined += [sequence(run)] if passes else run
    return joined


def as_literal(node: Node) -> str | None:
    """The one text that `node` matches, if it is written as such."""
    characters = []
    for item in node.items if isinstance(node, Sequence) else [node]:
        if not isinstance(item, Chars) or item.ranges[0][0] != item.ranges[-1][1]:
            return None
        characters.append(chr(item.ranges[0][0]))
    return "".join(characters)


def walk(node: Node) -> Iterator[Node]:
    """Each node once, even where it is shared."""
    seen, waiting = {node}, [node]
    while waiting:
        node = waiting.pop()
        yield node
        for child in node.children:
            if child not in seen:
                seen.add(child)
                waiting.append(child)


def holds(node: Node, *kinds: type[Node]) -> bool:
    return any(isinstance(part, kinds) for part in walk(node))


def rebuild(node: Node, change: Callable[[Node], Node]) -> Node:
    """`node` with `change` applied to each of its children."""
    children = tuple(map(change, node.children))
    if children == node.children:
        return node
    match node:
        case Sequence():
            return sequence(children)
        case Either():
            return either(children)
        case Both():
            return both(children)
        case Repeat():
            return repeat(children[0], node.min_count, node.max_count, node.lazy)
        case Wrapper():
            return replace(node, body=children[0])
    return node


def lengths(node: Node) -> tuple[float, float]:
    """Bounds that the length of every match lies within."""
    match node:
        case Chars():
            return 1, 1
        case Look():
            return 0, 0
        case Repeat():
            min_length, max_length = lengths(node.body)
            times = math.inf if node.max_count is None else node.max_count
            return min_length * node.min_count, max_length and max_length * times
        case Group() if node.items:
            lows, highs = zip(*map(lengths, node.items), strict=True)
            if isinstance(node, Sequence):
                return sum(lows), sum(highs)
            return (max(lows), min(highs)) if isinstance(node, Both) else (min(lows), max(highs))
        case Group():
            return 0, 0
    return 0, math.inf


def matches_empty(node: Node) -> bool:
    """For a node without look-arounds."""
    match node:
        case Sequence() | Both():
            return all(map(matches_empty, node.items))
        case Either():
            return any(map(matches_empty, node.items))
        case Repeat():
            return node.min_count == 0 or matches_empty(node.body)
        case Not():
            return not matches_empty(node.body)
    return False

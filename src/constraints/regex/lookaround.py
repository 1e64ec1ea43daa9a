"""Rewrites anchors and look-arounds as intersections, which llguidance can enforce."""

from contextlib import suppress
from itertools import groupby

from triton_stencil.constraints.regex import tree
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.tree import Look, Node, UnsupportedPattern

MAX_PATHS = 64


class _Entangled(Exception):
    """A look-around cannot be rewritten as an intersection, so it needs an automaton."""


def without_looks(node: Node) -> Node:
    """An expression for the texts that `node` matches whole. Raises `UnsupportedPattern`."""
    return _merged(_rewritten(node))


def _merged(node: Node) -> Node:
    """Join an intersection's uncounted conditions, such as a password's, into one automaton.

    llguidance runs out of steps when it has to show that several can be met within a count.
    """
    if not tree.holds(node, tree.Both):
        return node
    node = tree.rebuild(node, _merged)
    if isinstance(node, tree.Both):
        small = [item for item in node.items if not _counts_far(item)]
        negated = any(isinstance(item, tree.Not) for item in small)
        if (len(small) > 1 and len(node.items) > 2) or (negated and len(small) < len(node.items)):
            with suppress(UnsupportedPattern):
                joint = flatten(tree.both(small))
                return tree.both([joint, *(item for item in node.items if item not in small)])
    return node


def _counts_far(node: Node) -> bool:
    repeats = (part for part in tree.walk(node) if isinstance(part, tree.Repeat))
    return any((repeat.max_count or repeat.min_count) > 3 for repeat in repeats)


def _rewritten(node: Node) -> Node:
    try:
        return _resolve(node, from_start=True)
    except _Entangled:
        return _split_and_flatten(node)


def _split_and_flatten(node: Node) -> Node:
    """Leading look-aheads get automata of their own, as a joint one multiplies their states."""
    items = list(node.items) if isinstance(node, tree.Sequence) else [node]
    if items[:2] == [tree.ANY_TEXT, tree.START]:
        del items[0]
    if items[0] is tree.START:
        del items[0]
    first = items[0]
    if not isinstance(first, Look) or first.behind or first is tree.END:
        return flatten(node)
    ahead = _rewritten(tree.sequence([first.body, tree.ANY_TEXT]))
    return _meeting(_rewritten(tree.sequence(items[1:])), ahead, first.negated)


def _resolve(node: Node, from_start: bool) -> Node:
    return tree.either(_join(_behind_first(path), from_start) for path in _paths(node))


def _paths(node: Node) -> list[list[Node]]:
    """Multiply alternatives out until every look-around stands in a plain sequence."""
    if isinstance(node, Look) or not tree.holds(node, Look):
        return [[node]]
    match node:
        case tree.Either():
            plain = [item for item in node.items if not tree.holds(item, Look)]
            looking = [path for item in node.items if item not in plain for path in _paths(item)]
            return [[tree.either(plain)], *looking] if plain else looking
        case tree.Repeat(max_count=1):
            return [[], *_paths(node.body)]
        case tree.Repeat() if tree.lengths(node.body)[1] == 0:
            return _paths(node.body) if node.min_count else [[]]
        case tree.Repeat() if all(map(_looks_only_within, _paths(node.body))):
            return [[tree.rebuild(node, lambda body: _resolve(body, from_start=False))]]
        case tree.Sequence():
            paths: list[list[Node]] = [[]]
            for item in node.items:
                tails = _paths(item)
                paths = [path + tail for path in paths for tail in tails]
                if len(paths) > MAX_PATHS:
                    raise _Entangled
            return paths
    raise _Entangled


def _looks_only_within(path: list[Node]) -> bool:
    for place, item in enumerate(path):
        if isinstance(item, Look):
            side = tree.sequence(path[:place] if item.behind else path[place + 1 :])
            if tree.holds(item.body, Look) or tree.lengths(side)[0] < tree.lengths(item.body)[1]:
                return False
    return True


def _behind_first(path: list[Node]) -> list[Node]:
    runs = groupby(path, key=lambda item: isinstance(item, Look))
    return [
        item
        for _, run in runs
        for item in sorted(run, key=lambda item: isinstance(item, Look) and not item.behind)
    ]


def _join(path: list[Node], from_start: bool) -> Node:
    before: list[Node] = []
    for place, item in enumerate(path):
        if not isinstance(item, Look):
            before.append(item)
            continue
        so_far = tree.sequence(before)
        if item.behind:
            before = [_ending(so_far, item, from_start)]
            continue
        still_at_start = from_start and so_far is tree.EMPTY
        rest = _join(path[place + 1 :], still_at_start)
        if item is tree.END:
            return so_far if tree.matches_empty(rest) else tree.NOTHING
        ahead = _resolve(tree.sequence([item.body, tree.ANY_TEXT]), still_at_start)
        return tree.sequence([so_far, _meeting(rest, ahead, item.negated)])
    return tree.sequence(before)


def _ending(so_far: Node, look: Look, from_start: bool) -> Node:
    inner = [part for part in tree.walk(look.body) if isinstance(part, Look)]
    sees_enough = from_start or (
        not inner and tree.lengths(so_far)[0] >= tree.lengths(look.body)[1]
    )
    if not sees_enough or not all(part.behind for part in inner):
        raise _Entangled
    if look is tree.START:
        return tree.EMPTY if tree.matches_empty(so_far) else tree.NOTHING
    ending = _resolve(tree.sequence([tree.ANY_TEXT, look.body]), from_start)
    return _meeting(so_far, ending, look.negated)


def _meeting(node: Node, condition: Node, negated: bool) -> Node:
    if node is tree.EMPTY:
        return node if tree.matches_empty(condition) != negated else tree.NOTHING
    return tree.both([node, tree.Not(condition) if negated else condition])

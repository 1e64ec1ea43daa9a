"""A parser for a list of choices. The requests of a plan share what it has worked out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from triton_stencil.matching.engines import Parser

# For each plan. Past it, requests work out their own steps.
MOST_BYTES = 1 << 20
_NODE_BYTES = 500


@dataclass(slots=True)
class _Node:
    """The state after some tokens."""

    token: int
    forced: list[int]
    is_whole: bool
    is_finished: bool
    # The places and values of the mask's words that are not zero.
    mask: tuple[Any, Any] | None = None
    children: dict[int, "_Node"] = field(default_factory=dict)


class ChoiceTree:
    """The ways that answers have taken. Timing could reveal them, so it must hold no free text."""

    def __init__(self, new_parser: Callable[[], Parser]) -> None:
        self._new_parser = new_parser
        self._root = _node_at(new_parser(), -1)
        self._room = MOST_BYTES

    def new_parser(self) -> "ChoiceParser":
        return ChoiceParser(self._new_parser(), self, self._root)

    def makes_room(self, size: int) -> bool:
        if fits := size <= self._room:
            self._room -= size
        return fits


class ChoiceParser:
    """A `Parser` that walks the tree, and moves the grammar's parser only where the tree ends."""

    def __init__(self, parser: Parser, tree: ChoiceTree, root: _Node) -> None:
        self._parser = parser
        self._tree = tree
        self._path = [root]
        self._fed = 0  # How many tokens of the path the parser has.

    def consume(self, token: int) -> bool:
        children = self._path[-1].children
        if (node := children.get(token)) is None:
            if not (parser := self._in_place()).consume(token):
                return False
            node = _node_at(parser, token)
            self._fed += 1
            if self._may_share(_NODE_BYTES + 40 * len(node.forced)):
                children[token] = node
        self._path.append(node)
        return True

    def rollback(self, count: int) -> None:
        kept = len(self._path) - 1 - count
        del self._path[kept + 1 :]
        if self._fed > kept:
            self._parser.rollback(self._fed - kept)
            self._fed = kept

    def fill_mask(self, row: Any) -> None:
        node = self._path[-1]
        if node.mask:
            row.fill(0)
            row[node.mask[0]] = node.mask[1]
            return
        self._in_place().fill_mask(row)
        places = row.nonzero()[0]
        if self._may_share(_NODE_BYTES + 2 * places.nbytes):
            node.mask = places, row[places]

    def forced_tokens(self, recent: Sequence[int]) -> list[int]:
        return self._path[-1].forced

    def forced_bytes(self) -> bytes:
        return self._in_place().forced_bytes()

    def is_whole(self) -> bool:
        return self._path[-1].is_whole

    def is_finished(self) -> bool:
        return self._path[-1].is_finished

    def failure(self) -> str:
        return self._parser.failure()

    def _may_share(self, size: int) -> bool:
        return not self.failure() and self._tree.makes_room(size)

    def _in_place(self) -> Parser:
        for node in self._path[self._fed + 1 :]:
            if not self._parser.consume(node.token):
                raise RuntimeError("the grammar has refused a token that it took before")
            self._fed += 1
        return self._parser


def _node_at(parser: Parser, token: int) -> _Node:
    return _Node(token, parser.forced_tokens(()), parser.is_whole(), parser.is_finished())

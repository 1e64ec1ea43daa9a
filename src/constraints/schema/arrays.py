"""Writes an array shape as Lark rules."""

from collections.abc import Callable, Iterator
from itertools import product

from triton_stencil.constraints.schema.any_order import Brackets
from triton_stencil.constraints.schema.grammar import LarkBuilder, Symbols
from triton_stencil.constraints.schema.intersection import both
from triton_stencil.constraints.schema.negation import negation
from triton_stencil.constraints.schema.shapes import Array, SchemaNode, SchemaPath, pointer
from triton_stencil.errors import InvalidRequest

MAX_STATES = 20_000

# How many items are written, and how many of them fit each `ItemCount`.
_State = tuple[int, tuple[int, ...]]


class ArrayWriter:
    """Writes a rule for each state of an array, as far as its keywords tell states apart."""

    def __init__(
        self,
        shape: Array,
        grammar: LarkBuilder,
        marks: Brackets,
        symbol: Callable[[SchemaNode], str],
    ) -> None:
        self._shape = shape
        self._grammar = grammar
        self._marks = marks
        self._symbol = symbol
        self._names: dict[_State, str] = {}
        self._pending: list[_State] = []
        # Positions from here on differ only in how many more items may follow.
        self._uniform_from = max(
            [len(shape.prefix), *[item_count.start for item_count in shape.item_counts]]
        )
        # The symbols used at each position of the prefix, then at all later ones.
        self.items: list[dict[str, None]] = [{} for _ in range(len(shape.prefix) + 1)]

    def alternatives(self, place: SchemaPath) -> list[Symbols]:
        start = (0, (0,) * len(self._shape.item_counts))
        options = [self._marks.open + rest for rest in self._continuations(start, ())]
        for state in self._pending:
            if len(self._pending) > MAX_STATES:
                raise InvalidRequest(
                    f"{pointer(place)}: too many items to count; "
                    "lower minItems, maxItems, minContains or maxContains"
                )
            self._grammar.rules[self._names[state]] = self._continuations(state, self._marks.comma)
        return options

    def _continuations(self, state: _State, comma: Symbols) -> list[Symbols]:
        shape, (position, counts) = self._shape, state
        counts_reached = all(
            n >= item_count.min_count
            for n, item_count in zip(counts, shape.item_counts, strict=True)
        )
        room = None if shape.max_items is None else shape.max_items - position
        options: list[Symbols] = []
        if counts_reached and position >= shape.min_items:
            options.append(self._marks.close if comma else self._marks.close_empty)
        steps = list(self._steps(state)) if room != 0 else []
        steady = counts_reached and position >= self._uniform_from and len(steps) == 1
        for node, after in steps:
            symbol = self._symbol(node)
            self.items[min(position, len(shape.prefix))][symbol] = None
            item = (symbol,)
            if steady and after == counts:
                run = self._grammar.separated(
                    item, self._marks.comma, shape.min_items - position, room
                )
                options.append((*comma, *run, *self._marks.close))
            else:
                options.append((*comma, *item, self._name(position + 1, after)))
        return options

    def _steps(self, state: _State) -> Iterator[tuple[SchemaNode, tuple[int, ...]]]:
        """What the next item can be, each with the counts that it leads to."""
        position, counts = state
        ways: list[list[tuple[SchemaNode | None, int]]] = []
        for item_count, count in zip(self._shape.item_counts, counts, strict=True):
            if position < item_count.start or (
                item_count.max_count is None and count >= item_count.min_count
            ):
                ways.append([(None, count)])
                continue
            missed = None if item_count.max_count is None else negation(item_count.item)
            hit = [(item_count.item, count + 1)] if count != item_count.max_count else []
            ways.append([(missed, count), *hit])
        for way in product(*ways):
            node = self._shape.item(position)
            for condition, _ in way:
                node = both(node, condition) if condition else node
            if not node.is_known_empty():
                yield node, tuple(count for _, count in way)

    def _name(self, position: int, counts: tuple[int, ...]) -> str:
        if self._shape.max_items is None:
            position = min(position, max(self._uniform_from, self._shape.min_items))
        state = (position, counts)
        if state not in self._names:
            self._names[state] = self._grammar.rule()
            self._pending.append(state)
        return self._names[state]

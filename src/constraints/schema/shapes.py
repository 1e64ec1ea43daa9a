"""A set of JSON values, as a union of shapes: one type each, with no keyword that combines."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import count
from typing import NamedTuple

Rational = int | Fraction
# A JSON pointer as a linked list, so that the text is built only when a message needs it.
SchemaPath = tuple[()] | tuple["SchemaPath", str | int]
# Keywords that were too costly to apply, with their places. A shape with any is too wide.
Unchecked = tuple[str, ...]
# Each clause holds if one of its keys is present (True) or absent (False).
Clauses = frozenset[frozenset[tuple[str, bool]]]


def pointer(place: SchemaPath) -> str:
    steps = []
    while place:
        place, step = place
        steps.append("/" + str(step).replace("~", "~0").replace("/", "~1"))
    return "#" + "".join(reversed(steps))


class Circular(Exception):
    """A node's shapes were needed in order to work them out."""

    def __init__(self, place: SchemaPath) -> None:
        self.place = place


class SchemaNode:
    """A subschema. Its shapes are worked out on first use, which lets schemas recur."""

    __slots__ = ("_busy", "_make", "_shapes", "joins", "negation", "parts", "place", "serial")
    _serials = count()

    def __init__(self, make: Callable[[], "Shapes"], place: SchemaPath = ()) -> None:
        self._make = make
        self._shapes: Shapes | None = None
        self._busy = False
        self.place = place
        self.serial = next(self._serials)
        # Equal intersections and negations are one node, or a recursive schema would never end.
        self.parts: tuple[SchemaNode, ...] = (self,)
        self.joins: dict[frozenset[SchemaNode], SchemaNode] = {}
        self.negation: SchemaNode | None = None

    @classmethod
    def of(cls, *shapes: "Shape") -> "SchemaNode":
        return cls(lambda: shapes)

    @property
    def is_subschema(self) -> bool:
        """Whether the user wrote it: it is no intersection or negation of others."""
        is_negation = self.negation is not None and self.negation.serial < self.serial
        return bool(self.place) and len(self.parts) == 1 and not is_negation

    def shapes(self) -> "Shapes":
        if self._shapes is None:
            if self._busy:
                raise Circular(self.place)
            self._busy = True
            try:
                self._shapes = self._make()
            finally:
                self._busy = False
        return self._shapes

    def is_known_empty(self) -> bool:
        try:
            return not self.shapes()
        except Circular:
            return False


ANYTHING: SchemaNode = SchemaNode(lambda: EVERY_SHAPE)
NOTHING = SchemaNode.of()
ANYTHING.negation, NOTHING.negation = NOTHING, ANYTHING


class LiteralName(NamedTuple):
    text: str
    unchecked: Unchecked = ()


class Bound(NamedTuple):
    value: Rational
    exclusive: bool = False


class Number(NamedTuple):
    values: tuple[Rational, ...] | None = None  # When set, no other field narrows it.
    excluded: frozenset[Rational] = frozenset()
    low: Bound | None = None
    high: Bound | None = None
    step: Rational | None = None  # 1 for an integer.
    avoided_steps: frozenset[Rational] = frozenset()
    unchecked: Unchecked = ()


class StringTest(NamedTuple):
    """A `pattern` or a `format` that a string must pass, or must fail."""

    keyword: str
    argument: str
    passes: bool = True


class String(NamedTuple):
    values: tuple[str, ...] | None = None  # When set, no other field narrows it.
    excluded: frozenset[str] = frozenset()
    min_length: int = 0
    max_length: int | None = None
    tests: frozenset[StringTest] = frozenset()
    unchecked: Unchecked = ()


class ItemCount(NamedTuple):
    """How many of the items from `start` on must fit `item`."""

    item: SchemaNode
    min_count: int = 1
    max_count: int | None = None
    start: int = 0


class Array(NamedTuple):
    prefix: tuple[SchemaNode, ...] = ()
    rest: SchemaNode = ANYTHING
    min_items: int = 0
    max_items: int | None = None
    unique: bool | None = None  # False asks for a duplicate.
    item_counts: tuple[ItemCount, ...] = ()
    # For `unevaluatedItems`: the leading items, and the others, that some keyword has judged.
    evaluated_prefix: int = 0
    evaluated: tuple[SchemaNode, ...] = ()
    unchecked: Unchecked = ()

    def item(self, position: int) -> SchemaNode:
        return self.prefix[position] if position < len(self.prefix) else self.rest


class Member(NamedTuple):
    key: SchemaNode
    value: SchemaNode


class Object(NamedTuple):
    properties: Mapping[
        str, SchemaNode
    ] = {}  # Declared keys, in order. `rules` are already applied.
    required: Mapping[str, None] = {}  # An ordered set.
    rules: tuple[Member, ...] = ()  # Every key that fits has a value that fits.
    witnesses: tuple[Member, ...] = ()  # Some key that fits has a value that fits.
    clauses: Clauses = frozenset()
    min_properties: int = 0
    max_properties: int | None = None
    # Subtracted last: once undeclared keys are ruled out, few ways to differ remain.
    excluded: tuple[SchemaNode, ...] = ()
    # Undeclared keys are written if a schema invites them, or if none lists its properties.
    declares_keys: bool = False
    explicitly_open: bool = False
    evaluated: tuple[SchemaNode, ...] = ()  # For `unevaluatedProperties`.
    unchecked: Unchecked = ()
    has_properties: bool = False  # Even an empty one, which lists no keys.


Shape = LiteralName | Number | String | Array | Object
Shapes = tuple[Shape, ...]

NULL, TRUE, FALSE = LiteralName("null"), LiteralName("true"), LiteralName("false")
ANY_NUMBER, ANY_STRING, ANY_ARRAY, ANY_OBJECT = Number(), String(), Array(), Object()
EVERY_SHAPE: Shapes = (ANY_OBJECT, ANY_ARRAY, ANY_STRING, ANY_NUMBER, TRUE, FALSE, NULL)


def leave_unchecked(shape: Shape, reasons: Unchecked) -> Shape:
    return shape._replace(unchecked=tuple(dict.fromkeys(shape.unchecked + reasons)))


def smaller(a: int | None, b: int | None) -> int | None:
    """The tighter of two upper limits."""
    return a if b is None else b if a is None else min(a, b)

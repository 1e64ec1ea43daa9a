"""The compiler's normal form: a set of JSON values, as a union of shapes.

A shape is one JSON type with its own constraints. `allOf`, `anyOf`, `oneOf`, `not` and `if` become
intersections, unions and differences of shapes.
"""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from itertools import count
from typing import NamedTuple

Rational = int | Fraction
# A JSON pointer as a linked list, so that the text is built only when a message needs it.
SchemaPath = tuple[()] | tuple["SchemaPath", str | int]
# Notes on keywords that were too costly to apply. A shape with any allows more than its schema.
Unchecked = tuple[str, ...]
# Conditions on which keys an object has, as from `dependentRequired`, in conjunctive normal form.
# All clauses must hold. A clause holds if one of its keys is present (True) or absent (False).
Clauses = frozenset[frozenset[tuple[str, bool]]]


def json_pointer(steps: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def pointer(place: SchemaPath) -> str:
    steps = []
    while place:
        place, step = place
        steps.append(step)
    return "#" + json_pointer(reversed(steps))


class Circular(Exception):
    """A schema is defined by itself, with no property or item in between."""

    def __init__(self, place: SchemaPath) -> None:
        self.place = place


class SchemaNode:
    """A subschema, as a union of shapes. They are worked out on first use, so schemas can recur."""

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
    """`true`, `false` or `null`."""

    text: str
    unchecked: Unchecked = ()


class Bound(NamedTuple):
    """A minimum or a maximum."""

    value: Rational
    exclusive: bool = False


class Number(NamedTuple):
    """The numbers that are listed, or else that are within bounds and a multiple of `step`."""

    values: tuple[Rational, ...] | None = None  # When set, no other field narrows it.
    excluded: frozenset[Rational] = frozenset()
    low: Bound | None = None
    high: Bound | None = None
    step: Rational | None = None  # `multipleOf`, which is 1 for an integer.
    avoided_steps: frozenset[Rational] = frozenset()  # From a negated `multipleOf`.
    unchecked: Unchecked = ()


class StringTest(NamedTuple):
    """A `pattern` or a `format` that a string must pass, or must fail."""

    keyword: str
    argument: str
    passes: bool = True


class String(NamedTuple):
    """The strings that are listed, or else that have a length and pass some tests."""

    values: tuple[str, ...] | None = None  # When set, no other field narrows it.
    excluded: frozenset[str] = frozenset()
    min_length: int = 0
    max_length: int | None = None
    tests: frozenset[StringTest] = frozenset()
    unchecked: Unchecked = ()


class ItemCount(NamedTuple):
    """`contains` with its bounds: how many of the items from `start` on must fit `item`."""

    item: SchemaNode
    min_count: int = 1
    max_count: int | None = None
    start: int = 0


class Array(NamedTuple):
    """Arrays whose first items fit `prefix`, and whose other items fit `rest`."""

    prefix: tuple[SchemaNode, ...] = ()
    rest: SchemaNode = ANYTHING
    min_items: int = 0
    max_items: int | None = None
    unique: bool | None = None  # False asks for a duplicate.
    item_counts: tuple[ItemCount, ...] = ()
    # For `unevaluatedItems`: how many leading items, and which others, a keyword has evaluated.
    evaluated_prefix: int = 0
    evaluated: tuple[SchemaNode, ...] = ()
    unchecked: Unchecked = ()

    def item(self, position: int) -> SchemaNode:
        return self.prefix[position] if position < len(self.prefix) else self.rest


class Member(NamedTuple):
    """A schema for keys, and a schema for their values."""

    key: SchemaNode
    value: SchemaNode


class Object(NamedTuple):
    """A set of objects.

    A witness is a member that must exist though its key is not fixed. It comes from a negation:
    "not all values are strings" means that some member has another value.
    """

    # The declared keys, in order. `rules` are already applied to them.
    properties: Mapping[str, SchemaNode] = {}
    required: Mapping[str, None] = {}  # An ordered set.
    rules: tuple[Member, ...] = ()  # Every key that fits has a value that fits.
    witnesses: tuple[Member, ...] = ()  # Some key that fits has a value that fits.
    clauses: Clauses = frozenset()
    min_properties: int = 0
    max_properties: int | None = None
    # Schemas that the object must not fit. They are subtracted last, in `normalize`, because few
    # ways to differ from them remain once undeclared keys are ruled out.
    excluded: tuple[SchemaNode, ...] = ()
    # The model may write undeclared keys only if no schema declares any, or if one asks for them,
    # as by `additionalProperties` or `patternProperties`.
    declares_keys: bool = False
    explicitly_open: bool = False
    evaluated: tuple[SchemaNode, ...] = ()  # The keys that `unevaluatedProperties` skips.
    unchecked: Unchecked = ()
    has_properties: bool = False  # Whether `properties` is there at all, even if empty.


Shape = LiteralName | Number | String | Array | Object
Shapes = tuple[Shape, ...]

NULL, TRUE, FALSE = LiteralName("null"), LiteralName("true"), LiteralName("false")
ANY_NUMBER, ANY_STRING, ANY_ARRAY, ANY_OBJECT = Number(), String(), Array(), Object()
EVERY_SHAPE: Shapes = (ANY_OBJECT, ANY_ARRAY, ANY_STRING, ANY_NUMBER, TRUE, FALSE, NULL)


def leave_unchecked(shape: Shape, reasons: Unchecked) -> Shape:
    """Mark the shape as wider than the schema, so that only the final check enforces the rest."""
    return shape._replace(unchecked=tuple(dict.fromkeys(shape.unchecked + reasons)))


def smaller(a: int | None, b: int | None) -> int | None:
    """The tighter of two upper limits."""
    return a if b is None else b if a is None else min(a, b)

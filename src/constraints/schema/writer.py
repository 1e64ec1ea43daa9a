"""Writes `SchemaNode`s as Lark rules.

Objects and arrays wait in a queue, so a long chain of references does not exhaust the stack.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from triton_stencil.constraints.schema.arrays import ArrayWriter
from triton_stencil.constraints.schema.grammar import DEAD, LarkBuilder, Symbols, literal
from triton_stencil.constraints.schema.intersection import both, intersect, value_of
from triton_stencil.constraints.schema.literals import Literals
from triton_stencil.constraints.schema.normalize import ObjectNormalizer
from triton_stencil.constraints.schema.numbers import PADDED, number_terminal
from triton_stencil.constraints.schema.objects import (
    MAX_OPTIONAL_KEYS,
    KeyClass,
    ObjectWriter,
    UnnamedMembers,
    key_classes,
    trackable_keys,
)
from triton_stencil.constraints.schema.shapes import (
    NOTHING,
    Array,
    LiteralName,
    Number,
    Object,
    SchemaNode,
    SchemaPath,
    Shape,
    Shapes,
    String,
    pointer,
    smaller,
)
from triton_stencil.constraints.schema.strings import is_endless, string_terminal
from triton_stencil.constraints.schema.style import punctuation
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.guard_rules import ENDLESS, Site
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.spelling.outline import AS_WRITTEN
from triton_stencil.matching.walker import TooComplex

MAX_BRANCHES = 900  # llguidance follows at most 2,000 items at a time.
MAX_COUNTED_ITEMS = 500


class FiniteContainer(NamedTuple):
    """A set or a map whose members must differ, and which may therefore run out of them.

    `language` numbers the texts that a member can be. Once they are counted, `limit_to` writes the
    container's rule again with that many members at most.
    """

    language: int
    min_count: int
    limit_to: Callable[[int], object]


class SchemaWriter:
    """Builds one schema's grammar, and collects what the guard and the plan's notes need."""

    def __init__(self, style: JsonStyle) -> None:
        self.grammar = LarkBuilder()
        self.marks = punctuation(style, self.grammar)
        self.symbols: dict[SchemaNode, str] = {}
        self.notes: dict[str, None] = {}
        self.withhold = False
        self.key_lists: dict[tuple[str, ...], None] = {}
        self.has_optional_keys = False
        # The children that a value cannot do without, to say why a schema is unsatisfiable.
        self.needs: dict[SchemaNode, list[SchemaNode]] = {}
        # For the guard.
        self.may_repeat_keys = False
        self.sites: dict[str, Site] = {}
        self.shapes_of: dict[str, list[str]] = {}
        self.languages: dict[tuple[str, ...], int] = {}
        self.finite_containers: list[FiniteContainer] = []
        self.short_arrays: set[str] = set()
        # Definitions of number terminals that replace their plain ones: in the outline grammar, and
        # in the guard's grammar.
        self.outlined: dict[str, str] = {}
        self.unpadded: dict[str, str] = {}

        self._literals = Literals()
        self._objects = ObjectWriter(self.grammar, self.marks, self._literals)
        self._normalizer = ObjectNormalizer(style.disable_additional_properties)
        self._numbers: dict[Number, str] = {}
        self._queue: list[SchemaNode] = []

    def write(self, root: SchemaNode) -> str:
        start = self._symbol(root)
        for node in self._queue:
            self._define(node)
        return start

    def _symbol(self, node: SchemaNode) -> str:
        if node not in self.symbols:
            shapes = node.shapes()
            if Object in map(type, shapes) or Array in map(type, shapes):
                self.symbols[node] = self.grammar.rule()
                self._queue.append(node)
            else:
                scalars = [(self._scalar(shape, node.place),) for shape in shapes]
                [self.symbols[node]] = self.grammar.choice(scalars)
        return self.symbols[node]

    def _define(self, node: SchemaNode) -> None:
        shapes, place = node.shapes(), node.place
        objects = [shape for shape in shapes if isinstance(shape, Object)]
        objects = self._normalizer.normalize(objects, place) if objects else []
        arrays = [shape for shape in shapes if isinstance(shape, Array)]
        if len(objects) + len(arrays) > MAX_BRANCHES:
            raise InvalidRequest(
                f"{pointer(place)}: over {MAX_BRANCHES} alternative objects and arrays; "
                "group them under different keys"
            )
        self.needs[node] = [value_of(shape, key) for shape in objects for key in shape.required]
        self.needs[node] += [shape.item(0) for shape in arrays if shape.min_items]
        scalars = [self._scalar(s, place) for s in shapes if not isinstance(s, Object | Array)]
        containers: list[Object | Array] = [*objects, *arrays]
        name = self.symbols[node]
        if len(containers) == 1 and not scalars:
            names = [name]
        else:
            names = [self.grammar.rule() for _ in containers]
            self.grammar.rules[name] = [(symbol,) for symbol in names + scalars]
        self.shapes_of[name] = names
        for rule, shape in zip(names, containers, strict=True):
            if isinstance(shape, Object):
                self._object(rule, shape, place)
            else:
                self._array(rule, shape, place)

    def leave_to_final_check(self, reasons: Sequence[str]) -> None:
        for reason in reasons:
            self.withhold = True
            self.notes[f"{reason}; left to the final check"] = None

    def _scalar(self, shape: Shape, place: SchemaPath) -> str:
        self.leave_to_final_check(shape.unchecked)
        if isinstance(shape, String):
            return self._string(shape, place)
        if isinstance(shape, Number):
            if shape not in self._numbers:
                self._numbers[shape] = self._number(shape, place)
            return self._numbers[shape]
        return literal(shape.text) if isinstance(shape, LiteralName) else DEAD

    def _string(self, shape: String, place: SchemaPath) -> str:
        try:
            expression, plain, unchecked = string_terminal(shape, self._literals)
        except TooComplex as error:
            raise TooComplex(f"{pointer(place)}: {error}") from None
        if not expression:
            return DEAD
        for what in unchecked:
            self.leave_to_final_check([f"{pointer(place)}: no automaton can hold its {what}"])
        return self.grammar.terminal(expression, plain)

    def _number(self, shape: Number, place: SchemaPath) -> str:
        expression, plain, terminals, exact = number_terminal(shape)
        if not expression:
            return DEAD
        if not exact:
            self.leave_to_final_check([f"{pointer(place)}: no automaton can hold its multipleOf"])
        self.grammar.definitions |= terminals
        self.grammar.plain |= terminals
        name = self.grammar.terminal(expression, plain)
        if shape.values is None and (not shape.step or shape.step % 1):
            self.outlined[name] = f"{plain} | {literal(AS_WRITTEN.decode())}"
            self.unpadded[name] = f"({plain}) & ~{PADDED}"
        return name

    def _language(self, symbols: Sequence[str]) -> int:
        """The number by which the guard knows the texts that these symbols match."""
        return self.languages.setdefault(tuple(symbols), len(self.languages))

    def _array(self, name: str, shape: Array, place: SchemaPath) -> None:
        self.leave_to_final_check(shape.unchecked)
        if shape.unique is False:
            self.leave_to_final_check([f"{pointer(place)}: two items must be equal"])
        if shape.item_counts and (shape.max_items or 0) > max(MAX_COUNTED_ITEMS, shape.min_items):
            shape = shape._replace(max_items=None)
            self.leave_to_final_check([f"{pointer(place)}: too many items to count for maxItems"])

        def limit_to(max_items: int | None) -> list[dict[str, None]]:
            limited = shape._replace(max_items=smaller(shape.max_items, max_items))
            writer = ArrayWriter(limited, self.grammar, self.marks.of_arrays, self._symbol)
            self.grammar.rules[name] = writer.alternatives(place)
            return writer.items

        items = [list(symbols) for symbols in limit_to(None)]
        languages = []
        if smaller(shape.max_items, 2) != 2:
            self.short_arrays.add(name)
        elif shape.unique:
            endless = [_are_endless(shape.item(at).shapes()) for at in range(len(items))]
            languages = [
                ENDLESS if free else self._language(symbols)
                for free, symbols in zip(endless, items, strict=True)
            ]
            if not any(endless):
                every = self._language([symbol for symbols in items for symbol in symbols])
                self.finite_containers.append(FiniteContainer(every, shape.min_items, limit_to))
        named = {str(at): symbols for at, symbols in enumerate(items[:-1])}
        self.sites[name] = Site(False, named, items[-1], languages)

    def _object(self, name: str, shape: Object, place: SchemaPath) -> None:
        self.leave_to_final_check(shape.unchecked)
        classes = key_classes(shape, place)
        nodes = {key: node for key, node in shape.properties.items() if node is not NOTHING}
        if not shape.required.keys() <= nodes.keys():
            return
        if not shape.witnesses:  # Listed names can be written like declared keys.
            nodes |= {key: one.value for one in classes for key in _listed(one.keys)}
            classes = [one._replace(keys=_unlisted(one.keys)) for one in classes]
        values = {key: self._symbol(node) for key, node in nodes.items()}
        named = {key: [symbol] for key, symbol in values.items()}
        self.key_lists[tuple(values)] = None
        self.has_optional_keys |= len(values) > len(shape.required)

        pairs = self._pairs(classes, place)
        members = [self._objects.member(*pair) for pair in pairs]
        keys = [key for key, _ in pairs]
        endless = any(_are_endless(one.keys) for one in classes)
        tied = {key for clause in shape.clauses for key, _ in clause} - shape.required.keys()
        if len(tied) > trackable_keys(shape, True):
            self.leave_to_final_check([f"{pointer(place)}: too many keys depend on each other"])
            shape, tied = shape._replace(clauses=frozenset()), set()
        if len(values) - len(shape.required) > trackable_keys(shape, bool(members)):
            # These are written like undeclared keys, and the guard keeps each from coming twice.
            known = {*shape.required, *tied}
            optional = {key: values.pop(key) for key in list(values) if key not in known}
            if len(optional) > MAX_OPTIONAL_KEYS:
                if pairs:
                    self.notes[f"{pointer(place)}: narrowed to its declared keys"] = None
                members, keys, endless = [self._objects.any_member(optional)], [], False
            else:
                members += [
                    self._objects.member(self._objects.key(k), v) for k, v in optional.items()
                ]
            keys.append(self._scalar(String(tuple(optional)), place))
        witnesses = [
            self._witness(classes, witness.key, witness.value, place) for witness in shape.witnesses
        ]
        member = self.grammar.choice(members)

        def limit_to(max_count: int | None) -> None:
            others = UnnamedMembers(member, witnesses, max_count) if members or witnesses else None
            self._objects.write(name, shape, values, others, place)

        limit_to(None)
        self.may_repeat_keys |= bool(members) and shape.max_properties != 1
        languages = []
        if members and not endless:
            self.finite_containers.append(
                FiniteContainer(self._language(keys), shape.min_properties, limit_to)
            )
            languages = [self._language([*keys, *map(self._objects.key, values)])]
        children = [value for _, value in pairs]
        for one in classes:
            children += [self._symbol(both(one.value, value)) for _, value in shape.witnesses]
        self.sites[name] = Site(True, named, children, languages)

    def _pairs(self, classes: Sequence[KeyClass], place: SchemaPath) -> list[tuple[str, str]]:
        """The symbols of a key and of its value, for each kind of undeclared member."""
        pairs = [(self._key(key, place), one.value) for one in classes for key in one.keys]
        return [(key, self._symbol(value)) for key, value in pairs if key != DEAD]

    def _key(self, shape: Shape, place: SchemaPath) -> str:
        try:
            return self._scalar(shape, place)
        except TooComplex:
            self.notes[f"{pointer(place)}: keys that need too many patterns are left out"] = None
            return DEAD

    def _witness(
        self, classes: Sequence[KeyClass], keys: SchemaNode, value: SchemaNode, place: SchemaPath
    ) -> Symbols:
        fitting = [
            KeyClass(intersect(one.keys, keys.shapes(), place), both(one.value, value))
            for one in classes
        ]
        pairs = self._pairs(fitting, place)
        return self.grammar.choice([self._objects.member(*pair) for pair in pairs])


def _are_endless(shapes: Shapes) -> bool:
    """Whether these are strings that can always grow, so that they never run out."""
    return bool(shapes) and all(isinstance(shape, String) and is_endless(shape) for shape in shapes)


def _listed(keys: Shapes) -> list[str]:
    return [key for shape in keys if isinstance(shape, String) for key in shape.values or ()]


def _unlisted(keys: Shapes) -> Shapes:
    return tuple([shape for shape in keys if isinstance(shape, String) and not shape.values])

"""Union and intersection, of shapes and of nodes."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from triton_stencil.constraints.schema.inclusion import without_redundant
from triton_stencil.constraints.schema.scalars import (
    admits_key,
    intersect_numbers,
    intersect_strings,
)
from triton_stencil.constraints.schema.shapes import (
    ANY_ARRAY,
    ANY_NUMBER,
    ANY_OBJECT,
    ANY_STRING,
    ANYTHING,
    EVERY_SHAPE,
    NOTHING,
    Array,
    Clauses,
    LiteralName,
    Number,
    Object,
    SchemaNode,
    SchemaPath,
    Shape,
    Shapes,
    String,
    leave_unchecked,
    pointer,
    smaller,
)

# Alternatives multiply under intersection, and the parser follows all of them at each token.
MAX_ALTERNATIVES = 300
FEW_ALTERNATIVES = 6


def union(shapes: Iterable[Shape]) -> Shapes:
    """Drop repeats, and gather the listed strings and the listed numbers into one shape each."""
    kept: dict[object, Shape] = {}
    listed: dict[type, dict[Any, None]] = {}
    for shape in shapes:
        if isinstance(shape, Object):
            kept[id(shape)] = shape
        elif isinstance(shape, String | Number) and shape.values and not shape.unchecked:
            listed.setdefault(type(shape), {}).update(dict.fromkeys(shape.values))
        else:
            kept[type(shape), shape] = shape
    return (*kept.values(), *[kind(tuple(values)) for kind, values in listed.items()])


def intersect(left: Shapes, right: Shapes, place: SchemaPath) -> Shapes:
    if left is EVERY_SHAPE or not right:
        return right
    if right is EVERY_SHAPE:
        return left
    limit = max(MAX_ALTERNATIVES, len(left) + len(right))
    found: list[Shape] = []
    for a in left:
        found += [
            common for b in right if type(a) is type(b) and (common := intersect_shapes(a, b))
        ]
        if len(found) > limit:
            keys = declaring(right)  # The model may need them to pass the final check.
            return tuple(leave_unchecked(s, too_many(place)) for s in intersect(left, keys, place))
    if len(found) > max(len(left), len(right), FEW_ALTERNATIVES):
        objects = without_redundant([shape for shape in found if isinstance(shape, Object)])
        found = [*objects, *[shape for shape in found if not isinstance(shape, Object)]]
    return union(found) if len(found) > 1 else tuple(found)


def declaring(shapes: Shapes) -> Shapes:
    """Every value, but with the keys of `shapes` declared."""
    objects = [shape for shape in shapes if isinstance(shape, Object)]
    keys = {key: ANYTHING for shape in objects for key in (*shape.properties, *shape.required)}
    return (Object(keys), *EVERY_SHAPE[1:])


def too_many(place: SchemaPath) -> tuple[str]:
    return (f"{pointer(place)}: its conditions combine in too many ways",)


def both(a: SchemaNode, b: SchemaNode) -> SchemaNode:
    """The intersection of two nodes. Its shapes are worked out on first use."""
    if a is b or b is ANYTHING or a is NOTHING:
        return a
    if a is ANYTHING or b is NOTHING:
        return b
    parts = tuple(dict.fromkeys(a.parts + b.parts))
    name = frozenset(parts)
    if any(part.negation in name for part in parts):
        return NOTHING
    joins = max(parts, key=lambda part: part.serial).joins
    if name not in joins:
        place = max(a, b, key=lambda node: node.serial).place or a.place or b.place
        joins[name] = SchemaNode(lambda: intersect(a.shapes(), b.shapes(), place), place)
        joins[name].parts = parts
    return joins[name]


def intersect_shapes(a: Shape, b: Shape) -> Shape | None:
    """What two shapes of one type share, or None if that is known to be nothing."""
    intersect_pair, whole = _BY_TYPE[type(a)]
    if a is whole or b is whole:
        return b if a is whole else a
    common = intersect_pair(a, b)
    if common and (a.unchecked or b.unchecked):
        return leave_unchecked(common, a.unchecked + b.unchecked)
    return common


def _intersect_names(a: LiteralName, b: LiteralName) -> LiteralName | None:
    return a if a.text == b.text else None


def _intersect_arrays(a: Array, b: Array) -> Array | None:
    if {a.unique, b.unique} == {True, False}:
        return None
    min_items, max_items = max(a.min_items, b.min_items), smaller(a.max_items, b.max_items)
    if max_items is not None and min_items > max_items:
        return None
    prefix = tuple(both(a.item(at), b.item(at)) for at in range(max(len(a.prefix), len(b.prefix))))
    rest = both(a.rest, b.rest)
    item_counts = tuple(dict.fromkeys(a.item_counts + b.item_counts))
    if any(item.is_known_empty() for item in (*prefix, rest)[:min_items]):
        return None
    for item_count in item_counts:
        if item_count.min_count and all(
            both(item, item_count.item).is_known_empty()
            for item in (*prefix[item_count.start :], rest)
        ):
            return None
    unique = b.unique if a.unique is None else a.unique
    evaluated_prefix = max(a.evaluated_prefix, b.evaluated_prefix)
    return Array(
        prefix,
        rest,
        min_items,
        max_items,
        unique,
        item_counts,
        evaluated_prefix,
        a.evaluated + b.evaluated,
    )


def value_of(shape: Object, key: str) -> SchemaNode:
    """The schema of the value at `key`, whether or not the key is declared."""
    if key in shape.properties:
        return shape.properties[key]
    if not shape.rules:
        return ANYTHING
    return reduce(both, [rule.value for rule in shape.rules if admits_key(rule.key, key)], ANYTHING)


def intersect_objects(a: Object, b: Object) -> Object | None:
    required = {**a.required, **b.required}
    min_properties, max_properties = (
        max(a.min_properties, b.min_properties),
        smaller(a.max_properties, b.max_properties),
    )
    if max_properties is not None and max(min_properties, len(required)) > max_properties:
        return None
    for key in required:
        ours, theirs = value_of(a, key), value_of(b, key)
        value = both(ours, theirs)
        # Looking only at what is new keeps a chain of references from being read all at once.
        if value is NOTHING or (value not in (ours, theirs) and value.is_known_empty()):
            return None
    properties = dict(a.properties)
    for key in (*a.properties, *b.properties) if b.rules else b.properties:
        properties[key] = both(value_of(a, key), value_of(b, key))
    clauses = a.clauses | b.clauses
    for key in {key for clause in clauses for key, _ in clause}:
        if key in required or both(value_of(a, key), value_of(b, key)) is NOTHING:
            clauses = decide(clauses, key, key in required)
    if frozenset() in clauses:
        return None
    return Object(
        properties,
        required,
        tuple(dict.fromkeys(a.rules + b.rules)),
        tuple(dict.fromkeys(a.witnesses + b.witnesses)),
        clauses,
        min_properties,
        max_properties,
        tuple(dict.fromkeys(a.excluded + b.excluded)),
        a.declares_keys or b.declares_keys,
        a.explicitly_open or b.explicitly_open,
        a.evaluated + b.evaluated,
        has_properties=a.has_properties or b.has_properties,
    )


def decide(clauses: Clauses, key: str, present: bool) -> Clauses:
    """The clauses left once `key` is known to be present or absent. An empty one has failed."""
    holds, fails = (key, present), {(key, not present)}
    return frozenset([clause - fails for clause in clauses if holds not in clause])


_BY_TYPE: dict[type, tuple[Callable[[Any, Any], Shape | None], Shape | None]] = {
    LiteralName: (_intersect_names, None),
    Number: (intersect_numbers, ANY_NUMBER),
    String: (intersect_strings, ANY_STRING),
    Array: (_intersect_arrays, ANY_ARRAY),
    Object: (intersect_objects, ANY_OBJECT),
}

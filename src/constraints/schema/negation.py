"""Complement and difference, of shapes and of nodes."""

from collections.abc import Iterator, Sequence

from triton_stencil.constraints.schema.intersection import (
    MAX_ALTERNATIVES,
    intersect_shapes,
    too_many,
    union,
)
from triton_stencil.constraints.schema.scalars import other_numbers, other_strings
from triton_stencil.constraints.schema.shapes import (
    ANY_OBJECT,
    ANYTHING,
    EVERY_SHAPE,
    NOTHING,
    Array,
    ItemCount,
    Member,
    Number,
    Object,
    SchemaNode,
    SchemaPath,
    Shape,
    Shapes,
    String,
    leave_unchecked,
)


def negation(node: SchemaNode) -> SchemaNode:
    if node.negation is None:
        node.negation = SchemaNode(lambda: subtract(EVERY_SHAPE, [node], node.place), node.place)
        node.negation.negation = node
    return node.negation


def opposites(node: SchemaNode) -> list[SchemaNode]:
    """Nodes whose union is the complement. Negating parts keeps the number of nodes finite."""
    return [negation(part) for part in node.parts if part is not ANYTHING]


def subtract(shapes: Shapes, others: Sequence[SchemaNode], place: SchemaPath) -> Shapes:
    """The values of `shapes` that fit none of `others`.

    An object only records them in `excluded`, and `normalize` subtracts them later.
    """
    removed = [shape for other in others for shape in other.shapes()]
    kept: list[Shape] = []
    for shape in shapes:
        if not isinstance(shape, Object):
            kept += _without(shape, [cut for cut in removed if type(cut) is type(shape)], place)
        elif excluded := [other for other in others if Object in map(type, other.shapes())]:
            if not any(cut is ANY_OBJECT for cut in removed):
                kept.append(shape._replace(excluded=(*shape.excluded, *excluded)))
        else:
            kept.append(shape)
    return union(kept)


def _without(shape: Shape, cuts: Sequence[Shape], place: SchemaPath) -> Shapes:
    pieces: Shapes = (shape,)
    for cut in cuts:
        pieces = union(rest for piece in pieces for rest in _difference(piece, cut))
        if len(pieces) > MAX_ALTERNATIVES:
            return (leave_unchecked(shape, too_many(place)),)
    return pieces


def _difference(shape: Shape, cut: Shape) -> Sequence[Shape]:
    if intersect_shapes(shape, cut) is None:
        return [shape]
    if cut.unchecked:
        return [leave_unchecked(shape, cut.unchecked)]
    others: Iterator[Shape] = iter(())
    if isinstance(cut, String):
        others = other_strings(cut)
    elif isinstance(cut, Number):
        others = other_numbers(cut)
    elif isinstance(cut, Array):
        others = _other_arrays(cut)
    return [common for other in others if (common := intersect_shapes(shape, other))]


def _other_arrays(shape: Array) -> Iterator[Array]:
    if shape.min_items:
        yield Array(max_items=shape.min_items - 1)
    if shape.max_items is not None:
        yield Array(min_items=shape.max_items + 1)
    for position, item in enumerate(shape.prefix):
        for wrong in opposites(item):
            yield Array(prefix=(*[ANYTHING] * position, wrong), min_items=position + 1)
    start = len(shape.prefix)
    for wrong in opposites(shape.rest):
        yield Array(min_items=start + 1, item_counts=(ItemCount(wrong, start=start),))
    if shape.unique is not None:
        yield Array(unique=not shape.unique, min_items=2 if shape.unique else 0)
    for item_count in shape.item_counts:
        if item_count.min_count:
            yield Array(
                item_counts=(item_count._replace(min_count=0, max_count=item_count.min_count - 1),)
            )
        if item_count.max_count is not None:
            yield Array(
                item_counts=(
                    item_count._replace(min_count=item_count.max_count + 1, max_count=None),
                )
            )


def other_objects(shape: Object) -> Iterator[Object]:
    """Shapes whose union is the complement of `shape`, leaving aside its `excluded` schemas."""
    # For the usual `if`, on one key, "missing or wrong" is a single shape.
    lone = len(shape.required) == 1 and all(
        shape.properties.get(key, ANYTHING) is not ANYTHING for key in shape.required
    )
    if shape.required and not lone:
        yield Object(clauses=frozenset([frozenset((key, False) for key in shape.required)]))
    for key, value in shape.properties.items():
        for wrong in opposites(value):
            yield Object({key: wrong}, {} if lone and key in shape.required else {key: None})
    for keys, value in shape.rules:
        for wrong in opposites(value):
            yield Object(witnesses=(Member(keys, wrong),))
    for keys, value in shape.witnesses:
        yield Object(rules=(Member(keys, negation(value)),))
    for clause in sorted(map(sorted, shape.clauses)):
        yield Object(
            {key: NOTHING for key, present in clause if present},
            {key: None for key, present in clause if not present},
        )
    if shape.min_properties:
        yield Object(max_properties=shape.min_properties - 1)
    if shape.max_properties is not None:
        yield Object(min_properties=shape.max_properties + 1)

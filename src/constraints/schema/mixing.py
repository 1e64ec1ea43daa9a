"""Lets each branch of a union hold the keys that its other branches declare.

A branch is closed to undeclared keys, so without this a valid object that has keys from two
branches would lose those of one.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from triton_stencil.constraints.schema.intersection import both, union, value_of
from triton_stencil.constraints.schema.shapes import NOTHING, Array, LiteralName, Object, SchemaNode

# Branches times keys. A union that would need more is opened to every key, which is smaller.
MAX_MIXED_KEYS = 2000


def with_mixed_keys(
    shapes: Sequence[Object], needs_keys: Callable[[Object], bool], keep_types: bool
) -> Sequence[Object]:
    """`shapes`, with further keys declared in each that `needs_keys`.

    Such a key may have any value, as the schema says. With `keep_types`, and under `oneOf`, it has
    a value that one of the other branches declares for it.
    """
    if all(shape.properties.keys() == shapes[0].properties.keys() for shape in shapes):
        return shapes
    needy = [index for index, shape in enumerate(shapes) if needs_keys(shape)]
    if not needy:
        return shapes
    tags = _Discriminators(shapes)
    mixed, room = list(shapes), MAX_MIXED_KEYS
    for index in needy:
        shape = shapes[index]
        if room < 0 and len(tags.alike(index)) > 1:
            mixed[index] = shape._replace(explicitly_open=True)
            continue
        offers: dict[str, dict[SchemaNode, None]] = defaultdict(dict)
        for other in sorted(tags.alike(index)):
            for key, value in shapes[other].properties.items():
                if key not in shape.properties and value is not NOTHING:
                    offers[key][value] = None
        typed = offers.keys() if keep_types else _rival_keys(shape)
        properties = dict(shape.properties)
        for key, values in offers.items():
            value = value_of(shape, key)
            properties[key] = both(value, _either(list(values))) if key in typed else value
        mixed[index] = shape._replace(properties=properties)
        room -= len(offers)
    return mixed


def _rival_keys(shape: Object) -> set[str]:
    """The keys of the branches that `shape` must not fit, as under `oneOf`.

    If these could have any value, a model that wrote them would be led on to a value of the
    wrong type, since only that keeps the other branch from fitting.
    """
    cuts = (cut for excluded in shape.excluded for cut in excluded.shapes())
    return {key for cut in cuts if isinstance(cut, Object) for key in cut.properties}


def _either(nodes: Sequence[SchemaNode]) -> SchemaNode:
    if len(nodes) == 1:
        return nodes[0]
    return SchemaNode(
        lambda: union(shape for node in nodes for shape in node.shapes()), nodes[0].place
    )


class _Discriminators:
    """The constants that tell branches apart, such as a discriminator or a tool's name."""

    def __init__(self, shapes: Sequence[Object]) -> None:
        self._everyone = set(range(len(shapes)))
        self._tags = [
            {key: found for key, node in shape.properties.items() if (found := _constants(node))}
            for shape in shapes
        ]
        self._with_key: dict[str, set[int]] = defaultdict(set)
        self._with_constant: dict[tuple[str, object], set[int]] = defaultdict(set)
        for index, tags in enumerate(self._tags):
            for key, constants in tags.items():
                self._with_key[key].add(index)
                for constant in constants:
                    self._with_constant[key, constant].add(index)

    def alike(self, index: int) -> set[int]:
        """The branches that no constant tells from this one, which is among them."""
        alike = self._everyone
        for key, constants in self._tags[index].items():
            sharing = (self._with_constant[key, constant] for constant in constants)
            alike = alike - self._with_key[key].difference(*sharing)
        return alike


def _constants(node: SchemaNode) -> list[object]:
    """Every value that fits, if those are listed scalars."""
    found: list[object] = []
    for shape in node.shapes():
        if isinstance(shape, LiteralName):
            found.append(shape)
        elif isinstance(shape, Object | Array) or shape.values is None:
            return []
        else:
            found += shape.values
    return found

"""Brings object shapes into a form that a grammar can hold.

Undeclared keys are ruled out first, and then the schemas in `Object.excluded` are subtracted.
"""

from collections.abc import Iterator, Sequence

from triton_stencil.constraints.schema.inclusion import without_redundant
from triton_stencil.constraints.schema.intersection import (
    MAX_ALTERNATIVES,
    both,
    intersect_objects,
    too_many,
    value_of,
)
from triton_stencil.constraints.schema.mixing import with_mixed_keys
from triton_stencil.constraints.schema.negation import other_objects
from triton_stencil.constraints.schema.scalars import admits_key
from triton_stencil.constraints.schema.shapes import (
    ANYTHING,
    NOTHING,
    Member,
    Object,
    SchemaNode,
    SchemaPath,
    String,
)

# Intersections tried for one schema, which keeps a compile to about a second.
WORK_LIMIT = 60_000
LOOK_AHEAD_DEPTH = 8


class _TooCostly(Exception):
    """A subtraction has run past its limit on work, and is left to the final check."""


class ObjectNormalizer:
    """Normalizes the objects of one schema, within one limit on work for them all."""

    def __init__(self, closes_listed_objects: bool) -> None:
        self._closes_listed_objects = closes_listed_objects
        self._work_left = WORK_LIMIT
        self._is_empty: dict[SchemaNode, bool] = {}
        self._depth = 0

    def normalize(self, shapes: Sequence[Object], place: SchemaPath) -> list[Object]:
        """Equivalent objects with nothing `excluded`, which declare every key that they name."""
        declared = [_declare_named_keys(shape) for shape in shapes]
        mixed = with_mixed_keys(declared, self._loses_keys, keep_types=self._closes_listed_objects)
        normalized = self._apply_exclusions([self._close(shape) for shape in mixed], place)
        if normalized or self._closes_listed_objects:
            return normalized
        # Only undeclared keys can satisfy this schema.
        return self._apply_exclusions(declared, place)

    def _closes(self, shape: Object) -> bool:
        if self._closes_listed_objects:
            return shape.has_properties
        return shape.declares_keys and not shape.explicitly_open

    def _loses_keys(self, shape: Object) -> bool:
        return self._closes(shape) and not is_closed(shape)

    def _close(self, shape: Object) -> Object:
        if not self._closes(shape):
            return shape
        undeclared = SchemaNode.of(String(excluded=frozenset(shape.properties)))
        return shape._replace(rules=(Member(undeclared, NOTHING),), evaluated=())

    def _apply_exclusions(self, shapes: Sequence[Object], place: SchemaPath) -> list[Object]:
        """Subtract each shape's `excluded` schemas, or leave that to the final check."""
        pieces: list[Object] = []
        for shape in shapes:
            try:
                if len(pieces) > len(shapes) + MAX_ALTERNATIVES and shape.excluded:
                    raise _TooCostly
                pieces += self._pieces(shape)
            except _TooCostly:
                pieces.append(shape._replace(excluded=(), unchecked=too_many(place)))
        return [_declare_named_keys(piece) for piece in pieces if _has_room(piece)]

    def _pieces(self, shape: Object) -> list[Object]:
        """Shapes whose union is `shape`, with its exclusions applied and its witnesses placed."""
        if not shape.excluded and not shape.witnesses:
            return [shape]
        pieces = [shape._replace(excluded=())]
        for excluded in shape.excluded:
            for cut in _objects(excluded):
                pieces = self._limited(
                    [rest for piece in pieces for rest in self._minus(piece, cut)]
                )
        return self._limited(
            [placed for piece in pieces for placed in self._place_witnesses(piece)]
        )

    def _limited(self, pieces: list[Object]) -> list[Object]:
        if len(pieces) > MAX_ALTERNATIVES:
            raise _TooCostly
        self._work_left -= len(pieces) ** 2 // 16
        return without_redundant(pieces) if len(pieces) > 1 else pieces

    def _minus(self, shape: Object, cut: Object) -> list[Object]:
        lacks_a_key = any(value_of(shape, key) is NOTHING for key in cut.required)
        if lacks_a_key or self._intersect(shape, cut._replace(excluded=())) is None:
            return [shape]
        if cut.unchecked:
            return [shape._replace(unchecked=shape.unchecked + cut.unchecked)]
        ways = [
            *other_objects(cut),
            *[way for excluded in cut.excluded for way in _objects(excluded)],
        ]
        overlaps = [common for way in ways if (common := self._intersect(shape, way))]
        return [piece for common in overlaps for piece in self._pieces(common)]

    def _place_witnesses(self, shape: Object) -> Iterator[Object]:
        """Each way to choose a key for each witness: a declared one, or an undeclared one."""
        fresh = [member for member in shape.witnesses if not isinstance(member, _Undeclared)]
        if not fresh:
            yield shape
            return
        self._spend(1)
        keys, value = fresh[0]
        base = shape._replace(witnesses=tuple(w for w in shape.witnesses if w is not fresh[0]))
        fitting = [key for key in _named_keys(shape) if admits_key(keys, key)]
        if value is ANYTHING:
            present = [(key, True) for key in fitting if value_of(shape, key) is not NOTHING]
            ways = [Object(clauses=frozenset([frozenset(present)]))]
        else:
            ways = [Object({key: value}, {key: None}) for key in fitting]
        if not is_closed(shape):
            undeclared = SchemaNode.of(String(excluded=frozenset(_named_keys(shape))))
            ways.append(Object(witnesses=(_Undeclared(both(keys, undeclared), value),)))
        for way in ways:
            if common := self._intersect(base, way):
                yield from self._place_witnesses(common)
        # One undeclared key may also be the witness for two.
        for placed in base.witnesses:
            if isinstance(placed, _Undeclared):
                shared = _Undeclared(both(placed.key, keys), both(placed.value, value))
                if not (self._empty(shared.key) or self._empty(shared.value)):
                    witnesses = tuple(shared if w is placed else w for w in base.witnesses)
                    yield from self._place_witnesses(base._replace(witnesses=witnesses))

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise _TooCostly

    def _intersect(self, a: Object, b: Object) -> Object | None:
        self._spend(1 + len(a.properties) // 32)
        common = intersect_objects(a, b)
        if common is None:
            return None
        for key in common.required:
            if (key in b.required or key in b.properties) and self._empty(value_of(common, key)):
                return None
        return common._replace(unchecked=a.unchecked + b.unchecked)

    def _empty(self, node: SchemaNode) -> bool:
        """Whether nothing fits, once its objects' exclusions are applied. False if in doubt."""
        if node not in self._is_empty and self._depth < LOOK_AHEAD_DEPTH:
            self._is_empty[node] = False
            self._depth += 1
            try:
                self._is_empty[node] = all(
                    isinstance(shape, Object) and not self._pieces(shape) for shape in node.shapes()
                )
            except _TooCostly:
                pass
            finally:
                self._depth -= 1
        return self._is_empty.get(node, False)


class _Undeclared(Member):
    """A witness for which an undeclared key has been chosen."""


def _objects(node: SchemaNode) -> list[Object]:
    return [shape for shape in node.shapes() if isinstance(shape, Object)]


def _named_keys(shape: Object) -> dict[str, object]:
    in_clauses = sorted({key for clause in shape.clauses for key, _ in clause})
    return {**shape.properties, **shape.required, **dict.fromkeys(in_clauses)}


def _declare_named_keys(shape: Object) -> Object:
    if not shape.clauses and shape.required.keys() <= shape.properties.keys():
        return shape
    return shape._replace(properties={key: value_of(shape, key) for key in _named_keys(shape)})


def is_closed(shape: Object) -> bool:
    """Whether a rule plainly forbids every undeclared key."""
    return any(
        isinstance(key, String)
        and key == String(excluded=key.excluded)
        and key.excluded <= shape.properties.keys()
        for keys, value in shape.rules
        if value is NOTHING
        for key in keys.shapes()
    )


def _has_room(shape: Object) -> bool:
    """Whether the object has enough keys to reach its `minProperties`."""
    if not shape.min_properties or not is_closed(shape):
        return True
    return shape.min_properties <= sum(value is not NOTHING for value in shape.properties.values())

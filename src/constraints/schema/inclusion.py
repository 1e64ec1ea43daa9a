"""Quick proofs that one object shape lies inside another, which keep unions short."""

from collections.abc import Sequence
from contextlib import suppress

from triton_stencil.constraints.schema.scalars import admits_key
from triton_stencil.constraints.schema.shapes import (
    ANYTHING,
    NOTHING,
    Circular,
    Object,
    SchemaNode,
    String,
)


def without_redundant(shapes: Sequence[Object]) -> list[Object]:
    """Drop each shape that excludes all its own values, or that adds nothing to another."""
    kept: list[Object] = []
    for shape in shapes:
        if not _excludes_itself(shape) and not any(_replaces(other, shape) for other in kept):
            kept = [other for other in kept if not _replaces(shape, other)]
            kept.append(shape)
    return kept


def _excludes_itself(shape: Object) -> bool:
    cuts = (cut for excluded in shape.excluded for cut in excluded.shapes())
    return any(isinstance(cut, Object) and _includes(cut, shape) for cut in cuts)


def _replaces(big: Object, small: Object) -> bool:
    """Whether `big` also writes all the keys that `small` would."""
    return (
        _includes(big, small)
        and big.declares_keys <= small.declares_keys
        and big.has_properties <= small.has_properties
        and big.explicitly_open >= small.explicitly_open
        and all(key in big.properties or v is NOTHING for key, v in small.properties.items())
    )


def _includes(big: Object, small: Object) -> bool:
    return (
        big.required.keys() <= small.required.keys()
        and all(excluded in small.excluded for excluded in big.excluded)
        and all(_holds(v, small.properties.get(key, ANYTHING)) for key, v in big.properties.items())
        and all(clause in small.clauses or _satisfies(small, clause) for clause in big.clauses)
        and all(rule in small.rules for rule in big.rules)
        and all(witness in small.witnesses for witness in big.witnesses)
        and big.min_properties <= small.min_properties
        and big.max_properties in (None, small.max_properties)
        and not big.unchecked
    )


def _satisfies(shape: Object, clause: frozenset[tuple[str, bool]]) -> bool:
    return any(
        key in shape.required if present else shape.properties.get(key) is NOTHING
        for key, present in clause
    )


def _holds(big: SchemaNode, small: SchemaNode) -> bool:
    if big is small or big is ANYTHING or small is NOTHING:
        return True
    if all(part in small.parts for part in big.parts):
        return True
    with suppress(Circular):
        return all(
            isinstance(shape, String)
            and shape.values is not None
            and all(admits_key(big, value) for value in shape.values)
            for shape in small.shapes()
        )
    return False

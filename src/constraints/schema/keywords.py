"""Reads the keywords that apply to one JSON type, such as `maxLength`, into shapes."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

from triton_stencil.constraints.schema.checker import OUR_PATTERN
from triton_stencil.constraints.schema.formats import FORMATS
from triton_stencil.constraints.schema.intersection import both, too_many, union
from triton_stencil.constraints.schema.negation import negation
from triton_stencil.constraints.schema.scalars import admits_key, intersect_numbers
from triton_stencil.constraints.schema.shapes import (
    ANY_ARRAY,
    ANY_NUMBER,
    ANY_OBJECT,
    ANY_STRING,
    ANYTHING,
    EVERY_SHAPE,
    FALSE,
    NOTHING,
    NULL,
    TRUE,
    Array,
    Bound,
    ItemCount,
    Member,
    Number,
    Object,
    Rational,
    SchemaNode,
    SchemaPath,
    Shape,
    Shapes,
    String,
    StringTest,
    leave_unchecked,
)

Schema = dict[str, Any]
# The node of the subschema at a keyword, and at a key or an index under it.
Child = Callable[..., SchemaNode]

NUMBER_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_STRING = {"minLength", "maxLength", "pattern", OUR_PATTERN, "format"}
_ARRAY = {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"}
_OBJECT = {
    *("properties", "required", "patternProperties", "additionalProperties", "propertyNames"),
    *("minProperties", "maxProperties", "dependencies", "dependentRequired"),
}
TYPE_KEYWORDS = frozenset({"type"} | NUMBER_KEYWORDS | _STRING | _ARRAY | _OBJECT)
_TYPES = ("object", "array", "string", "number", "boolean", "null")
_INTEGER = Number(step=1)
_UNKNOWN = SchemaNode.of()  # In `evaluated`, this says that the list is incomplete.
_WORDS: dict[str, Shapes] = {"boolean": (TRUE, FALSE), "null": (NULL,)}


def typed_shapes(schema: Schema, child: Child, negated: Child) -> Shapes:
    """`negated` gives the nodes of subschemas that a value is required not to fit."""
    if TYPE_KEYWORDS.isdisjoint(schema):
        return EVERY_SHAPE
    types = schema.get("type", _TYPES)
    shapes: list[Shape] = []
    for name in [types] if isinstance(types, str) else types:
        if name == "string":
            shapes.append(ANY_STRING if _STRING.isdisjoint(schema) else _string(schema))
        elif name == "object":
            shapes.append(ANY_OBJECT if _OBJECT.isdisjoint(schema) else _object(schema, child))
        elif name == "array":
            plain = _ARRAY.isdisjoint(schema)
            shapes.append(ANY_ARRAY if plain else _array(schema, child, negated))
        elif name in _WORDS:
            shapes += _WORDS[name]
        elif number := _number(schema, _INTEGER if name == "integer" else ANY_NUMBER):
            shapes.append(number)
    return tuple(shapes)


def constant_shapes(values: Iterable[Any]) -> Shapes:
    listed = list(values)
    if all(type(value) is str for value in listed):
        return (String(tuple(dict.fromkeys(listed))),) if listed else ()
    return union(map(_constant, listed))


def _constant(value: Any) -> Shape:
    def node(item: Any) -> SchemaNode:
        return SchemaNode(lambda: (_constant(item),))

    if value is None or isinstance(value, bool):
        return NULL if value is None else TRUE if value else FALSE
    if isinstance(value, str):
        return String((value,))
    if isinstance(value, list):
        return Array(tuple(map(node, value)), NOTHING, len(value))
    if isinstance(value, dict):
        others = Member(SchemaNode.of(String(excluded=frozenset(value))), NOTHING)
        return Object({key: node(value[key]) for key in value}, dict.fromkeys(value), (others,))
    return Number((_exact(value),))


def _exact(value: int | Decimal) -> Rational:
    return value if isinstance(value, int) else Fraction(value)


def _limit(schema: Schema, keyword: str) -> int | None:
    return int(schema[keyword]) if keyword in schema else None


def _number(schema: Schema, start: Number) -> Number | None:
    if NUMBER_KEYWORDS.isdisjoint(schema):
        return start

    def bounds(inclusive: str, exclusive: str) -> Iterable[Bound]:
        strict = schema.get(exclusive, False)  # Draft 4 has a flag here, later drafts a number.
        if inclusive in schema:
            yield Bound(_exact(schema[inclusive]), strict is True)
        if not isinstance(strict, bool):
            yield Bound(_exact(strict), True)

    limits = [Number(low=low) for low in bounds("minimum", "exclusiveMinimum")]
    limits += [Number(high=high) for high in bounds("maximum", "exclusiveMaximum")]
    if "multipleOf" in schema:
        limits.append(Number(step=_exact(schema["multipleOf"])))
    shape: Number | None = start
    for limit in limits:
        shape = shape and intersect_numbers(shape, limit)
    return shape


def _string(schema: Schema) -> String:
    tests = [
        StringTest("pattern", schema[name]) for name in ("pattern", OUR_PATTERN) if name in schema
    ]
    if str(schema.get("format")) in FORMATS:
        tests.append(StringTest("format", schema["format"]))
    min_length, max_length = _limit(schema, "minLength") or 0, _limit(schema, "maxLength")
    return String(min_length=min_length, max_length=max_length, tests=frozenset(tests))


def _array(schema: Schema, child: Child, negated: Child) -> Array:
    old_tuple = isinstance(schema.get("items"), list)
    first, then = ("items", "additionalItems") if old_tuple else ("prefixItems", "items")
    prefix = tuple(child(first, at) for at in range(len(schema.get(first, ()))))
    evaluated = [ANYTHING] if then in schema else []
    item_counts = []
    if "contains" in schema:
        evaluated.append(child("contains"))
        if min_count := int(schema.get("minContains", 1)):
            item_counts.append(ItemCount(child("contains"), min_count))
        if "maxContains" in schema:
            item_counts.append(ItemCount(negated("contains"), 0, int(schema["maxContains"])))
    return Array(
        prefix,
        child(then) if then in schema else ANYTHING,
        _limit(schema, "minItems") or 0,
        _limit(schema, "maxItems"),
        schema.get("uniqueItems") or None,
        tuple(item_counts),
        len(prefix),
        tuple(evaluated),
    )


def _object(schema: Schema, child: Child) -> Object:
    properties = {key: child("properties", key) for key in schema.get("properties", ())}
    declared = frozenset(properties)
    patterns = schema.get("patternProperties", ())
    rules = [
        Member(_keys(StringTest("pattern", pattern)), child("patternProperties", pattern))
        for pattern in patterns
    ]
    evaluated = [rule.key for rule in rules]
    if "propertyNames" in schema:
        rules.append(Member(negation(child("propertyNames")), NOTHING))
    for key in properties if rules else ():
        values = [rule.value for rule in rules if admits_key(rule.key, key)]
        properties[key] = reduce(both, values, properties[key])
    if "additionalProperties" in schema:
        unmatched = frozenset([StringTest("pattern", pattern, False) for pattern in patterns])
        others = SchemaNode.of(String(excluded=declared, tests=unmatched))
        rules.append(Member(others, child("additionalProperties")))
        evaluated.append(ANYTHING)
    elif properties:
        evaluated.append(SchemaNode(lambda: (String(tuple(properties)),)))
    clauses = [
        frozenset([(key, False), (needed, True)])
        for keyword in ("dependencies", "dependentRequired")
        for key, needs in schema.get(keyword, {}).items()
        if isinstance(needs, list)
        for needed in needs
        if needed != key
    ]
    return Object(
        properties,
        dict.fromkeys(schema.get("required", ())),
        tuple([rule for rule in rules if rule.value is not ANYTHING]),
        clauses=frozenset(clauses),
        min_properties=_limit(schema, "minProperties") or 0,
        max_properties=_limit(schema, "maxProperties"),
        declares_keys=bool(properties),
        explicitly_open=bool(patterns) or schema.get("additionalProperties", False) is not False,
        evaluated=tuple(evaluated),
        has_properties="properties" in schema,
    )


def _keys(test: StringTest) -> SchemaNode:
    return SchemaNode.of(String(tests=frozenset([test])))


def with_unknown_evaluated(shape: Shape) -> Shape:
    """Note that subschemas which were too costly to follow may have evaluated any part of it."""
    return shape._replace(evaluated=(_UNKNOWN,)) if isinstance(shape, Object | Array) else shape


def apply_unevaluated(shape: Shape, schema: Schema, child: Child, place: SchemaPath) -> Shape:
    """Apply `unevaluated*` to the parts of a value that no other keyword has evaluated."""
    keyword = "unevaluatedProperties" if isinstance(shape, Object) else "unevaluatedItems"
    if not isinstance(shape, Object | Array) or keyword not in schema:
        return shape
    if _UNKNOWN in shape.evaluated:
        if isinstance(shape, Object) and child(keyword) is not NOTHING:
            shape = shape._replace(explicitly_open=True)
        return leave_unchecked(shape, too_many((place, keyword)))
    if isinstance(shape, Object):
        value = child(keyword)
        keys = reduce(both, map(negation, shape.evaluated), ANYTHING)
        return shape._replace(
            properties={
                key: both(own, value) if admits_key(keys, key) else own
                for key, own in shape.properties.items()
            },
            rules=(*shape.rules, Member(keys, value)),
            explicitly_open=shape.explicitly_open or value is not NOTHING,
            evaluated=(ANYTHING,),
        )
    if ANYTHING not in shape.evaluated:
        options = (*shape.evaluated, child(keyword))
        item = SchemaNode(lambda: union(one for option in options for one in option.shapes()))
        length = max(len(shape.prefix), shape.evaluated_prefix)
        prefix = [
            shape.item(at) if at < shape.evaluated_prefix else both(shape.item(at), item)
            for at in range(length)
        ]
        return shape._replace(
            prefix=tuple(prefix), rest=both(shape.rest, item), evaluated=(ANYTHING,)
        )
    return shape

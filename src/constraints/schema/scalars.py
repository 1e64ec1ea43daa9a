"""Membership, intersection and complement for strings and numbers."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from math import gcd, lcm
from typing import TypeVar

from triton_stencil.constraints.regex import searcher
from triton_stencil.constraints.schema.formats import format_test
from triton_stencil.constraints.schema.shapes import (
    Bound,
    Number,
    Rational,
    SchemaNode,
    String,
    smaller,
)

Value = TypeVar("Value")


def holds_string(shape: String, text: str) -> bool:
    if shape.values is not None:
        return text in shape.values
    return (
        text not in shape.excluded
        and len(text) >= shape.min_length
        and (shape.max_length is None or len(text) <= shape.max_length)
        and all(
            (searcher if keyword == "pattern" else format_test)(argument)(text) == passes
            for keyword, argument, passes in shape.tests
        )
    )


def admits_key(keys: SchemaNode, key: str) -> bool:
    return any(type(shape) is String and holds_string(shape, key) for shape in keys.shapes())


def holds_number(shape: Number, value: Rational) -> bool:
    low, high = shape.low, shape.high
    return (
        value not in shape.excluded
        and (low is None or (value > low.value if low.exclusive else value >= low.value))
        and (high is None or (value < high.value if high.exclusive else value <= high.value))
        and (shape.step is None or value % shape.step == 0)
        and all(value % step for step in shape.avoided_steps)
    )


def intersect_strings(a: String, b: String) -> String | None:
    if a.values is None and b.values is not None:
        a, b = b, a
    if a.values is not None:
        values = _kept(a.values, b.values, lambda text: holds_string(b, text))
        return String(values) if values else None
    min_length, max_length = max(a.min_length, b.min_length), smaller(a.max_length, b.max_length)
    if max_length is not None and min_length > max_length:
        return None
    if any(test._replace(passes=not test.passes) in a.tests for test in b.tests):
        return None
    return String(None, a.excluded | b.excluded, min_length, max_length, a.tests | b.tests)


def intersect_numbers(a: Number, b: Number) -> Number | None:
    if a.values is None and b.values is not None:
        a, b = b, a
    if a.values is not None:
        values = _kept(a.values, b.values, lambda value: holds_number(b, value))
        return Number(values) if values else None
    low = max(filter(None, (a.low, b.low)), default=None)
    high = min(filter(None, (a.high, b.high)), key=lambda at: (at[0], not at[1]), default=None)
    step = common_multiple(a.step, b.step) if a.step and b.step else a.step or b.step
    avoided = a.avoided_steps | b.avoided_steps
    if step and any(step % other == 0 for other in avoided):
        return None
    common = Number(None, a.excluded | b.excluded, low, high, step, avoided)
    if low and high and low.value >= high.value and not holds_number(common, low.value):
        return None
    return common


def common_multiple(a: Rational, b: Rational) -> Fraction:
    return Fraction(lcm(a.numerator, b.numerator), gcd(a.denominator, b.denominator))


def _kept(
    values: tuple[Value, ...], others: tuple[Value, ...] | None, holds: Callable[[Value], bool]
) -> tuple[Value, ...]:
    return tuple(filter(holds if others is None else set(others).__contains__, values))


def other_strings(shape: String) -> Iterator[String]:
    if shape.values is not None:
        yield String(excluded=frozenset(shape.values))
    if shape.excluded:
        yield String(tuple(sorted(shape.excluded)))
    if shape.min_length:
        yield String(max_length=shape.min_length - 1)
    if shape.max_length is not None:
        yield String(min_length=shape.max_length + 1)
    for test in sorted(shape.tests):
        yield String(tests=frozenset([test._replace(passes=not test.passes)]))


def other_numbers(shape: Number) -> Iterator[Number]:
    if shape.values is not None:
        yield Number(excluded=frozenset(shape.values))
    if shape.excluded:
        yield Number(tuple(sorted(shape.excluded)))
    if shape.low:
        yield Number(high=Bound(shape.low.value, not shape.low.exclusive))
    if shape.high:
        yield Number(low=Bound(shape.high.value, not shape.high.exclusive))
    if shape.step:
        yield Number(avoided_steps=frozenset([shape.step]))
    for step in sorted(shape.avoided_steps):
        yield Number(step=step)

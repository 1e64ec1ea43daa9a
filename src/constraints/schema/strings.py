"""A string shape as a Lark terminal. Each character has one spelling, that of `json.dumps`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from triton_stencil.constraints.schema.formats import FORMATS
from triton_stencil.constraints.schema.grammar import MAX_REPEATS, repeats, string_literal
from triton_stencil.constraints.schema.language import TooComplex, matches_something
from triton_stencil.constraints.schema.patterns import pattern_terminal
from triton_stencil.constraints.schema.shapes import String, Test, smaller

_CHARACTER = r'([^"\\\x00-\x1F]|\\["\\bfnrt]|\\u00(0[0-7bef]|1[0-9a-f]))'
_TRIAL_LENGTH = 6
# Only an intersection, a complement or an empty class makes a terminal match nothing.
_MAY_BE_EMPTY = re.compile(r" & |^~|\[\^\\s\\S]")
_QUOTE = r'"\""'


class StringTerminal(NamedTuple):
    expression: str | None  # None if no string fits.
    unchecked: tuple[str, ...] = ()  # Keywords that it does not hold.


def any_of(values: Iterable[str]) -> str:
    return " | ".join(map(string_literal, values))


def is_endless(shape: String) -> bool:
    """Whether any unfinished string can still grow into any number of others."""
    return shape.values is None and shape.most is None and not shape.tests


def string_terminal(shape: String) -> StringTerminal:
    if shape.values is not None:
        return StringTerminal(any_of(shape.values))
    if shape.least > MAX_REPEATS or (shape.most is not None and shape.most < shape.least):
        return StringTerminal(None)
    if shape.tests or (shape.excluded and shape.most == 0):
        return _tested_terminal(shape)
    return StringTerminal(_expression(shape, []))


@lru_cache(1024)
def _tested_terminal(shape: String) -> StringTerminal:
    bodies = {test: _body(test) for test in sorted(shape.tests)}
    held = [body for body in bodies.values() if body]
    unheld = any(test.keyword == "pattern" and not body for test, body in bodies.items())
    unchecked: tuple[str, ...] = ("pattern",) if unheld else ()
    for test in shape.tests:
        if test.keyword == "format" and FORMATS[test.argument].checked_later:
            unchecked += ("format",)
        if test.keyword == "format" and test.passes:
            shape = shape._replace(most=smaller(shape.most, FORMATS[test.argument].most))
    if shape.most is not None and shape.most < shape.least:
        return StringTerminal(None)
    expression = _expression(shape, held)
    if shape == String(tests=shape.tests) and len(held) == 1 and not _MAY_BE_EMPTY.search(held[0]):
        return StringTerminal(expression, unchecked)
    has_length = shape.least > 0 or shape.most is not None
    try:
        fits = matches_something(expression, _TRIAL_LENGTH if has_length else 0)
        return StringTerminal(expression if fits else None, unchecked)
    except TooComplex:
        if not has_length:
            raise
    loose = _expression(shape._replace(least=0, most=None), held)
    return StringTerminal(loose if matches_something(loose) else None, (*unchecked, "length"))


def _body(test: Test) -> str | None:
    if test.keyword == "pattern":
        body = pattern_terminal(test.argument)
    else:
        known = FORMATS[test.argument]
        unknown = known.checked_later and not test.passes
        body = None if unknown else pattern_terminal(f"^(?:{known.pattern})$")
    return body and (f"({body})" if test.passes else f"~({body})")


def _expression(shape: String, bodies: list[str]) -> str:
    # llguidance masks whole slices of the vocabulary at once for a repeat of one character.
    if shape.least or shape.most is not None or all(body[0] == "~" for body in bodies):
        bodies = [f"/{_CHARACTER}{repeats(shape.least, shape.most)}/", *bodies]
    body = bodies[0] if len(bodies) == 1 else f"({' & '.join(bodies)})"
    quoted = f"{_QUOTE} {body} {_QUOTE}"
    return f"{quoted} & ~({any_of(sorted(shape.excluded))})" if shape.excluded else quoted

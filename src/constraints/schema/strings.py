"""A string shape as a Lark terminal: with every escape, and spelled as `json.dumps` spells it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.terminal import Spelling, as_any_json, as_json, terminal
from triton_stencil.constraints.schema.formats import FORMATS
from triton_stencil.constraints.schema.grammar import MAX_REPEATS, repeats
from triton_stencil.constraints.schema.literals import Literals
from triton_stencil.constraints.schema.patterns import pattern_terminal
from triton_stencil.constraints.schema.shapes import String, StringTest, smaller
from triton_stencil.matching.walker import TooComplex, matches_something

_TRIAL_LENGTH = 6
# Only an intersection, a complement or an empty class makes a terminal match nothing.
_MAY_BE_EMPTY = re.compile(r" & |^~|\[\^\\s\\S]")
_QUOTE = r'"\""'


class StringTerminal(NamedTuple):
    """A string shape in Lark: `expression` has every escape, and `plain` only the needed ones."""

    expression: str  # Empty if no string fits.
    plain: str = ""
    unchecked: tuple[str, ...] = ()  # Keywords that it does not hold.


def is_endless(shape: String) -> bool:
    """Whether any unfinished string can still grow into any number of others."""
    return shape.values is None and shape.max_length is None and not shape.tests


def string_terminal(shape: String, literals: Literals) -> StringTerminal:
    if shape.values is not None:
        return StringTerminal(*literals.any_of(shape.values))
    if shape.min_length > MAX_REPEATS or (
        shape.max_length is not None and shape.max_length < shape.min_length
    ):
        return StringTerminal("")
    unchecked: tuple[str, ...] = ()
    if shape.tests or (shape.excluded and shape.max_length == 0):
        if (tested := _tested(shape)) is None:
            return StringTerminal("")
        shape, unchecked = tested
    return StringTerminal(*_expressions(shape, literals), unchecked)


def string_content(shape: String, spell: Spelling) -> str:
    """A Lark atom for the characters between the quotes. Empty if no string fits."""
    if shape.values is not None:
        return _listed(shape.values, spell)
    if not string_terminal(shape, Literals()).expression:
        return ""
    if shape.tests and (tested := _tested(shape)):
        shape = tested[0]
    content = _content(shape, spell)
    if not shape.excluded:
        return content
    return f"({content} & ~{_listed(sorted(shape.excluded), spell)})"


def _listed(texts: Sequence[str], spell: Spelling) -> str:
    return terminal(tree.either(map(tree.literal, texts)), spell) if texts else ""


@lru_cache(1024)
def _tested(shape: String) -> tuple[String, tuple[str, ...]] | None:
    """What a terminal can hold of the shape, and the keywords that it cannot. None if empty."""
    unchecked = []
    for test in sorted(shape.tests):
        if test.keyword == "pattern" and not _body(test, as_json):
            unchecked.append("pattern")
        if test.keyword == "format" and FORMATS[test.argument].checked_later:
            unchecked.append("format")
        if test.keyword == "format" and test.passes:
            shape = shape._replace(
                max_length=smaller(shape.max_length, FORMATS[test.argument].max_length)
            )
    if shape.max_length is not None and shape.max_length < shape.min_length:
        return None
    held = _bodies(shape, as_json)
    if shape == String(tests=shape.tests) and len(held) == 1 and not _MAY_BE_EMPTY.search(held[0]):
        return shape, tuple(unchecked)
    has_length = shape.min_length > 0 or shape.max_length is not None
    try:
        fits = matches_something(_expressions(shape, Literals())[0], _TRIAL_LENGTH * has_length)
    except TooComplex:
        if not has_length:
            raise
        shape, unchecked = shape._replace(min_length=0, max_length=None), [*unchecked, "length"]
        fits = matches_something(_expressions(shape, Literals())[0])
    return (shape, tuple(unchecked)) if fits else None


def _bodies(shape: String, spell: Spelling) -> list[str]:
    return [body for test in sorted(shape.tests) if (body := _body(test, spell))]


def _body(test: StringTest, spell: Spelling) -> str | None:
    pattern = test.argument
    if test.keyword == "format":
        if FORMATS[test.argument].checked_later and not test.passes:
            return None
        pattern = f"^(?:{FORMATS[test.argument].pattern})$"
    body = pattern_terminal(pattern, spell)
    return body and (f"({body})" if test.passes else f"~({body})")


def _expressions(shape: String, literals: Literals) -> tuple[str, str]:
    spelled, plain = _quoted(shape, as_any_json), _quoted(shape, as_json)
    if not shape.excluded:
        return spelled, plain
    excluded = literals.any_of(sorted(shape.excluded))
    return f"{spelled} & ~({excluded[0]})", f"{plain} & ~({excluded[1]})"


def _quoted(shape: String, spell: Spelling) -> str:
    return f"{_QUOTE} {_content(shape, spell)} {_QUOTE}"


def _content(shape: String, spell: Spelling) -> str:
    bodies = _bodies(shape, spell)
    # llguidance masks whole slices of the vocabulary at once for a repeat of one character.
    if shape.min_length or shape.max_length is not None or all(body[0] == "~" for body in bodies):
        bodies = [
            f"/{spell(charsets.EVERY)}{repeats(shape.min_length, shape.max_length)}/",
            *bodies,
        ]
    return bodies[0] if len(bodies) == 1 else f"({' & '.join(bodies)})"

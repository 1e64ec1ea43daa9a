"""The punctuation and whitespace of a `JsonStyle`."""

from typing import NamedTuple

from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.terminal import terminal
from triton_stencil.constraints.schema.grammar import Grammar, Symbols, literal
from triton_stencil.constraints.schema.language import matches_something
from triton_stencil.constraints.types import JsonStyle
from triton_stencil.errors import InvalidRequest

MAX_WHITESPACE = 40  # A line break and 9 levels of 4 spaces.


class Punctuation(NamedTuple):
    comma: Symbols
    colon: Symbols
    gap: Symbols = ()  # Optional whitespace: follows an opening bracket, and each value inside.
    space: str = ""  # Always follows a comma and a colon.


def punctuation(style: JsonStyle, grammar: Grammar) -> Punctuation:
    if style.disable_any_whitespace or style.whitespace_pattern is None:
        space = "" if style.disable_any_whitespace else " "
        return Punctuation((literal("," + space),), (literal(":" + space),), space=space)
    run = _whitespace_run(style.whitespace_pattern)
    gap = (grammar.rule([(grammar.terminal(run),), ()]),) if run else ()
    return Punctuation((literal(","), *gap), (*gap, literal(":"), *gap), gap)


def _whitespace_run(pattern: str) -> str | None:
    """None if the pattern matches only the empty text."""
    try:
        wanted = terminal(without_looks(parse(pattern, "portable")))
    except InvalidRequest as error:
        raise InvalidRequest(f"whitespace_pattern: {error}") from None
    # `\s` is the usual way to say whitespace, so what it has beyond JSON's four is only left out.
    if matches_something(rf"{wanted} & ~/[\s\x1c-\x1f\x{{feff}}]*/"):
        raise InvalidRequest(
            "whitespace_pattern matches more than whitespace; use one such as [ \\n\\t]{0,8}"
        )
    run = rf"{wanted} & /[ \t\n\r]{{1,{MAX_WHITESPACE}}}/"
    return run if matches_something(run) else None

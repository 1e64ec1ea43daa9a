"""The punctuation and whitespace of a `JsonStyle`."""

from typing import NamedTuple

from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.terminal import OPTIONAL_SPACE, terminal
from triton_stencil.constraints.schema.any_order import Brackets
from triton_stencil.constraints.schema.grammar import LarkBuilder, Symbols, literal
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.walker import matches_something

JSON_SPACE = tree.chars(charsets.of(" \t\r\n"))
# The longest run of whitespace under a `whitespace_pattern`, on xgrammar, and between pieces of XML
# markup. It fits a line break and 9 levels of 4 spaces.
MAX_WHITESPACE = 40
# Enough to align values, or for a blank line and 32 levels of 4 spaces. A model cannot loop on it.
WHITESPACE = r"/[ \t]{0,24}((\r?\n[ \t]{0,8})?\r?\n[ \t]{0,128})?/"
SOME_WHITESPACE = rf"{WHITESPACE} & /\s+/"


class Punctuation(NamedTuple):
    """Each mark is one terminal with its whitespace, which keeps the parser's work down."""

    colon: Symbols
    of_objects: Brackets
    of_arrays: Brackets


def punctuation(style: JsonStyle, grammar: LarkBuilder) -> Punctuation:
    gap = _whitespace(style)
    space = OPTIONAL_SPACE if style.hides_spaces else gap

    def mark(text: str, before: str = "", after: str = "") -> Symbols:
        return (grammar.terminal(f"{before} {literal(text)} {after}".strip(), literal(text)),)

    def brackets(opening: str, closing: str) -> Brackets:
        return Brackets(
            mark(opening, "", gap), mark(",", gap, space), mark(closing, gap), mark(closing)
        )

    return Punctuation(mark(":", gap, space), brackets("{", "}"), brackets("[", "]"))


def _whitespace(style: JsonStyle) -> str:
    """What may stand between two JSON tokens, as part of a terminal. Empty if nothing may."""
    if style.disable_any_whitespace:
        return ""
    if style.whitespace_pattern is None:
        return WHITESPACE
    try:
        wanted = terminal(without_looks(parse(style.whitespace_pattern, "portable")))
    except InvalidRequest as error:
        raise InvalidRequest(f"whitespace_pattern: {error}") from None
    # `\s` is the usual way to say whitespace, so what it has beyond JSON's four is only left out.
    if matches_something(rf"{wanted} & ~/[\s\x1c-\x1f\x{{feff}}]*/"):
        raise InvalidRequest(
            "whitespace_pattern matches more than whitespace; use one such as [ \\n\\t]{0,8}"
        )
    run = rf"{wanted} & /[ \t\n\r]{{1,{MAX_WHITESPACE}}}/"
    return f"({run})?" if matches_something(run) else ""

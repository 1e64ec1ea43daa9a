"""Splits JSON text, as it comes, into pieces in their plain spelling.

The plain spelling is the one canonical form: no whitespace, spare escapes or exponents.
"""

import json
import re
from contextlib import suppress
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

WHITESPACE = b" \t\r\n"
NUMBER_BYTES = b"0123456789+-.eE"
# Twice a 256-bit integer. A model that goes past it is in a loop.
MAX_NUMBER_LENGTH = 160
MAX_EXPONENT = 400  # Past any double, and still cheap to compute with exactly.

_OUTSIDE = re.compile(rb"[ \t\r\n]+|.", re.DOTALL)
_INSIDE = re.compile(
    rb'[^"\\]+|"|\\(?:u[dD][89abAB]..\\u....|u(?![dD][89abAB])....|[^u])', re.DOTALL
)
_LONG_EXPONENT = re.compile(rb"[eE][+-]?0*([0-9]{3,})")

# None outside a string. Inside one, the part of an escape that has come so far.
Escape = bytes | None


class Kind(Enum):
    """What a `Lexeme` is."""

    GAP = auto()  # Whitespace between tokens.
    BYTE = auto()  # Punctuation, an opening quote, or a byte of a number or a word.
    TEXT = auto()  # Inside a string.
    QUOTE = auto()  # It closes a string.


class Lexeme(NamedTuple):
    """One piece of JSON text."""

    kind: Kind
    text: bytes
    end: int  # In the data that was read.


@lru_cache(1 << 14)
def lex(escape: Escape, data: bytes) -> tuple[Escape, tuple[Lexeme, ...]]:
    """The state after `data`, and its pieces. Strings are spelled as `json.dumps` spells them."""
    held, in_string = len(escape or b""), escape is not None
    data = (escape or b"") + data
    pieces, at = [], 0
    while found := (_INSIDE if in_string else _OUTSIDE).match(data, at):
        text, at = found[0], found.end()
        if in_string:
            kind = Kind.QUOTE if text == b'"' else Kind.TEXT
            text = _plain_escape(text) if text.startswith(b"\\") else text
        else:
            kind = Kind.GAP if text[0] in WHITESPACE else Kind.BYTE
        in_string ^= text == b'"'
        pieces.append(Lexeme(kind, text, at - held))
    return data[at:] if in_string else None, tuple(pieces)


def _plain_escape(text: bytes) -> bytes:
    with suppress(ValueError):  # Tokens that no grammar allows are looked at too.
        return json.dumps(json.loads(b'"%b"' % text), ensure_ascii=False)[1:-1].encode()
    return text


def ends_value(kind: Kind, text: bytes) -> bool:
    return kind is Kind.QUOTE or (kind is Kind.BYTE and text in b"}]")


def is_too_long(number: bytes) -> bool:
    """The one limit on a number that a model writes, in every format and on both engines."""
    exponent = _LONG_EXPONENT.search(number)
    return len(number) > MAX_NUMBER_LENGTH or bool(exponent and int(exponent[1]) > MAX_EXPONENT)


def plain_number(number: bytes) -> bytes:
    """Without an exponent or trailing zeros. An unfinished number stays as it is."""
    if number.isdigit() or is_too_long(number) or not number[-1:].isdigit():
        return number
    with suppress(ArithmeticError):
        text = format(Decimal(number.decode()), "f")
        text = text.rstrip("0").rstrip(".") if "." in text else text
        return b"0" if text == "-0" else text.encode()
    return number

"""JSON whose numbers keep their value, as a schema's `const`, `enum` and bounds must.

A number that a `float` would change is read as a `Decimal`. All others are read as `json` reads
them. Only `dumps` here can write such a value: `json.dumps` raises `TypeError`.
"""

import json
import secrets
import sys
from decimal import Decimal, InvalidOperation
from typing import Any

# Python's own limit for integers. Arithmetic on a larger number can take minutes.
MAX_DIGITS = sys.int_info.default_max_str_digits
_FLOAT_DIGITS = sys.float_info.dig


def loads(text: str, **options: Any) -> Any:
    """Like `json.loads`. Also raises a plain `ValueError` for a number with too many digits."""
    return json.loads(text, parse_float=_read_number, **options)


def raw_decode(text: str, start: int) -> tuple[Any, int]:
    """Return the value that begins at `start`, and where it ends."""
    return json.JSONDecoder(parse_float=_read_number).raw_decode(text, start)


def dumps(value: Any, **options: Any) -> str:
    """Like `json.dumps`, with each `Decimal` written as a number."""
    # `json` cannot be handed raw text, so the number goes in as a string that no input can hold.
    mark = ""

    def as_marked_string(number: object) -> str:
        nonlocal mark
        if not isinstance(number, Decimal):
            raise TypeError(f"a {type(number).__name__} cannot be written as JSON")
        mark = mark or secrets.token_hex(16)
        return f"{mark}{number}{mark}"

    text = json.dumps(value, default=as_marked_string, **options)
    return text.replace(f'"{mark}', "").replace(f'{mark}"', "") if mark else text


def rounded(value: Any) -> Any:
    """`value` with a float in place of each `Decimal`, for code that knows only plain JSON."""
    try:
        json.dumps(value)  # Far quicker than a copy, which few values need.
    except TypeError:
        return json.loads(json.dumps(value, default=float))
    return value


def _read_number(text: str) -> float | Decimal:
    nearest = float(text)
    if (len(text) <= _FLOAT_DIGITS and 1e-300 < abs(nearest) < 1e300) or repr(nearest) == text:
        return nearest
    try:
        exact = Decimal(text)
        if max(len(text), abs(exact.adjusted())) <= MAX_DIGITS:
            return nearest if Decimal(repr(nearest)) == exact else exact
    except InvalidOperation:  # The exponent is too large even for a Decimal.
        pass
    raise ValueError(f"the number {text[:40]} has over {MAX_DIGITS:,} digits; shorten it")

"""Writes an expression without look-arounds as a terminal of llguidance's Lark."""

import json
from collections.abc import Callable
from functools import lru_cache

from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.charsets import Ranges
from triton_stencil.constraints.regex.tree import Node

# A regex for one character of a set, safe to put a quantifier after.
Spelling = Callable[[Ranges], str]

OPTIONAL_SPACE = '" "? '
ESCAPED_IN_JSON = charsets.union([(0, 0x1F), *charsets.of('"\\')])
PLAIN_IN_JSON = charsets.complement(ESCAPED_IN_JSON)
_SHORT_ESCAPES = dict(zip('"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))


def _character(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\x{{{code:x}}}"


def as_text(ranges: Ranges) -> str:
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return _character(ranges[0][0])
    spans = (_character(a) if a == b else f"{_character(a)}-{_character(b)}" for a, b in ranges)
    return f"[{''.join(spans)}]" if ranges else r"[^\s\S]"


@lru_cache(maxsize=1024)
def as_json(ranges: Ranges) -> str:
    """The spelling of `json.dumps(ensure_ascii=False)`."""
    plain = charsets.intersection(ranges, PLAIN_IN_JSON)
    endings: dict[str, str] = {}
    for first, last in charsets.intersection(ranges, ESCAPED_IN_JSON):
        for code in range(first, last + 1):
            escape = json.dumps(chr(code))[2:-1]
            endings[escape[:-1]] = endings.get(escape[:-1], "") + escape[-1]
    if not endings:
        return as_text(plain)
    escapes = "|".join(stem + as_text(charsets.of(last)) for stem, last in endings.items())
    return rf"(?:{as_text(plain)}|\\(?:{escapes}))" if plain else rf"(?:\\(?:{escapes}))"


def short_escapes(ranges: Ranges) -> Ranges:
    """The letters that stand for one of these characters after a backslash in JSON."""
    codes = _SHORT_ESCAPES.items()
    return charsets.of(letter for letter, code in codes if charsets.contains(ranges, code))


@lru_cache(maxsize=4096)
def as_any_json(ranges: Ranges) -> str:
    """Every spelling that JSON has."""
    plain, escaped = charsets.intersection(ranges, PLAIN_IN_JSON), json_escapes(ranges)
    return f"(?:{as_text(plain)}|{escaped})" if plain else f"(?:{escaped})"


def json_escapes(ranges: Ranges) -> str:
    """Every spelling in JSON that begins with a backslash."""
    escapes = [as_text(short)] if (short := short_escapes(ranges)) else []
    if basic := charsets.intersection(ranges, ((0, 0xFFFF),)):
        escapes.append(f"u{_hexadecimal(basic, 4)}")
    if astral := charsets.intersection(ranges, ((0x10000, charsets.LAST),)):
        offsets = tuple((first - 0x10000, last - 0x10000) for first, last in astral)
        for lows, highs in _by_remainder(offsets, 1024).items():
            high = _hexadecimal(tuple((a + 0xD800, b + 0xD800) for a, b in highs), 4)
            low = _hexadecimal(tuple((a + 0xDC00, b + 0xDC00) for a, b in lows), 4)
            escapes.append(rf"u{high}\\u{low}")
    return rf"\\{_one_of(escapes)}"


def _one_of(options: list[str]) -> str:
    return options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"


def _by_remainder(ranges: Ranges, unit: int) -> dict[Ranges, Ranges]:
    """Divide numbers by `unit`: for each set of remainders, the quotients that have it."""
    remainders: dict[int, list[tuple[int, int]]] = {}
    for first, last in ranges:
        for quotient in range(first // unit, last // unit + 1):
            span = max(first - quotient * unit, 0), min(last - quotient * unit, unit - 1)
            remainders.setdefault(quotient, []).append(span)
    groups: dict[Ranges, list[tuple[int, int]]] = {}
    for quotient, spans in remainders.items():
        groups.setdefault(tuple(spans), []).append((quotient, quotient))
    return {spans: charsets.union(quotients) for spans, quotients in groups.items()}


@lru_cache(maxsize=4096)
def _hexadecimal(ranges: Ranges, width: int) -> str:
    if ranges == ((0, 16**width - 1),):
        return f"[0-9A-Fa-f]{{{width}}}" if width else ""
    options = []
    for rest, firsts in _by_remainder(ranges, 16 ** (width - 1)).items():
        digits = "".join(f"{digit:x}{digit:X}" for a, b in firsts for digit in range(a, b + 1))
        options.append(as_text(charsets.of(digits)) + _hexadecimal(rest, width - 1))
    return _one_of(options)


def quantifier(min_count: int, max_count: int | None) -> str:
    """As regexes, Lark and GBNF all write it."""
    short = {(0, None): "*", (1, None): "+", (0, 1): "?"}
    return (
        short.get((min_count, max_count))
        or f"{{{min_count},{'' if max_count is None else max_count}}}"
    )


def terminal(node: Node, spell: Spelling = as_text) -> str:
    """One Lark atom, which needs no brackets around it."""
    if _is_plain(node):
        return f"/{_regex(node, spell)}/" if node is not tree.EMPTY else '""'
    match node:
        case tree.Sequence():
            parts = tree.runs(node.items, _is_plain)
            return f"({' '.join(terminal(part, spell) for part in parts)})"
        case tree.Either():
            return f"({' | '.join(terminal(item, spell) for item in node.items)})"
        case tree.Repeat():
            return f"({terminal(node.body, spell)}{quantifier(node.min_count, node.max_count)})"
        case tree.Both() | tree.Not():
            items = node.items if isinstance(node, tree.Both) else (node,)
            # A bare ~ also matches broken UTF-8 and broken escapes.
            wanted = [item for item in items if not isinstance(item, tree.Not)] or [tree.ANY_TEXT]
            terms = [terminal(item, spell) for item in wanted]
            terms += [f"~{terminal(i.body, spell)}" for i in items if isinstance(i, tree.Not)]
            return f"({' & '.join(terms)})"
    raise TypeError(f"{type(node).__name__} has no place in a terminal")


def _is_plain(node: Node) -> bool:
    return not tree.holds(node, tree.Both, tree.Not)


def _regex(node: Node, spell: Spelling) -> str:
    match node:
        case tree.Chars():
            return spell(node.ranges)
        case tree.Sequence():
            return "".join(_regex(item, spell) for item in node.items)
        case tree.Either():
            options = "|".join(_regex(item, spell) for item in node.items)
            return f"(?:{options})" if node.items else as_text(())
        case tree.Repeat():
            body = _regex(node.body, spell)
            if isinstance(node.body, tree.Sequence | tree.Repeat):
                body = f"(?:{body})"
            return body + quantifier(node.min_count, node.max_count)
    raise TypeError(f"{type(node).__name__} has no place in a regex")

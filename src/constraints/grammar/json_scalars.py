"""JSON strings and numbers as plain expressions, for `json_rules`. They may allow too much."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

from triton_stencil.constraints.grammar.strings import string_rules
from triton_stencil.constraints.grammar.summary import Branch
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.flatten import flatten
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.terminal import PLAIN_IN_JSON, short_escapes
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern
from triton_stencil.matching.spelling.lexer import MAX_NUMBER_LENGTH

# xgrammar 0.2.8 passes over the vocabulary once for each count of a repetition, so one that is
# longer than this is slow to compile: seconds, for [^"]{0,200}.
MAX_QUICK_COUNT = 32
_MAX_BOUND = 10**30


def _regex(pattern: str) -> Node:
    return parse(pattern, "javascript")


_DIGIT = _regex("[0-9]")
# One digit more than the final check allows, so that a longer number fails and is not shortened.
_DIGITS = f"[0-9]{{1,{MAX_NUMBER_LENGTH + 1}}}"
ANY_NUMBER = _regex(
    rf"-?(0|[1-9][0-9]{{0,{MAX_NUMBER_LENGTH}}})(\.{_DIGITS})?([eE][+-]?{_DIGITS})?"
)
_INTEGER_TAIL = _regex(rf"(\.0{{1,{MAX_NUMBER_LENGTH}}})?([eE]\+?{_DIGITS})?")
_UNPRINTABLE = charsets.complement(((0x20, 0x7E),))
_CODE = _regex(r"u[0-9a-fA-F]{4}|u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}")


def string_content(branch: Branch) -> Node:
    """The characters between the quotes, before escaping. One pattern or the length holds."""
    rules = string_rules(branch)
    for pattern in rules.patterns:
        with suppress(UnsupportedPattern):
            return _uncounted(pattern)
    if rules.is_empty:
        return tree.NOTHING
    if not rules.has_length:
        return tree.ANY_TEXT
    return _uncounted(tree.repeat(tree.ANY_CHARACTER, rules.min_length, rules.max_length))


def _uncounted(node: Node) -> Node:
    """A plain expression that matches at least as much. Raises `UnsupportedPattern`."""
    if isinstance(node, tree.Both):
        return _uncounted(node.items[0])
    if isinstance(node, tree.Not):
        return flatten(node)
    if isinstance(node, tree.Repeat) and (node.max_count or node.min_count) > MAX_QUICK_COUNT:
        return tree.repeat(_uncounted(node.body), min(node.min_count, MAX_QUICK_COUNT), None)
    return tree.rebuild(node, _uncounted)


def in_quotes(content: Node) -> Node:
    """The JSON strings whose characters match `content`, in any spelling."""

    def spelled(node: Node) -> Node:
        return (
            _character(node.ranges) if isinstance(node, tree.Chars) else tree.rebuild(node, spelled)
        )

    return tree.sequence([tree.literal('"'), spelled(content), tree.literal('"')])


@lru_cache(maxsize=1024)
def _character(ranges: charsets.Ranges) -> Node:
    """One of these characters inside a JSON string. Which one a code stands for is not checked."""
    escapes = [tree.chars(short_escapes(ranges))]
    escapes += [_CODE] if charsets.intersection(ranges, _UNPRINTABLE) else []
    escaped = tree.sequence([tree.literal("\\"), tree.either(escapes)])
    return tree.either([tree.chars(charsets.intersection(ranges, PLAIN_IN_JSON)), escaped])


def integers(branch: Branch) -> Node:
    """Digits within the bounds. Zero decimals or an exponent may follow them."""

    def bounds(keyword: str) -> list[Any]:
        # In draft 4 an exclusive bound is a flag.
        return [b for b in branch.all(keyword) if type(b) is not bool and abs(b) < _MAX_BOUND]

    lows = [*map(math.ceil, bounds("minimum"))]
    lows += [math.floor(bound) + 1 for bound in bounds("exclusiveMinimum")]
    highs = [*map(math.floor, bounds("maximum"))]
    highs += [math.ceil(bound) - 1 for bound in bounds("exclusiveMaximum")]
    low, high = max(lows, default=None), min(highs, default=None)
    negative = _naturals(max(-(high or 0), 1), None if low is None else -low)
    signed = [_naturals(max(low or 0, 0), high), tree.sequence([_regex("-"), negative])]
    return tree.sequence([tree.either(signed), _INTEGER_TAIL])


def _naturals(low: int, high: int | None) -> Node:
    if high is None:
        width = len(str(low))
        longer = tree.sequence([_regex("[1-9]"), tree.repeat(_DIGIT, width, MAX_NUMBER_LENGTH)])
        return tree.either([_naturals(low, 10**width - 1), longer])
    widths = range(len(str(low)), len(str(high)) + 1) if low <= high else ()
    return tree.either(
        _between(str(max(low, 10 ** (width - 1) * (width > 1))), str(min(high, 10**width - 1)))
        for width in widths
    )


def _between(low: str, high: str) -> Node:
    """The digit strings from `low` to `high`, which are equally long."""
    zeros, nines = "0" * (len(low) - 1), "9" * (len(low) - 1)
    if (low[1:], high[1:]) == (zeros, nines):
        first = tree.chars(((ord(low[0]), ord(high[0])),))
        return tree.sequence([first, tree.repeat(_DIGIT, len(zeros), len(zeros))])
    if low[0] == high[0]:
        return tree.sequence([tree.literal(low[0]), _between(low[1:], high[1:])])
    spans = [(low, low[0] + nines), (high[0] + zeros, high)]
    if int(high[0]) - int(low[0]) > 1:
        spans.append((f"{int(low[0]) + 1}{zeros}", f"{int(high[0]) - 1}{nines}"))
    return tree.either(_between(*span) for span in spans)

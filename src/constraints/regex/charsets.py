"""Sets of characters, as sorted ranges of code points."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
import regex  # type: ignore[import-untyped]

Ranges = tuple[tuple[int, int], ...]

LAST = 0x10FFFF


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Surrogates are left out, since no UTF-8 text holds them."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    below = [(first, min(last, 0xD7FF)) for first, last in merged if first <= 0xD7FF]
    above = [(max(first, 0xE000), last) for first, last in merged if last >= 0xE000]
    return (*below, *above)


def of(characters: Iterable[str]) -> Ranges:
    return union((ord(character), ord(character)) for character in characters)


def complement(ranges: Ranges) -> Ranges:
    starts = [0, *(last + 1 for _, last in ranges)]
    ends = [*(first - 1 for first, _ in ranges), LAST]
    return union((first, last) for first, last in zip(starts, ends, strict=True) if first <= last)


def intersection(left: Ranges, right: Ranges) -> Ranges:
    return complement(union(complement(left) + complement(right)))


def contains(ranges: Ranges, code: int) -> bool:
    place = bisect_right(ranges, (code, LAST))
    return place > 0 and code <= ranges[place - 1][1]


def partition(sets: Iterable[Ranges]) -> list[Ranges]:
    """Split all characters into the fewest groups that none of `sets` tells apart."""
    flips = {0: 0}
    for index, ranges in enumerate({EVERY, *sets}):
        for first, last in ranges:
            for edge in (first, last + 1):
                flips[edge] = flips.get(edge, 0) ^ (1 << index)
    groups: dict[int, list[tuple[int, int]]] = {}
    edges, inside = sorted(flips), 0
    for edge, following in pairwise(edges):
        inside ^= flips[edge]
        if inside:
            groups.setdefault(inside, []).append((edge, following - 1))
    return [tuple(group) for group in groups.values()]


@cache
def _every_character() -> str:
    return str(np.arange(LAST + 1, dtype="<u4").tobytes(), "utf-32-le", "surrogatepass")


@cache
def python_class(letter: str) -> Ranges:
    r"""What `\d`, `\w` or `\s` holds in Python."""
    runs = re.finditer(rf"\{letter}+", _every_character())
    return union((run.start(), run.end() - 1) for run in runs)


@lru_cache(maxsize=256)
def unicode_property(name: str) -> Ranges | None:
    try:
        runs = regex.finditer(rf"\p{{{name}}}+", _every_character())
    except regex.error:
        return None
    return union((run.start(), run.end() - 1) for run in runs)


@cache
def _cased() -> str:
    return "".join(regex.findall(r"\p{Changes_When_Casemapped}", _every_character()[:0x20000]))


@lru_cache(maxsize=1024)
def ignoring_case(ranges: Ranges, widely: bool) -> Ranges:
    """Add the other case. `widely` adds one-way pairs too, such as k and the Kelvin sign."""
    if not ranges:
        return ranges
    members = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges)
    found = re.findall(f"(?i)[{members}]", _cased())
    if not widely:
        found = [
            character
            for character in found
            if len(other := character.swapcase()) == 1
            and other.swapcase() == character
            and contains(ranges, ord(other))
        ]
    return union(ranges + of(found))


EVERY = complement(())
NEWLINE = of("\n")
JAVASCRIPT_NEWLINES = of("\n\r\u2028\u2029")
JAVASCRIPT_CLASSES = {
    "d": union([(0x30, 0x39)]),
    "w": union([(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)]),
    "s": union(
        [(0x2000, 0x200A), *of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")]
    ),
}

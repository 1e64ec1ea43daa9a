"""Plain text that is to come, laid out as the answer has been so far, and turned into tokens."""

from collections.abc import Callable
from typing import NamedTuple

from triton_stencil.matching.spelling.layout import Layout
from triton_stencil.matching.spelling.lexer import WHITESPACE, Kind, ends_value, lex
from triton_stencil.matching.spelling.outline import VALUE
from triton_stencil.matching.spelling.transcript import Position
from triton_stencil.matching.vocabulary import Vocabulary

# How many of the last tokens of a text could merge with what follows it.
MERGING_TOKENS = 3


class LaidOutText(NamedTuple):
    """The start of a plain text, with the model's whitespace put in."""

    text: bytes
    length: int  # How much of the plain text it covers.
    gaps: frozenset[int] = frozenset()  # The bytes of whitespace that could come next.


def lay_out(position: Position, plain: bytes, guess: bool = False) -> LaidOutText:
    """Put whitespace into `plain` as the answer has had it so far.

    It stops at the first gap of a kind that the answer has not shown, unless `guess` is set.
    """
    layout, in_value, escape, word = position
    text, at, in_word = b"", 0, bool(word)
    while at < len(plain):
        if not in_value:
            outside, marker, _ = plain[at:].partition(VALUE)
            text, at, in_value = text + outside, at + len(outside + marker), bool(marker)
            continue
        start, (escape, pieces) = at, lex(escape, plain[at:])
        for kind, piece, end in pieces:
            if kind is Kind.GAP:  # Guessed text may have some.
                at = start + end
                continue
            is_word = kind is Kind.BYTE and piece not in b'{}[],:"'
            if kind is Kind.BYTE and not (is_word and in_word):
                if in_word and layout.container is None:
                    in_value = False
                    break
                if (gap := layout.missing_gap(piece, guess)) is None:
                    return LaidOutText(text, at, frozenset(WHITESPACE))
                text, layout = text + gap, layout.after_gap(gap).after(piece)
            text, at, in_word = text + piece, start + end, is_word
            if layout.container is None and ends_value(kind, piece):
                in_value = False
                break
        else:
            break  # What is left, if anything, is part of an escape.
        escape, in_word = None, False
    if not in_value or escape is not None:
        return LaidOutText(text, at)
    if layout.last == b":" and (gap := layout.missing_gap(b'"', guess)) is not None:
        return LaidOutText(text + gap, at)
    return LaidOutText(text, at, _gap_openings(layout))


def _gap_openings(layout: Layout) -> frozenset[int]:
    gaps = [layout.missing_gap(byte) for byte in (b"}", b'"')]
    return frozenset(b"".join(WHITESPACE if gap is None else gap[:1] for gap in gaps))


def settled_tokens(
    vocabulary: Vocabulary, recent: list[int], text: bytes, may_follow: Callable[[int], bool]
) -> list[int]:
    """`text` in tokens, less those at its end that could merge with a byte that may follow."""
    tokens = vocabulary.spell(text)
    if recent and text[0] in WHITESPACE:
        # Some tokenizers join a line break to the comma before it. A model that has written the
        # comma alone is not about to break the line.
        before = vocabulary.text(recent)
        if vocabulary.spell(before + text)[: len(vocabulary.spell(before))] != vocabulary.spell(
            before
        ):
            return []
    for start in range(max(0, len(tokens) - MERGING_TOKENS), len(tokens)):
        if any(map(may_follow, vocabulary.bytes_after(vocabulary.text(tokens[start:])))):
            return tokens[:start]
    return tokens

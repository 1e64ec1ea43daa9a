"""Plain text that is to come, laid out as the answer has been so far, and turned into tokens."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from triton_stencil.matching.spelling.layout import Layout
from triton_stencil.matching.spelling.lexer import WHITESPACE, Kind, ends_value, lex
from triton_stencil.matching.spelling.outline import VALUE
from triton_stencil.matching.spelling.transcript import Position
from triton_stencil.matching.vocabulary import Vocabulary

# How many of the last tokens of a text could merge with what follows it.
MERGING_TOKENS = 3
CACHED_TEXTS = 256


class LaidOutText(NamedTuple):
    """The start of a plain text, with the model's whitespace put in."""

    text: bytes
    length: int  # How much of the plain text it covers.
    gaps: frozenset[int] = frozenset()  # The bytes of whitespace that could come next.


def lay_out(position: Position, plain: bytes) -> LaidOutText:
    """Put whitespace into `plain` as the answer has had it so far.

    It stops at the first gap of a kind that the answer has not shown.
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
            if kind is Kind.GAP:
                at = start + end
                continue
            is_word = kind is Kind.BYTE and piece not in b'{}[],:"'
            if kind is Kind.BYTE and not (is_word and in_word):
                if in_word and layout.container is None:
                    in_value = False
                    break
                if (gap := layout.missing_gap(piece)) is None:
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
    if layout.last == b":" and (gap := layout.missing_gap(b'"')) is not None:
        return LaidOutText(text + gap, at)
    return LaidOutText(text, at, _gap_openings(layout))


def _gap_openings(layout: Layout) -> frozenset[int]:
    gaps = [layout.missing_gap(byte) for byte in (b"}", b'"')]
    return frozenset(b"".join(WHITESPACE if gap is None else gap[:1] for gap in gaps))


class ForcedText(NamedTuple):
    """A laid-out text in tokens."""

    text: bytes
    length: int  # How much of the plain text it covers.
    tokens: list[int]
    # For the last few tokens: how many come before it, and the bytes with which a longer token
    # would go on past the text. None of them is whitespace that could come next.
    merges: tuple[tuple[int, bytes], ...]

    def settled(self, may_follow: Callable[[int], bool]) -> list[int]:
        """The tokens, less those at the end that could merge with a byte that may follow."""
        for start, following in self.merges:
            if any(map(may_follow, following)):
                return self.tokens[:start]
        return self.tokens


class ForcedTexts:
    """Turns one plan's forced text into tokens. Its requests force the same texts over and over."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._spell = lru_cache(CACHED_TEXTS)(self._spell_anew)

    def spell(self, position: Position, plain: bytes, recent: list[int]) -> ForcedText:
        if position.word:  # Which number it is makes no difference, and must not be shared.
            position = Position(position.layout, position.in_value, position.escape, b"0")
        forced = self._spell(position, plain)
        if recent and forced.text[:1].isspace() and self._would_have_merged(recent, forced.text):
            return ForcedText(forced.text, forced.length, [], ())
        return forced

    def _would_have_merged(self, recent: list[int], text: bytes) -> bool:
        # Some tokenizers join a line break to the comma before it. A model that has written the
        # comma alone is not about to break the line.
        spell, before = self._vocabulary.spell, self._vocabulary.text(recent)
        return spell(before + text)[: len(spell(before))] != spell(before)

    def _spell_anew(self, position: Position, plain: bytes) -> ForcedText:
        vocabulary = self._vocabulary
        text, length, gaps = lay_out(position, plain)
        tokens = vocabulary.spell(text) if text else []
        merges: list[tuple[int, bytes]] = []
        for start in range(max(0, len(tokens) - MERGING_TOKENS), len(tokens)):
            following = vocabulary.bytes_after(vocabulary.text(tokens[start:]))
            if not gaps.isdisjoint(following):
                return ForcedText(text, length, tokens[:start], tuple(merges))
            if following:
                merges.append((start, following))
        return ForcedText(text, length, tokens, tuple(merges))

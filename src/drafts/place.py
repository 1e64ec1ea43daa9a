"""A point in an answer at which the model has a choice, as the proposers see it."""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np

from triton_stencil.drafts.grammar import GrammarView
from triton_stencil.matching.spelling.layout import Layout
from triton_stencil.matching.vocabulary import Vocabulary

# A mask is narrow if no more of its 32-bit words than this allow anything.
NARROW_WORDS = 96
# How far back a key, or the start of a value, is looked for.
KEY_BYTES = 4096
VALUE_BYTES = 64
WRITTEN_BYTES = 256


class Kind(IntEnum):
    """What is being written. Only `SYNTAX` and `LISTED` say nothing of a user's text."""

    PROSE = auto()  # Anything outside JSON: chat, thoughts, a regex's text.
    SYNTAX = auto()  # Between the keys and values of JSON.
    LISTED = auto()  # A key, an enum's option or a choice.
    STRING = auto()
    NUMBER = auto()


@dataclass(slots=True)
class Place:
    # The last few tokens of the prompt and the answer.
    recent: list[int]
    kind: Kind = Kind.PROSE
    # The end of the string, number or choice that is being written.
    value: bytes = b""
    # The last key, if the schema declares it.
    key: bytes = b""
    layout: Layout | None = None
    mask: Any = None
    is_narrow: bool = False
    # The end of the answer's JSON in its plain spelling.
    written: bytes = b""

    def allows(self, token: int) -> bool:
        mask, word = self.mask, token >> 5
        return mask is None or (word < len(mask) and bool(mask.item(word) >> (token & 31) & 1))


class PlaceReader:
    """Reads a request's place off its grammar, wherever that has been advanced to."""

    def __init__(self, vocabulary: Vocabulary, grammar: GrammarView | None) -> None:
        self.vocabulary = vocabulary
        self._grammar = grammar
        # A key, option or choice stands in the grammar's source after a quote.
        self._source = (grammar.plan.outline or grammar.plan.grammar).encode() if grammar else b""
        self._keys = frozenset(key.encode() for key in grammar.plan.keys) if grammar else ()

    def read(self, recent: list[int]) -> Place:
        if self._grammar is None:
            return Place(recent)
        mask = self._grammar.mask()
        place = Place(recent, mask=mask, is_narrow=np.count_nonzero(mask) <= NARROW_WORDS)
        if json := self._grammar.json:
            # The parser sees none of the thoughts that come before the answer.
            if json.tokens or not self._grammar.matcher.tokens:
                self._read_json(place, json.transcript)
        elif place.is_narrow and len(tokens := self._grammar.matcher.tokens) <= VALUE_BYTES:
            text = self.vocabulary.text(tokens)
            if self.is_listed(text):
                place.kind, place.value = Kind.LISTED, text
        return place

    def is_listed(self, text: bytes) -> bool:
        """Whether the constraint itself spells out a string that begins so."""
        return b'"' + text in self._source

    def _read_json(self, place: Place, transcript: Any) -> None:
        position, text = transcript.position, transcript.outline.text
        if not position.in_value and text:
            return
        place.kind, place.layout = Kind.SYNTAX, position.layout
        place.written = bytes(text[-WRITTEN_BYTES:])
        if (end := text.rfind(b'":', -KEY_BYTES)) >= 0:
            key = bytes(text[text.rfind(b'"', 0, end) + 1 : end])
            place.key = key if key in self._keys else b""
        if position.escape is not None:
            place.value = bytes(text[-VALUE_BYTES:].rpartition(b'"')[2])
            is_listed = place.is_narrow and self.is_listed(place.value)
            place.kind = Kind.LISTED if is_listed else Kind.STRING
        elif position.number:
            place.kind, place.value = Kind.NUMBER, position.number

"""Proposes the grammar's own options, where it allows only a few tokens."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from triton_stencil.drafts.place import Kind, Place
from triton_stencil.drafts.proposer import OTHER, Clue, Proposer
from triton_stencil.matching.vocabulary import Vocabulary

MOST_OPTIONS = 16
_MARKS = b' \t\r\n{}[]:,"'
_BITS = np.arange(32, dtype=np.int32)


class Options(Proposer):
    def __init__(self, vocabulary: Vocabulary, keys: Sequence[str], message: bytes) -> None:
        """`keys` are the schema's, in their declared order. `message` is the prompt's last."""
        self._vocabulary = vocabulary
        names = [key.encode() for key in keys]
        self._next_key = dict(pairwise([b"", *names]))
        self._message = message.lower()

    def propose(self, place: Place) -> Iterator[tuple[int, Clue]]:
        if not place.is_narrow or len(options := self._longest(place)) > MOST_OPTIONS:
            return
        size = len(options).bit_length()
        yield OTHER, ("no option", place.kind, size)
        next_key = self._next_key.get(place.key, b"")
        for text, token in options:
            yield token, ("option", place.kind, text.isspace())
            if not text.strip(_MARKS):  # It is no one's text, so it may be a clue itself.
                yield token, ("marks", place.kind, text)
                continue
            yield token, ("mentioned", len(text) > 2 and text.lower() in self._message)
            if place.kind is Kind.LISTED:
                yield token, ("next key", next_key.startswith(place.value + text))

    def _longest(self, place: Place) -> list[tuple[bytes, int]]:
        """The allowed tokens, less those that only begin another. A model seldom takes those."""
        words = np.flatnonzero(place.mask)
        rows, bits = np.nonzero(place.mask[words, None] >> _BITS & 1)
        texts = self._vocabulary.tokens
        found = sorted((texts[token], token) for token in (words[rows] * 32 + bits).tolist())
        kept = [one for one, after in pairwise(found) if not after[0].startswith(one[0])]
        return kept + found[-1:]

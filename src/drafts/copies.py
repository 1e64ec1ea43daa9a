"""Proposes words of the last message as a JSON value, however they fall into tokens there."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import regex  # type: ignore[import-untyped]

from triton_stencil.drafts.place import Kind, Place
from triton_stencil.drafts.proposer import OTHER, Clue, Proposer
from triton_stencil.matching.vocabulary import Vocabulary

MESSAGE_TOKENS = 2048
# Fewer tokens than this between two special ones are a role's name, not a message.
SHORTEST_MESSAGE = 4
# How many words are proposed as a value's start.
MOST_STARTS = 24
# How much of the text after a match is turned into tokens, of which the first is the guess.
SPELLED_BYTES = 24
# Scripts without spaces may start a word at any character.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\w+")
_VALUE = re.compile(rb'[:,\[](?:"([^"]*)"|([-\d.]+))(?=[,}\]])')


def last_message(vocabulary: Vocabulary, prompt: Sequence[int]) -> bytes:
    """The last stretch of text between special tokens, which is all of a raw prompt."""
    found: list[int] = []
    for token in reversed(prompt[-MESSAGE_TOKENS:]):
        if token not in vocabulary.special and token < vocabulary.size:
            found.append(token)
        elif len(found) > SHORTEST_MESSAGE:
            break
        else:
            found.clear()
    return vocabulary.text(found[::-1])


class _Word(NamedTuple):
    start: int
    token: int
    category: str  # Unicode's, of its first character.
    before: str  # The same for the word before it, after that of any punctuation between.


class Copies(Proposer):
    def __init__(self, vocabulary: Vocabulary, message: bytes) -> None:
        self._vocabulary = vocabulary
        self._message = message

    def propose(self, place: Place) -> Iterator[tuple[int, Clue]]:
        if place.value and place.kind in (Kind.STRING, Kind.NUMBER):
            return self._continuations(place)
        begins_number = place.layout and place.layout.gap and place.layout.last
        if place.kind is Kind.STRING or (place.kind is Kind.SYNTAX and begins_number):
            return self._starts(place)
        return iter(())

    def _continuations(self, place: Place) -> Iterator[tuple[int, Clue]]:
        cursor = self._cursor(place)
        start = self._message.find(place.value, cursor)
        start = start if start >= 0 else self._message.find(place.value)
        if start < 0:
            yield OTHER, ("invented", place.kind, len(place.value).bit_length())
            return
        end = start + len(place.value)
        rest = self._message[end : end + SPELLED_BYTES]
        first = place.value.decode(errors="ignore")[:1]
        ahead = rest.decode(errors="replace")[:2]
        ahead = ahead if ahead[:1] in " ,.-:" else ahead[:1]
        boundary = (place.kind, *map(unicodedata.category, first + ahead))
        yield OTHER, ("not copied", *boundary)
        if rest:
            token = self._vocabulary.spell(rest)[0]
            yield token, ("copied", *boundary)
            yield token, ("copied length", len(place.value).bit_length())

    def _starts(self, place: Place) -> Iterator[tuple[int, Clue]]:
        words, cursor = self._words, self._cursor(place)
        first = next((n for n, word in enumerate(words) if word.start >= cursor), len(words))
        label = self._message.lower().rfind(place.key.lower()) if place.key else -1
        ranks: dict[str, int] = {}
        seen = set()
        for word in (words[first:] + words[:first])[:MOST_STARTS]:
            if word.token in seen:
                continue
            seen.add(word.token)
            rank = ranks[word.category] = ranks.get(word.category, 0) + 1
            is_ahead = word.start >= cursor
            yield word.token, ("start", place.kind, word.category, word.before)
            yield word.token, ("start rank", word.category, min(rank, 4), is_ahead, not first)
            if label >= 0 and 0 <= word.start - label - len(place.key) <= 4:
                yield word.token, "labelled"

    def _cursor(self, place: Place) -> int:
        """Where in the message the last copied value ends."""
        for string, number in reversed(_VALUE.findall(place.written)):
            if (value := string or number) and (start := self._message.find(value)) >= 0:
                return start + len(value)
        return 0

    @cached_property
    def _words(self) -> list[_Word]:
        text = self._message.decode(errors="replace")
        words, at, offset, before = [], 0, 0, ""
        for found in _WORD.finditer(text):
            between = text[at : found.start()]
            offset += len(between.encode())
            marks = between.strip(" ")[-1:]
            category = unicodedata.category(found[0][0])
            token = self._vocabulary.spell(text[found.start() : found.start() + 12].encode())[0]
            words.append(
                _Word(offset, token, category, unicodedata.category(marks) if marks else before)
            )
            at, offset, before = found.end(), offset + len(found[0].encode()), category
        return words

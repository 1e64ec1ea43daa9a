"""Steers JSON away from what no grammar can rule out: a repeated key, or a repeated set item."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from triton_stencil.matching.guard_rules import ENDLESS, GuardRules, Site
from triton_stencil.matching.masks import allowed_tokens, forbid, is_allowed
from triton_stencil.matching.rope import Rope
from triton_stencil.matching.seen import NOTHING, SHORT, SeenItems
from triton_stencil.matching.spelling.lexer import (
    NUMBER_BYTES,
    WHITESPACE,
    Escape,
    Kind,
    lex,
    plain_number,
)
from triton_stencil.matching.vocabulary import ENDS_NUMBER, Vocabulary
from triton_stencil.matching.walker import END, Walker

_ITEM_ENDS = (*[bytes([byte]) for byte in b'"]}0123456789'], b"true", b"false", b"null")
# A small set of small objects can be used up, so an item is recorded in each of its key orders.
MAX_REORDERED_KEYS = 4
MAX_REORDERED_ITEMS = 64
_DECODER = json.JSONDecoder()
_AFTER_NUMBER = re.compile(rb"[],}\n]")
_NO_TEXT = Rope()


class _Rival(NamedTuple):
    """A member that is being written, and could still repeat an earlier one."""

    seen: SeenItems
    start: int
    closers: bytes = b""  # Of the containers that are open in it.


class _OpenContainer(NamedTuple):
    """An open object or array. Its members are keys or items."""

    outer: "_OpenContainer | None"
    is_object: bool
    sites: Sequence[Site]
    is_set: bool
    is_in_set: bool
    rivals: Sequence[_Rival]  # Of the sets around it.
    start: int | None  # Of the member being written, in `Guard._text`, if it is watched.
    seen: SeenItems = NOTHING
    label: bytes = b"0"  # The last key, or the position.

    def at(self, start: int | None, seen: SeenItems, label: bytes) -> "_OpenContainer":
        """The same container at another member. `_replace` takes several times as long."""
        return _OpenContainer(*self[:6], start, seen, label)

    def children(self, rules: GuardRules) -> list[Site]:
        label = str(json.loads(self.label)) if self.sites else ""
        names = {name for site in self.sites for name in site.named.get(label, site.others)}
        return [rules.sites[name] for name in names]

    def languages(self, position: int = 0) -> frozenset[int]:
        lists = [site.languages for site in self.sites if site.languages]
        return frozenset([one[min(position, len(one) - 1)] for one in lists])


def compile_guard(text: str, vocabulary: Vocabulary) -> Callable[[], "Guard"]:
    """Return a maker of guards for a plan's rules. Blocks."""
    rules = GuardRules.load(text)
    walker = Walker(rules.grammar) if rules.grammar else None
    return lambda: Guard(rules, walker and walker.fork(), vocabulary)


class Guard:
    """Keeps duplicates out, from an immutable position in a text that the grammar accepts.

    It compares members by value, in their plain spelling: without whitespace, spare escapes or
    exponents. States that come from one guard belong to one thread at a time.
    """

    __slots__ = ("_escape", "_frame", "_number", "_rules", "_text", "_vocabulary", "_walker")

    def __init__(self, rules: GuardRules, walker: Walker | None, vocabulary: Vocabulary) -> None:
        self._rules = rules
        self._walker = walker
        self._vocabulary = vocabulary
        self._frame: _OpenContainer | None = None
        self._text = _NO_TEXT  # The watched members so far.
        self._number = b""  # The unfinished number that follows them, as it is written.
        self._escape: Escape = None

    def feed(self, data: bytes) -> "Guard":
        escape, pieces = lex(self._escape, data)
        is_in_string = escape == self._escape and len(pieces) == 1 and pieces[0].kind is Kind.TEXT
        if is_in_string and not self._is_watching():
            return self
        after = Guard(self._rules, self._walker, self._vocabulary)
        after._frame, after._text = self._frame, self._text
        after._escape, after._number = escape, self._number
        for kind, text, _ in pieces:
            after._read(kind, text)
        return after

    def bans(self, data: bytes) -> bool:
        """Whether this text leads only to a duplicate."""
        if self._escape is None and (found := ENDS_NUMBER.search(data)):
            start, rest = data[: found.start() + 1], data[found.start() + 1 :]
            return self.bans(start) or self.feed(start).bans(rest)
        rivals = self._rivals()
        if not rivals and b"," not in data:
            return False
        text, last = b"", self._number[-1:]
        for kind, piece, _ in lex(self._escape, data)[1]:
            text += END * last.isdigit() if kind is Kind.GAP else piece
            last = piece if kind is Kind.BYTE else b""
        for one in self._readings(text):
            if self._repeats_next(one) or any(self._repeats(rival, one) for rival in rivals):
                return True
        return False

    def narrow(self, row: Any) -> None:
        """Take the tokens that `bans` would refuse out of a mask."""
        frame, escape, vocabulary = self._frame, self._escape, self._vocabulary
        if frame is None or not (frame.seen.count or self._is_watching()):
            return
        rivals = self._rivals()
        if escape is None:
            suspects = [vocabulary.respelling]
        elif any(seen.goes_on(self._text.since(start)) for seen, start, _ in rivals):
            suspects = [allowed_tokens(row) if escape else vocabulary.respelling]
        else:
            suspects = [vocabulary.quoted_respelling]
        for text in () if escape else self._forbidden_texts(rivals):
            if text == END and self._number[-1:].isdigit():
                row &= vocabulary.mask_of(WHITESPACE, inverted=True)
                continue
            for token in _among(row, vocabulary.starting_with(text)):
                forbid(row, token)
            if escape is None or b'"' in text[:-1]:
                suspects.append(vocabulary.spaced(text))
        for token in _among(row, np.concatenate(suspects) if suspects[1:] else suspects[0]):
            if self.bans(vocabulary.tokens[token]):
                forbid(row, token)

    def pads_a_duplicate(self) -> bool:
        """Whether the open number is a duplicate with zeros added, which change nothing."""
        return plain_number(self._number) != self._number and self.bans(END)

    def _is_watching(self) -> bool:
        """Whether a key or a set's item is being written, so that its text has to be kept."""
        frame = self._frame
        return frame is not None and (frame.is_in_set or frame.start is not None)

    def _rivals(self) -> list[_Rival]:
        if (frame := self._frame) is None:
            return []
        rivals, length = frame.rivals, self._text.length
        if frame.start is not None and frame.seen.count:
            rivals = [*rivals, _Rival(frame.seen, frame.start)]
        return [rival for rival in rivals if length - rival.start <= rival.seen.longest]

    def _read(self, kind: Kind, text: bytes) -> None:
        if kind is Kind.BYTE and text in (NUMBER_BYTES if self._number else b"-0123456789"):
            self._number += text
            return
        is_comma = kind is Kind.BYTE and text == b","
        plain = b"" if is_comma or kind is Kind.GAP else text
        if (plain or self._number) and self._is_watching():
            self._text = self._text.plus(self._plain_number() + plain)
        self._number = b""
        if is_comma:
            self._next_member()
        elif kind is Kind.QUOTE:
            self._end_key()
        elif kind is Kind.BYTE and text in b"{[":
            self._open(text == b"{")
        elif kind is Kind.BYTE and text in b"}]" and self._frame:
            self._frame = self._frame.outer

    def _plain_number(self) -> bytes:
        """The open number, were it to end here."""
        return self._number and plain_number(self._number)

    def _open(self, is_object: bool) -> None:
        rules, outer = self._rules, self._frame
        sites = outer.children(rules) if outer else [rules.sites[name] for name in rules.roots]
        sites = [site for site in sites if site.is_object == is_object]
        is_set = not is_object and any(site.languages for site in sites)
        closer = b"}" if is_object else b"]"
        rivals = [_Rival(seen, start, closer + more) for seen, start, more in self._rivals()]
        start = self._text.length if is_object or is_set else None
        self._frame = _OpenContainer(
            outer, is_object, sites, is_set, self._is_watching(), rivals, start
        )

    def _end_key(self) -> None:
        if (frame := self._frame) and frame.is_object and frame.start is not None:
            key = self._text.since(frame.start)
            seen = frame.seen.add(key, frame.languages(), self._walker, self._vocabulary)
            self._frame = frame.at(None, seen, key)

    def _next_member(self) -> None:
        if (frame := self._frame) is None:
            return
        seen = self._seen_after(frame, b"") if frame.is_set else frame.seen
        label = frame.label if frame.is_object else b"%d" % (int(frame.label) + 1)
        self._text = self._text.plus(b",") if frame.is_in_set else _NO_TEXT
        start = self._text.length if frame.is_object or frame.is_set else None
        self._frame = frame.at(start, seen, label)

    def _seen_after(self, frame: _OpenContainer, ending: bytes) -> SeenItems:
        """What a set has once the item that is being written has ended so."""
        languages = frame.languages(int(frame.label) + 1)
        item, seen = self._text.since(frame.start or 0) + ending, frame.seen
        reorders = self._rules.any_order and seen.count < MAX_REORDERED_ITEMS
        for spelling in _key_orders(item) if reorders and item[:1] == b"{" else [item]:
            seen = seen.add(spelling, languages, self._walker, self._vocabulary)
        return seen

    def _readings(self, text: bytes) -> list[bytes]:
        """`text`, and its starts with the other ways to end a number. END is whitespace there."""
        readings = [text]
        for found in _AFTER_NUMBER.finditer(text):
            stem = text[: found.start()]
            if found[0] == END:
                readings += (stem + b"]", stem + b"}")
            elif not stem or stem[-1:].isdigit():
                readings.append(stem + END)
        return readings

    def _repeats(self, rival: _Rival, text: bytes) -> bool:
        """Whether `text` would make the member a duplicate."""
        seen, number = rival.seen, self._number
        typed = self._text.since(rival.start)
        if len(seen.passed(typed + number + text) or b"") > len(typed) + len(number):
            return True
        plain = self._plain_number()
        if plain != number and (prefix := seen.passed(typed + plain + text)) is not None:
            rest = prefix[len(typed) + len(plain) :] or END
            if rest[0] not in NUMBER_BYTES and text.startswith(rest):
                return True
        return text.startswith(self._quote() + rival.closers) and self._closes_reordered(rival)

    def _closes_reordered(self, rival: _Rival) -> bool:
        """A set's item is still the same with its keys in another order."""
        if self._escape or not rival.closers:
            return False
        seen, ending = rival.seen, self._plain_number() + self._quote() + rival.closers
        length = self._text.length - rival.start + len(ending)
        return seen.has_length(length) and seen.has_reordered(
            self._text.since(rival.start) + ending
        )

    def _repeats_next(self, text: bytes) -> bool:
        """For a token that ends this member and holds a duplicate of the next, such as `","a"`."""
        separator = self._quote() + b","
        if not text.startswith(separator) or (seen := self._seen_by_next()) is None:
            return False
        return seen.passed(text[len(separator) :][:SHORT]) is not None

    def _seen_by_next(self) -> SeenItems | None:
        """The members that the next one could begin to repeat within its first few bytes."""
        frame, text = self._frame, self._text
        if frame is None or self._escape or (frame.is_object and frame.start is not None):
            return None
        seen = frame.seen
        if frame.is_set and frame.start is not None:
            ending = self._plain_number() + self._quote()
            length = text.length - frame.start
            languages = frame.languages(int(frame.label) + 1)
            is_same = not seen.count or languages == seen.languages
            # In an endless language only the whole item is ruled out.
            matters = length <= SHORT or ENDLESS not in languages or not is_same
            last = text.since(text.length - min(length, SHORT)) + ending
            if matters and last.endswith(_ITEM_ENDS):
                seen = self._seen_after(frame, ending)
        return seen if seen.count else None

    def _quote(self) -> bytes:
        return b"" if self._escape is None else b'"'

    def _forbidden_texts(self, rivals: list[_Rival]) -> set[bytes]:
        """What no token may start with, less what only a token in `respelling` could."""
        texts: set[bytes] = set()
        number, plain = self._number, self._plain_number()
        for rival in rivals:
            seen, typed = rival.seen, self._text.since(rival.start)
            texts.update(seen.token_rests(typed + number))
            if plain != number:
                is_dead = seen.passed(typed + plain) is not None
                rests = [END] if is_dead else seen.token_rests(typed + plain)
                texts.update(rest for rest in rests if rest[0] not in NUMBER_BYTES)
            if self._closes_reordered(rival):
                texts.add(self._quote() + rival.closers)
        if next_seen := self._seen_by_next():
            texts.update(next_seen.token_openings(self._quote() + b","))
        # Whitespace and punctuation end a number alike.
        if END in texts:
            texts.update((b",", b"]", b"}"))
        elif number[-1:].isdigit() and not texts.isdisjoint((b"]", b"}")):
            texts.add(END)
        return texts


def _among(row: Any, tokens: Any) -> list[int]:
    """Those of an array of tokens that a mask allows."""
    return tokens[is_allowed(row, tokens)].tolist() if len(tokens) else []


def _key_orders(item: bytes) -> list[bytes]:
    members: list[bytes] = []
    text, at = item.decode(errors="replace"), 0
    with suppress(ValueError):
        while (
            text[:1] == "{"
            and text[at : at + 1] in ("{", ",")
            and len(members) <= MAX_REORDERED_KEYS
        ):
            end = _DECODER.raw_decode(text, _DECODER.raw_decode(text, at + 1)[1] + 1)[1]
            members.append(text[at + 1 : end].encode())
            at = end
    if text[at:] != "}" or not 1 < len(members) <= MAX_REORDERED_KEYS:
        return [item]
    return [b"{%b}" % b",".join(order) for order in permutations(members)]

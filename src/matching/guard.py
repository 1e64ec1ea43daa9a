"""Steers JSON away from what no grammar can rule out: a repeated key, or a repeated set item."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from triton_stencil.matching.engines import allowed_tokens, is_allowed
from triton_stencil.matching.guard_rules import GuardRules, Site
from triton_stencil.matching.seen import SeenItems
from triton_stencil.matching.spelling.lexer import NUMBER_BYTES, Escape, Kind, lex, plain_number
from triton_stencil.matching.vocabulary import ENDS_NUMBER, Vocabulary
from triton_stencil.matching.walker import END, Walker

_ITEM_ENDS = (*[bytes([byte]) for byte in b'"]}0123456789'], b"true", b"false", b"null")
# A small set of small objects can be used up, so an item is recorded in each of its key orders.
MAX_REORDERED_KEYS = 4
MAX_REORDERED_ITEMS = 64
_DECODER = json.JSONDecoder()


class _OpenContainer(NamedTuple):
    """An open object or array. Its members are keys or items."""

    is_object: bool
    sites: Sequence[Site]
    is_set: bool = False
    seen: SeenItems = SeenItems()
    start: int | None = None  # Of the member being written, in `Guard._text`, if it is watched.
    label: bytes = b"0"  # The last key, or the position.

    def children(self, rules: GuardRules) -> list[Site]:
        label = str(json.loads(self.label)) if self.sites else ""
        names = {name for site in self.sites for name in site.named.get(label, site.others)}
        return [rules.sites[name] for name in names]

    def languages(self, position: int = 0) -> frozenset[int]:
        lists = [site.languages for site in self.sites if site.languages]
        return frozenset([one[min(position, len(one) - 1)] for one in lists])


def compile_guard(text: str) -> Callable[[], "Guard"]:
    """Return a maker of guards for a plan's rules. Blocks."""
    rules = GuardRules.load(text)
    walker = Walker(rules.grammar) if rules.grammar else None
    return lambda: Guard(rules, walker and walker.fork())


class Guard:
    """Keeps duplicates out, from an immutable position in a text that the grammar accepts.

    It compares members by value, in their plain spelling: without whitespace, spare escapes or
    exponents. States that come from one guard belong to one thread at a time.
    """

    __slots__ = ("_escape", "_forbidden", "_frames", "_number", "_rules", "_text", "_walker")

    def __init__(self, rules: GuardRules, walker: Walker | None) -> None:
        self._rules = rules
        self._walker = walker
        self._frames: list[_OpenContainer] = []
        self._text = b""  # The watched members so far.
        self._number = b""  # The unfinished number that follows them, as it is written.
        self._escape: Escape = None
        self._forbidden: tuple[bytes, ...] | None = None

    def feed(self, data: bytes) -> "Guard":
        watched = self._is_watching()
        escape, pieces = lex(self._escape, data)
        if (
            not watched
            and escape == self._escape
            and [piece.kind for piece in pieces] == [Kind.TEXT]
        ):
            return self
        after = Guard(self._rules, self._walker)
        after._frames, after._text = list(self._frames), self._text if watched else b""
        after._escape, after._number = escape, self._number
        for kind, text, _ in pieces:
            after._read(kind, text)
        return after

    def bans(self, data: bytes) -> bool:
        """Whether this text leads only to a duplicate."""
        if self._escape is None and (found := ENDS_NUMBER.search(data)):
            start, rest = data[: found.start() + 1], data[found.start() + 1 :]
            return self.bans(start) or self.feed(start).bans(rest)
        if not (forbidden := self._forbidden_texts()):
            return False
        text, last = b"", self._number[-1:]
        for kind, piece, _ in lex(self._escape, data)[1]:
            text += END * last.isdigit() if kind is Kind.GAP else piece
            last = piece if kind is Kind.BYTE else b""
        return text.startswith(forbidden)

    def banned_tokens(self, vocabulary: Vocabulary, row: Any) -> Iterator[int]:
        """Those of the mask's tokens that `bans` would refuse, and perhaps others."""
        forbidden = self._forbidden_texts()
        if not (forbidden or self._is_watching()):
            return
        suspects = [allowed_tokens(row) if self._escape and forbidden else vocabulary.respelling]
        for prefix in () if self._escape else forbidden:
            yield from vocabulary.starting_with(prefix)
            if self._escape is None or b'"' in prefix[:-1]:
                suspects.append(vocabulary.spaced(prefix))
        tokens = np.concatenate(suspects)
        for token in set(tokens[is_allowed(row, tokens)].tolist()):
            if self.bans(vocabulary.tokens[token]):
                yield token

    def pads_a_duplicate(self) -> bool:
        """Whether the open number is a duplicate with zeros added, which change nothing."""
        return plain_number(self._number) != self._number and self.bans(END)

    def _forbidden_texts(self) -> tuple[bytes, ...]:
        """What the following text must not start with. END is whitespace after a number."""
        if self._forbidden is None:
            found = [*self._in_this_member(), *self._in_next_member(), *self._reorderings()]
            self._forbidden = tuple(spelled for text in found for spelled in self._endings(text))
        return self._forbidden

    def _is_watching(self) -> bool:
        """Whether a key or a set's item is being written, so that its text has to be kept."""
        return any(frame.start is not None for frame in self._frames)

    def _read(self, kind: Kind, text: bytes) -> None:
        if kind is Kind.BYTE and text in (NUMBER_BYTES if self._number else b"-0123456789"):
            self._number += text
            return
        self._text, self._number = self._text_with_number(), b""
        if kind is Kind.GAP:
            return
        if kind is Kind.BYTE and text == b",":
            self._next_member()
            return
        self._text += text
        if kind is Kind.QUOTE:
            self._end_key()
        elif kind is Kind.BYTE and text in b"{[":
            self._open(text == b"{")
        elif kind is Kind.BYTE and text in b"}]":
            del self._frames[-1:]

    def _text_with_number(self) -> bytes:
        """The text, were the open number to end here."""
        return self._text + plain_number(self._number) if self._number else self._text

    def _open(self, is_object: bool) -> None:
        rules = self._rules
        if self._frames:
            sites = self._frames[-1].children(rules)
        else:
            sites = [rules.sites[name] for name in rules.roots]
        sites = [site for site in sites if site.is_object == is_object]
        is_set = not is_object and any(site.languages for site in sites)
        start = len(self._text) if is_object or is_set else None
        self._frames.append(_OpenContainer(is_object, sites, is_set, start=start))

    def _end_key(self) -> None:
        if self._frames and (frame := self._frames[-1]).is_object and frame.start is not None:
            key = self._text[frame.start :]
            seen = frame.seen.add(key, frame.languages(), self._walker)
            self._frames[-1] = frame._replace(seen=seen, start=None, label=key)

    def _next_member(self) -> None:
        if not self._frames:
            return
        frame = self._frames.pop()
        if not frame.is_object:
            seen = self._seen_after(frame, self._text) if frame.is_set else frame.seen
            frame = frame._replace(seen=seen, label=b"%d" % (int(frame.label) + 1))
        self._text = self._text + b"," if self._is_watching() else b","
        watched = frame.is_object or frame.is_set
        self._frames.append(frame._replace(start=len(self._text)) if watched else frame)

    def _seen_after(self, frame: _OpenContainer, text: bytes) -> SeenItems:
        """What a set has once the item that ends `text` is in it."""
        languages = frame.languages(int(frame.label) + 1)
        item, seen = text[frame.start :], frame.seen
        reorders = self._rules.any_order and len(seen.texts) < MAX_REORDERED_ITEMS
        for spelling in _key_orders(item) if reorders else [item]:
            seen = seen.add(spelling, languages, self._walker)
        return seen

    def _in_this_member(self) -> Iterator[bytes]:
        """The texts that would make the member being written a duplicate."""
        for frame in self._frames:
            if frame.start is not None and frame.seen.prefixes:
                typed = self._text[frame.start :]
                yield from filter(None, frame.seen.after(typed + self._number))
                if (plain := plain_number(self._number)) != self._number:
                    rests = frame.seen.after(typed + plain)
                    yield from (
                        rest or END for rest in rests if not rest or rest[0] not in NUMBER_BYTES
                    )

    def _in_next_member(self) -> Iterator[bytes]:
        """For a token that ends this member and holds a duplicate of the next, such as `","a"`."""
        if not self._frames or self._escape:
            return
        frame, quote = self._frames[-1], b'"' * (self._escape is not None)
        prefixes, text = frame.seen.short_prefixes, self._text_with_number() + quote
        if frame.is_object and frame.start is not None:
            return
        if frame.is_set and text[frame.start :].endswith(_ITEM_ENDS):
            prefixes = self._seen_after(frame, text).short_prefixes
        yield from (quote + b"," + prefix for prefix in prefixes)

    def _reorderings(self) -> Iterator[bytes]:
        """A set's item is still the same with its keys in another order."""
        for depth, frame in enumerate(self._frames[:-1]):
            if frame.is_set and not self._escape:
                inner = reversed(self._frames[depth + 1 :])
                closers = b'"' * (self._escape is not None) + bytes(
                    b"]}"[f.is_object] for f in inner
                )
                item = self._text_with_number()[frame.start :] + closers
                if any(_are_reordered(item, text) for text in frame.seen.texts):
                    yield closers

    def _endings(self, text: bytes) -> Iterator[bytes]:
        """`text`, and its variants in which whitespace or other punctuation ends a number."""
        stem, end = text[:-1], text[-1:]
        if end == END:
            yield from (stem + b",", stem + b"]", stem + b"}")
        elif end in b"]}" and (self._number + stem)[-1:].isdigit():
            yield stem + END
        yield text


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


def _are_reordered(a: bytes, b: bytes) -> bool:
    if len(a) != len(b) or a == b or sorted(a) != sorted(b):
        return False
    try:
        return len({json.dumps(json.loads(text), sort_keys=True) for text in (a, b)}) == 1
    except ValueError:  # The item cannot end here.
        return False

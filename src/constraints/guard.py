"""Steers JSON away from what no grammar can rule out: a repeated key, or a repeated set item."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from triton_stencil.constraints.schema.language import END, Walker
from triton_stencil.constraints.schema.sites import GuardRules, Site
from triton_stencil.constraints.schema.spent import Spent

_QUOTE, _BACKSLASH = b'"\\'
_ITEM_ENDS = (*[bytes([byte]) for byte in b'"]}0123456789'], b"true", b"false", b"null")
_WHITESPACE = b" \t\n\r"
_TRAILING_ZEROS = re.compile(rb"(\.\d*[1-9])0+\Z|\.0+\Z")


class _Frame(NamedTuple):
    """An open object or array. Its members are keys or items."""

    is_object: bool
    sites: Sequence[Site]
    is_set: bool = False
    spent: Spent = Spent()
    start: int | None = None  # Of the member being written, in `Guard._text`, if it is watched.
    label: bytes = b"0"  # The last key, or the position.

    def children(self, rules: GuardRules) -> list[Site]:
        label = str(json.loads(self.label)) if self.sites else ""
        names = {name for site in self.sites for name in site.named.get(label, site.others)}
        return [rules.sites[name] for name in names]

    def languages(self, position: int = 0) -> frozenset[int]:
        lists = [site.languages for site in self.sites if site.languages]
        return frozenset([one[min(position, len(one) - 1)] for one in lists])


@lru_cache(16)
def _load(text: str) -> tuple[GuardRules, Walker | None]:
    rules = GuardRules.load(text)
    return rules, Walker(rules.grammar) if rules.grammar else None


class Guard:
    """An immutable position in a text that the plan's grammar accepts.

    States that come from one `start` belong to one thread at a time.
    """

    __slots__ = ("_escaped", "_forbidden", "_frames", "_in_string", "_rules", "_text", "_walker")

    def __init__(self, rules: GuardRules, walker: Walker | None) -> None:
        self._rules = rules
        self._walker = walker
        self._frames: list[_Frame] = []
        self._text = b""  # The watched members so far, with numbers in their shortest spelling.
        self._in_string = self._escaped = False
        self._forbidden: tuple[bytes, ...] | None = None

    @classmethod
    def start(cls, rules: str) -> "Guard":
        """May block: the first use of some rules compiles a grammar."""
        loaded, walker = _load(rules)
        return cls(loaded, walker and walker.fork())

    def feed(self, data: bytes) -> "Guard":
        watched = self._is_watching()
        plain = self._in_string and not (self._escaped or _QUOTE in data or _BACKSLASH in data)
        if plain and not watched:
            return self
        after = Guard(self._rules, self._walker)
        after._frames, after._text = list(self._frames), self._text if watched else b""
        after._in_string, after._escaped = self._in_string, self._escaped
        if plain:
            after._text += data
        else:
            for byte in data:
                after._read(byte)
        return after

    def forbidden(self) -> Sequence[bytes]:
        """Byte strings that the following text must not start with."""
        if self._forbidden is None:
            found = [*self._in_this_member(), *self._in_next_member(), *self._respellings()]
            self._forbidden = tuple(found)
        return self._forbidden

    def _is_watching(self) -> bool:
        return any(frame.start is not None for frame in self._frames)

    def _read(self, byte: int) -> None:
        char = bytes([byte])
        if self._in_string:
            self._text += char
            if byte == _QUOTE and not self._escaped:
                self._in_string = False
                self._end_key()
            self._escaped = byte == _BACKSLASH and not self._escaped
            return
        if char in b",]}" and self._text.endswith(b"0"):
            self._text = _TRAILING_ZEROS.sub(rb"\1", self._text)
        if char == b",":
            self._next_member()
            return
        if not (self._rules.loose and char in _WHITESPACE):
            self._text += char
        if byte == _QUOTE:
            self._in_string = True
        elif char in b"{[":
            self._open(char == b"{")
        elif char in b"}]":
            del self._frames[-1:]

    def _open(self, is_object: bool) -> None:
        rules = self._rules
        if self._frames:
            sites = self._frames[-1].children(rules)
        else:
            sites = [rules.sites[name] for name in rules.roots]
        sites = [site for site in sites if site.is_object == is_object]
        is_set = not is_object and any(site.languages for site in sites)
        start = len(self._text) if is_object or is_set else None
        self._frames.append(_Frame(is_object, sites, is_set, start=start))

    def _end_key(self) -> None:
        if self._frames and (frame := self._frames[-1]).is_object and frame.start is not None:
            key = self._text[frame.start :].lstrip()
            spent = frame.spent.add(key, frame.languages(), self._walker)
            self._frames[-1] = frame._replace(spent=spent, start=None, label=key)

    def _next_member(self) -> None:
        if not self._frames:
            return
        frame = self._frames.pop()
        if not frame.is_object:
            spent = self._spent_after(frame, self._text) if frame.is_set else frame.spent
            frame = frame._replace(spent=spent, label=b"%d" % (int(frame.label) + 1))
        self._text = self._text + b"," if self._is_watching() else b","
        watched = frame.is_object or frame.is_set
        self._frames.append(frame._replace(start=len(self._text)) if watched else frame)

    def _spent_after(self, frame: _Frame, text: bytes) -> Spent:
        """What a set has once the item that ends `text` is in it."""
        languages = frame.languages(int(frame.label) + 1)
        return frame.spent.add(text[frame.start :].lstrip(), languages, self._walker)

    def _in_this_member(self) -> Iterator[bytes]:
        for frame in self._frames:
            if frame.start is not None and frame.spent.prefixes:
                typed = self._text[frame.start :]
                lead = b"" if typed else self._rules.space.encode()
                for rest in frame.spent.after(typed.lstrip()):
                    yield from self._spellings(lead + rest)

    def _in_next_member(self) -> Iterator[bytes]:
        """For a token that ends this member and holds a duplicate of the next, such as `","a"`."""
        if not self._frames or self._escaped:
            return
        frame = self._frames[-1]
        quote = b'"' * self._in_string
        prefixes = frame.spent.short_prefixes
        if frame.is_object and frame.start is not None:
            return
        if frame.is_set and (self._text[frame.start :] + quote).endswith(_ITEM_ENDS):
            prefixes = self._spent_after(frame, self._text + quote).short_prefixes
        commas = [b",", b", "] if self._rules.loose else [b"," + self._rules.space.encode()]
        for comma, prefix in product(commas, prefixes):
            yield from self._spellings(quote + comma + prefix)

    def _respellings(self) -> Iterator[bytes]:
        """A set's item is still the same with an exponent, or with its keys in another order."""
        for depth, frame in enumerate(self._frames):
            if not frame.is_set:
                continue
            if not self._in_string and self._text[-1:].isdigit():
                yield from (b"e", b"E")
            inner = self._frames[depth + 1 :]
            closers = b'"' * self._in_string + bytes(b"]}"[f.is_object] for f in reversed(inner))
            if inner:
                item = self._text[frame.start :].lstrip() + closers
                if any(_are_reordered(item, text) for text in frame.spent.texts):
                    yield closers

    def _spellings(self, text: bytes) -> Iterator[bytes]:
        endings = [text[:-1] + b",", text[:-1] + b"]"] if text.endswith(END) else [text]
        yield from endings
        if self._rules.loose:
            for space in (bytes([byte]) for byte in _WHITESPACE):
                if not self._in_string:
                    yield from (space + ending for ending in endings)
                if text.endswith((END, b",", b"]", b"}")):
                    yield text[:-1] + space


def _are_reordered(a: bytes, b: bytes) -> bool:
    if len(a) != len(b) or a == b or sorted(a) != sorted(b):
        return False
    try:
        return len({json.dumps(json.loads(text), sort_keys=True) for text in (a, b)}) == 1
    except ValueError:  # The item cannot end here.
        return False

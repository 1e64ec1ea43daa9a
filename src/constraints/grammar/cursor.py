"""A position in a text that is still being written.

A parser over it is a generator that yields whenever it needs more text. What it finds therefore
never depends on the pieces in which the text arrived.
"""

from collections.abc import Callable, Generator
from typing import TypeVar

import regex  # type: ignore[import-untyped]

_Result = TypeVar("_Result")
Parsing = Generator[None, None, _Result]
Emit = Callable[[str], None]

_UNTIL_BRACKET_OR_STRING = regex.compile(r'[^\[\]{}"]*+')
_UNTIL_QUOTE = regex.compile(r'(?:[^"\\]++|\\.)*+', regex.DOTALL)


class CutOff(Exception):
    """The text ended in the middle of what was being read."""


class Cursor:
    """The text so far and an offset into it. `ended` says that no more text will come."""

    def __init__(self, text: str = "", at: int = 0, ended: bool = False) -> None:
        self.text, self.at, self.ended = text, at, ended

    def extend(self, text: str, last: bool) -> None:
        self.text, self.at, self.ended = self.rest + text, 0, last

    @property
    def rest(self) -> str:
        return self.text[self.at :]

    def could_match(self, pattern: regex.Pattern[str]) -> bool:
        """Whether all that is left is a match, or the beginning of one."""
        return pattern.fullmatch(self.text, self.at, partial=True) is not None

    def peek(self, pattern: regex.Pattern[str]) -> Parsing[regex.Match[str] | None]:
        """The match that starts here, once more text cannot change it."""
        while not self.ended and self.could_match(pattern):
            yield
        return pattern.match(self.text, self.at)

    def take(self, pattern: regex.Pattern[str]) -> Parsing[regex.Match[str] | None]:
        if found := (yield from self.peek(pattern)):
            self.at = found.end()
        return found

    def pass_until(self, pattern: regex.Pattern[str], emit: Emit) -> Parsing[None]:
        """Emit the text before the next match. Raises `CutOff`, before any beginning of a match."""
        while True:
            found = pattern.search(self.text, self.at, partial=True)
            self.pass_on(found.start() if found else len(self.text), emit)
            if found and not found.partial:
                return
            yield from self._more()

    def pass_container(self, emit: Emit) -> Parsing[None]:
        """Emit the JSON object or array that starts here, as it is written. Raises `CutOff`."""
        depth, in_string = 0, False
        while True:
            plain = _UNTIL_QUOTE if in_string else _UNTIL_BRACKET_OR_STRING
            found = plain.match(self.text, self.at)
            self.pass_on(found.end() if found else self.at, emit)
            mark = self.text[self.at : self.at + 1]
            if mark in ("", "\\"):
                yield from self._more()
                continue
            self.pass_on(self.at + 1, emit)
            in_string ^= mark == '"'
            depth += (mark in "[{") - (mark in "]}")
            if depth <= 0:
                return

    def pass_on(self, end: int, emit: Emit) -> None:
        if end > self.at:
            emit(self.text[self.at : end])
            self.at = end

    def _more(self) -> Parsing[None]:
        if self.ended:
            raise CutOff
        yield

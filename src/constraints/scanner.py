"""A cursor over a regex or a grammar, whose errors name the line and the column."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from triton_stencil import exact_json
from triton_stencil.errors import InvalidRequest

MAX_DEPTH = 100
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_Option = TypeVar("_Option")


class Scanner:
    """The base of the recursive-descent readers for regexes, GBNF and Lark."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.depth = 0

    def done(self) -> bool:
        return self.at >= len(self.text)

    def sees(self, *literals: str) -> bool:
        return self.text.startswith(literals, self.at)

    def take(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.at)
        if found:
            self.at += len(literal)
        return found

    def read(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def next_character(self) -> str:
        self.at += 1
        return self.text[self.at - 1]

    def place(self, at: int) -> str:
        line = self.text.count("\n", 0, at) + 1
        column = at - self.text.rfind("\n", 0, at)
        return f"line {line}, column {column}"

    def error(self, problem: str, at: int | None = None) -> InvalidRequest:
        return InvalidRequest(f"{self.place(self.at if at is None else at)}: {problem}")

    def unexpected(self, wanted: str) -> InvalidRequest:
        found = "the end" if self.done() else repr(self.text[self.at : self.at + 12])
        return self.error(f"expected {wanted}, but found {found}")

    @contextmanager
    def nested(self, at: int) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.error(f"groups nest more than {MAX_DEPTH} deep; flatten them", at)
        yield
        self.depth -= 1

    def between_bars(self, read_one: Callable[[], _Option]) -> list[_Option]:
        options = [read_one()]
        while self.take("|"):
            options.append(read_one())
        return options

    def quantifier(self, counts: re.Pattern[str]) -> tuple[int, int | None] | None:
        """`counts` reads a counted repetition into three groups: minimum, separator, maximum."""
        if self.sees(*_QUANTIFIERS):
            return _QUANTIFIERS[self.next_character()]
        if not (found := self.read(counts)):
            return None
        min_count = int(found[1] or 0)
        max_count = int(found[3]) if found[3] else None if found[2] else min_count
        if max_count is not None and max_count < min_count:
            problem = f"cannot repeat {min_count} to {max_count} times; put the smaller count first"
            raise self.error(problem, found.start())
        if max(min_count, max_count or 0) >= 2**31 - 1:
            raise self.error("this count is too large; leave the upper bound out", found.start())
        return min_count, max_count

    def code_point(self, hexadecimal: str, at: int) -> int:
        if int(hexadecimal, 16) > sys.maxunicode:
            raise self.error("no character has this code; the last is 10FFFF", at)
        return int(hexadecimal, 16)


def read_json(source: str) -> Any:
    try:
        return exact_json.loads(source)
    except json.JSONDecodeError as error:
        raise Scanner(source).error(f"not valid JSON: {error.msg}", error.pos) from None
    except ValueError:
        raise InvalidRequest("a number has too many digits; shorten it") from None

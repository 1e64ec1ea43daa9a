"""A cursor over a regex or a grammar, whose errors name the line and the column."""

import json
import re
from typing import Any

from triton_stencil.errors import InvalidRequest


class Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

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

    def check_counts(self, least: int, most: int | None, at: int) -> None:
        if most is not None and most < least:
            raise self.error(f"cannot repeat {least} to {most} times; put the smaller first", at)
        if max(least, most or 0) >= 2**31 - 1:
            raise self.error("this count is too large; leave the upper bound out", at)


def read_json(source: str) -> Any:
    try:
        return json.loads(source)
    except json.JSONDecodeError as error:
        raise Scanner(source).error(f"not valid JSON: {error.msg}", error.pos) from None
    except ValueError:
        raise InvalidRequest("a number has too many digits; shorten it") from None

"""Reads tool arguments in Gemma's and Python's notations into JSON, as they arrive."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import regex  # type: ignore[import-untyped]

from triton_stencil.constraints.grammar.cursor import Cursor, CutOff, Emit, Parsing
from triton_stencil.constraints.schema.notations import BARE_KEYS, GEMMA_QUOTE, PYTHON_WORDS

_compiled = cache(regex.compile)
_SPACE = regex.compile(r"[ \t\r\n]*")
_MARK = regex.compile(r"[][(){},]")
_QUOTE = regex.compile(f"""{regex.escape(GEMMA_QUOTE)}|['"]""")
_COLON = regex.compile(r"[ \t\r\n]*[:=]")
_WORD = regex.compile(r"[\w.+-]+")
_HEX = "[0-9a-fA-F]"
_HIGH = rf"u[dD][89abAB]{_HEX}{{2}}"
_ESCAPE = regex.compile(rf"""\\(?:{_HIGH}\\u{_HEX}{{4}}|(?!{_HIGH})u{_HEX}{{4}}|['"\\/bfnrt])""")


def pass_literal(
    cursor: Cursor, notation: str, emit: Emit, separators: tuple[str, str] = (", ", ": ")
) -> Parsing[None]:
    """Emit as JSON the object that starts here. Numbers keep their digits. Raises `CutOff`."""
    comma, colon = separators
    opened: list[str] = []
    wants_key = False

    def emit_escaped(text: str) -> None:
        emit(json.dumps(text, ensure_ascii=False)[1:-1])

    while True:
        yield from cursor.take(_SPACE)
        if quote := (yield from cursor.take(_QUOTE)):
            emit('"')
            yield from pass_string(cursor, quote[0], emit_escaped)
            emit('"')
        elif wants_key and (key := (yield from cursor.take(_compiled(BARE_KEYS[notation])))):
            if not cursor.rest:
                raise CutOff
            emit(json.dumps(key[0], ensure_ascii=False))
        elif word := (yield from cursor.take(_WORD)):
            if not cursor.rest:
                raise CutOff
            emit(PYTHON_WORDS.get(word[0], word[0]))
        else:
            mark = (yield from _take(cursor, _MARK))[0]
            if mark in "({[":
                opened.append(mark)
            elif mark != ",":
                del opened[-1:]
            emit({"(": "{", ")": "}", ",": comma}.get(mark, mark))
            if not opened:
                return
            wants_key = mark in "({," and opened[-1] != "["
            continue
        if wants_key:
            yield from _take(cursor, _COLON)
            emit(colon)
            wants_key = False


def pass_string(cursor: Cursor, quote: str, emit: Emit) -> Parsing[None]:
    """Emit the characters of a string whose opening quote has been read. Raises `CutOff`.

    Gemma's strings have no escapes. The others have JSON's, and `\\'`.
    """
    ending = _compiled(regex.escape(quote) + ("" if quote == GEMMA_QUOTE else r"|\\"))
    while True:
        yield from cursor.pass_until(ending, emit)
        if cursor.text.startswith(quote, cursor.at):
            cursor.at += len(quote)
            return
        escape = (yield from _take(cursor, _ESCAPE))[0]
        emit("'" if escape == r"\'" else json.loads(f'"{escape}"'))


def _take(cursor: Cursor, pattern: regex.Pattern[str]) -> Parsing[regex.Match[str]]:
    if not (found := (yield from cursor.take(pattern))):
        raise CutOff
    return found


def readings(text: str, start: int, notation: str) -> Iterator[tuple[int, str]]:
    """Where the object at `start` ends, if one starts there, with its JSON text."""
    if text[start] in "({":
        cursor, pieces = Cursor(text, start, ended=True), list[str]()
        with suppress(CutOff):
            next(pass_literal(cursor, notation, pieces.append), None)
            yield cursor.at, "".join(pieces)

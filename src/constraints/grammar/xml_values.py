"""Reads the XML in which some model families write tool arguments into JSON, as it arrives."""

import html
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import regex  # type: ignore[import-untyped]

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.cursor import Cursor, CutOff, Emit, Parsing
from triton_stencil.constraints.grammar.summary import SchemaSummary, kind_of
from triton_stencil.constraints.schema.notations import PYTHON_WORDS

_WHITESPACE = " \t\r\n"
_SPACE = r"[ \t\r\n]*"
_MINIMAX = "]<]minimax[>["


def _deepseek(gap: str) -> tuple[str, str]:
    opening = rf'<｜DSML｜{gap}parameter name="(?P<key>[^"]*)" string="(?P<type>true|false)">'
    return opening, f"</｜DSML｜{gap}parameter>"


# How an element opens, as a regex, and how it closes.
NOTATIONS = {
    "qwen_xml": (r"<parameter=(?P<key>[^>]*)>", "</parameter>"),
    "mimo_xml": (r"<parameter=(?P<key>[^>]*)>", "</parameter>"),
    "minimax_xml": (r'<parameter name="(?P<key>[^"]*)">', "</parameter>"),
    "minimax_m3_xml": (regex.escape(_MINIMAX) + r"<(?P<key>[^/>][^>]*)>", _MINIMAX + "</{key}>"),
    "deepseek_xml": _deepseek(""),
    "deepseek_v4_1_xml": _deepseek(" "),
    "glm_xml": (rf"<arg_key>(?P<key>[^<]*)</arg_key>{_SPACE}<arg_value>", "</arg_value>"),
    "cohere_xml": (
        r'<cofl:value(?: name="(?P<key>[^"]*)")? type="(?P<type>\w+)">',
        "</cofl:value>",
    ),
    "kimi_k3_xml": (
        r'<\|open\|>argument key="(?P<key>[^"]*)" type="(?P<type>\w+)"<\|sep\|>',
        "<|close|>argument<|sep|>",
    ),
}
# These write objects and arrays as elements too. The others write them as JSON.
NESTING = ("minimax_m3_xml", "cohere_xml")
ESCAPING_KEYS = ("cohere_xml", "kimi_k3_xml")
# Qwen puts a value on lines of its own. MiMo has the same markup without the two line breaks.
ON_OWN_LINES = "qwen_xml"
# The chat templates of Qwen3.5 and Nemotron print true, false and null as Python does.
WITH_PYTHON_WORDS = ("qwen_xml", "mimo_xml")
_STRING_LABELS = ("true", "raw", "string")

_compiled = cache(regex.compile)
_PADDING = regex.compile(_SPACE)
_LINE_BREAK = regex.compile("\n")
_BRACKET = regex.compile(_SPACE + r"[\[{]")
_ONE_WORD = regex.compile(rf"{_SPACE}[\w.+-]*{_SPACE}[<\]]")


@dataclass
class XmlReader:
    """Converts XML elements to JSON text. Numbers keep their digits, and strings every character.

    Most notations do not say whether 1 is a number or a string. It is the number where the schema
    allows one.
    """

    cursor: Cursor
    notation: str
    emit: Emit
    # Whether markup always follows an element. A closing text before anything else is then text.
    markup_follows: bool
    separators: tuple[str, str] = (", ", ": ")
    # Whether whitespace around a string is padding, which xgrammar allows around some.
    strips: bool = False
    prefers_strings: bool = False

    @property
    def opening(self) -> regex.Pattern[str]:
        return _compiled(_SPACE + NOTATIONS[self.notation][0])

    def members(self, summary: SchemaSummary, is_list: bool = False) -> Parsing[None]:
        """Emit the elements that come next, without brackets around them. Raises `CutOff`."""
        comma, colon = self.separators
        count = 0
        while found := (yield from self.cursor.take(self.opening)):
            written = found["key"] or ""
            key = html.unescape(written) if self.notation in ESCAPING_KEYS else written
            self.emit(comma * bool(count) + ("" if is_list else _quoted(key) + colon))
            closing = NOTATIONS[self.notation][1].replace("{key}", written)
            member = summary.item(count) if is_list else summary.member(key)
            yield from self._value(member, found.groupdict().get("type"), regex.escape(closing))
            if not (yield from self.cursor.take(regex.compile(_SPACE + regex.escape(closing)))):
                raise CutOff
            count += 1

    def _value(self, summary: SchemaSummary, label: str | None, closing: str) -> Parsing[None]:
        kinds = summary.kinds
        if label is not None:
            kinds = frozenset({"string"}) if label in _STRING_LABELS else kinds - {"string"}
        if self.notation in NESTING and label not in _STRING_LABELS:
            child = yield from self.cursor.peek(self.opening)
            if not child and self.cursor.could_match(self.opening):
                raise CutOff
            if child or label in ("dict", "list"):
                is_item = bool(child and not label and child["key"] == "item")
                is_list = label == "list" or (is_item and "array" in kinds)
                self.emit("[" if is_list else "{")
                yield from self.members(summary, is_list)
                if self.cursor.could_match(self.opening):
                    raise CutOff
                self.emit("]" if is_list else "}")
                return
        has_bracket = bool(kinds & {"array", "object"} and (yield from self.cursor.peek(_BRACKET)))
        if has_bracket and "string" not in kinds:
            yield from self.cursor.take(_PADDING)
            yield from self.cursor.pass_container(self.emit)
            return
        listed = [value for branch in summary.branches for value in branch.listed or ()]
        unsure = self.strips or listed or has_bracket or "string" not in kinds
        if unsure or (len(kinds) > 1 and (yield from self.cursor.peek(_ONE_WORD))):
            pieces: list[str] = []
            yield from self._text(closing, "string" in kinds, pieces.append)
            self.emit(self._typed("".join(pieces), kinds, summary, listed))
        else:
            self.emit('"')
            yield from self._text(closing, True, lambda piece: self.emit(_quoted(piece)[1:-1]))
            self.emit('"')

    def _text(self, closing: str, is_string: bool, emit: Emit) -> Parsing[None]:
        if self.notation == ON_OWN_LINES:
            yield from self.cursor.take(_LINE_BREAK)
            closing = f"\n?{closing}"
        if is_string and self.markup_follows and self.notation not in NESTING:
            closing += f"{_SPACE}<"
        yield from self.cursor.pass_until(regex.compile(closing), emit)

    def _typed(
        self, content: str, kinds: frozenset[str], summary: SchemaSummary, listed: list[Any]
    ) -> str:
        bare = content.strip(_WHITESPACE)
        if "string" in kinds:
            for text in (content, bare):
                if text in listed:
                    return _quoted(text)
        literal = PYTHON_WORDS.get(bare, bare) if self.notation in WITH_PYTHON_WORDS else bare
        if not bare and self.notation in NESTING and "string" not in kinds:
            literal = "[]" if "array" in kinds else "{}"
        with suppress(ValueError, OverflowError, RecursionError):
            value = exact_json.loads(literal, parse_constant=int)
            fits = kind_of(value) in kinds - {"string"} and summary.may_be(value)
            if (fits and not self.prefers_strings) or "string" not in kinds:
                return literal
        return _quoted(bare if self.strips else content)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def readings(text: str, start: int, notation: str, schema: Any) -> Iterator[tuple[int, str]]:
    """Where the elements at `start` may end, with each JSON text that they may stand for."""
    if text[start].isspace():
        return
    summary = SchemaSummary.of(schema)
    ways: list[dict[str, Any]] = [{}, {"strips": True}, {"prefers_strings": True}]
    for way in ways:
        for markup_follows in (False, True):
            cursor, pieces = Cursor(text, start, ended=True), list[str]()
            reader = XmlReader(cursor, notation, pieces.append, markup_follows, **way)
            with suppress(CutOff):
                next(reader.members(summary), None)
                if pieces:
                    yield cursor.at, f"{{{''.join(pieces)}}}"

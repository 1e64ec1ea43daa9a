"""Reads tool calls out of an answer as it is written, and keeps them for the final check."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import regex  # type: ignore[import-untyped]

from triton_stencil import compat
from triton_stencil.chat.syntax import END, Slot, Syntax
from triton_stencil.chat.tools import ToolCallPlan
from triton_stencil.constraints.grammar.cursor import Cursor, CutOff, Parsing
from triton_stencil.constraints.grammar.literal_values import pass_literal, pass_string
from triton_stencil.constraints.grammar.summary import SchemaSummary
from triton_stencil.constraints.grammar.xml_values import XmlReader
from triton_stencil.constraints.schema.notations import LITERAL_NOTATIONS
from triton_stencil.constraints.tags.text_argument import KEY
from triton_stencil.errors import Violation
from triton_stencil.request.fields import quoted
from triton_stencil.request.spellings import ConstraintSpec

Json = dict[str, Any]

_WHITESPACE = regex.compile(r"[ \t\r\n]*")
_INPUT_OPENING = regex.compile(rf'\s*\{{\s*"{KEY}"\s*:\s*"')
_TEXT_KEYS = {"function": "arguments", "custom": "input"}


def text_of(entry: Json) -> str:
    """What an entry adds to its call: arguments, or a custom tool's input."""
    kind = "custom" if "custom" in entry else "function"
    return str(entry[kind][_TEXT_KEYS[kind]])


class _Call:
    """One call so far. The model writes a custom tool's input as a function's one argument."""

    def __init__(self, name: str, type: str) -> None:
        self.name, self.type = name, type
        # What the client has been given.
        self.pieces: list[str] = []
        self.has_input = False
        self._cursor = Cursor()
        self._parsing = self._read_input()

    def add(self, arguments: str) -> str:
        """Take more of the arguments' JSON, and return what the client gets for it."""
        count = len(self.pieces)
        if self.type == "function":
            self.pieces.append(arguments)
        else:
            self._cursor.extend(arguments, last=False)
            with suppress(CutOff):
                next(self._parsing, None)
        return "".join(self.pieces[count:])

    def _read_input(self) -> Parsing[None]:
        if (yield from self._cursor.take(_INPUT_OPENING)):
            yield from pass_string(self._cursor, '"', self.pieces.append)
            self.has_input = True


class CallReader:
    """Splits one answer into its content and its calls.

    Any division of a text into pieces gives the same result, streamed or not. Whitespace that only
    sets calls apart is not content. A call that is cut off is passed on as far as its arguments go.
    """

    def __init__(self, call_plan: ToolCallPlan, tokenizer: Any) -> None:
        self._call_plan = call_plan
        self._cursor = Cursor()
        syntax = call_plan.syntax
        self._parsing = self._parse(syntax) if syntax else self._parse_with_vllm(tokenizer)
        self._calls: list[_Call] = []
        self._is_unfinished = False
        # Whitespace, which is content only if no call comes next.
        self._held: list[str] = []
        # What `read` has yet to return.
        self._content: list[str] = []
        self._new_calls: dict[int, Json] = {}
        self._new_arguments: dict[int, list[str]] = {}

    def read(self, text: str, last: bool) -> tuple[str, list[Json]]:
        """Return the content in `text`, and one entry for each call, as OpenAI streams them."""
        self._cursor.extend(text, last)
        try:
            next(self._parsing, None)
        except CutOff:
            self._is_unfinished = True
        if last and not self._calls and not self._is_unfinished:
            self._release_held()
        content, entries = "".join(self._content), []
        for index, pieces in self._new_arguments.items():
            call = self._calls[index]
            entry = self._new_calls.pop(index, {"index": index, call.type: {}})
            entry[call.type][_TEXT_KEYS[call.type]] = call.add("".join(pieces))
            entries.append(entry)
        self._content, self._new_arguments = [], {}
        return content, entries

    @property
    def called(self) -> bool:
        return bool(self._calls)

    def to_check(self) -> Iterator[tuple[ConstraintSpec, str]]:
        """Each call's schema and arguments. Raises `Violation` for a missing or unknown call."""
        call_plan = self._call_plan
        if self._is_unfinished or (call_plan.required and not self._calls):
            raise Violation("tools: the answer ended before its call was whole; retry")
        if len(self._calls) > 1 and not call_plan.parallel:
            raise Violation("parallel_tool_calls: the model made more than one call; retry")
        for call in self._calls:
            if call.name not in call_plan.tools:
                name = quoted(call.name)
                raise Violation(f"tools: the model called {name}, which is not one; retry")
            if not call.has_input and call.type == "custom":
                raise Violation("tools: the model called a custom tool without its input; retry")
            if call.type == "function" or call_plan.tools[call.name].grammar:
                yield call_plan.schemas[call.name], "".join(call.pieces)

    def _parse(self, syntax: Syntax) -> Parsing[None]:
        """Raises `CutOff` if the text ends inside a call."""
        slot = syntax.start
        while slot.kind != "end":
            if slot.kind == "answer":
                slot = yield from self._read_answer()
            elif slot.marks:
                slot = yield from self._read_text(slot, slot.marks)
            else:
                if slot.kind == "arguments":
                    yield from self._read_arguments(slot)
                if (following := (yield from self._read_markup(slot))) is None:
                    raise CutOff
                slot = following

    def _read_answer(self) -> Parsing[Slot]:
        while True:
            self._cursor.pass_on(len(self._cursor.text), self._add_content)
            if self._cursor.ended:
                return END
            yield

    def _read_text(self, slot: Slot, marks: regex.Pattern[str]) -> Parsing[Slot]:
        """Read free text and the markup that ends it, and return what comes next."""
        cursor = self._cursor
        while True:
            try:
                yield from cursor.pass_until(marks, self._add_text)
            except CutOff:
                cursor.pass_on(len(cursor.text), self._add_text)
                return END
            if following := (yield from self._read_markup(slot)):
                return following
            # Ordinary tokens have spelled a special one, so the grammar saw no call.
            cursor.pass_on(cursor.at + 1, self._add_text)

    def _read_markup(self, slot: Slot) -> Parsing[Slot | None]:
        """Take the longest markup that leads on from `slot`, and begin the call that it names."""
        cursor = self._cursor
        longest: tuple[int, regex.Match[str], Slot] | None = None
        for link in slot.links:
            yield from cursor.peek(link.markup)
        for markup, following in slot.links:
            found = markup.match(cursor.text, cursor.at)
            if not found or (slot.marks and not found[0]):
                continue
            is_known = following.kind != "arguments" or self._names_a_tool(found)
            if is_known and (longest is None or found.end() > longest[0]):
                longest = found.end(), found, following
        if cursor.ended and (longest is None or longest[0] < len(cursor.text)):
            # At the start, what looks like the beginning of markup may be a whole answer.
            may_be_answer = slot.kind == "start" and longest is not None
            begun = {link.slot.kind for link in slot.links if cursor.could_match(link.markup)}
            if begun and (
                not may_be_answer or cursor.rest.lstrip().startswith(self._call_plan.marks)
            ):
                if begun == {"arguments"}:
                    raise CutOff
                return END
        if longest is None:
            return None
        cursor.at, found, following = longest
        if following.kind == "arguments":
            self._begin_call(found["name"], found.groupdict().get("id"))
        return following

    def _names_a_tool(self, markup: regex.Match[str]) -> bool:
        """A name at the very end may be the beginning of another."""
        is_whole = markup.end("name") < len(self._cursor.text)
        return is_whole and markup["name"] in self._call_plan.schemas

    def _read_arguments(self, slot: Slot) -> Parsing[None]:
        cursor = self._cursor
        if slot.style == "json":
            yield from cursor.take(_WHITESPACE)
            yield from cursor.pass_container(self._add_arguments)
            return
        name = self._calls[-1].name
        is_compact = self._call_plan.schemas[name].constraint.style.disable_any_whitespace
        separators = (",", ":") if is_compact else (", ", ": ")
        if slot.style in LITERAL_NOTATIONS:
            yield from pass_literal(cursor, slot.style, self._add_arguments, separators)
            return
        reader = XmlReader(cursor, slot.style, self._add_arguments, True, separators)
        self._add_arguments("{")
        schema = self._call_plan.tools[name].schema
        yield from reader.members(SchemaSummary.of(schema))
        if cursor.could_match(reader.opening):
            raise CutOff
        self._add_arguments("}")
        yield from cursor.take(_WHITESPACE)

    def _parse_with_vllm(self, tokenizer: Any) -> Parsing[None]:
        """For a format that we cannot enforce. The parser needs the whole text."""
        while not self._cursor.ended:
            yield
        call_plan = self._call_plan
        content, calls = compat.chat.parse_tool_calls(
            call_plan.parser, tokenizer, call_plan.typed_tools, self._cursor.rest
        )
        self._add_content(content or "")
        for call in calls:
            self._begin_call(call.function.name or "", call.id)
            self._add_arguments(call.function.arguments or "")

    def _begin_call(self, name: str, id: str | None) -> None:
        self._held.clear()
        # Nine letters and digits is the one form that every chat template takes back.
        entry = {"index": (index := len(self._calls)), "id": id or secrets.token_hex(5)[:9]}
        signature, names = self._call_plan.tools.get(name), {"name": name}
        if signature and (namespace := signature.tool.namespace):
            names = {"name": signature.tool.definition.name, "namespace": namespace.name}
        call = _Call(name, "custom" if signature and signature.is_custom else "function")
        self._new_calls[index] = entry | {"type": call.type, call.type: names}
        self._new_arguments[index] = []
        self._calls.append(call)

    def _add_arguments(self, piece: str) -> None:
        self._new_arguments.setdefault(len(self._calls) - 1, []).append(piece)

    def _add_text(self, text: str) -> None:
        if words := text.rstrip():
            self._add_content(words)
        self._held.append(text[len(words) :])

    def _add_content(self, text: str) -> None:
        self._release_held()
        self._content.append(text)

    def _release_held(self) -> None:
        self._content += self._held
        self._held.clear()

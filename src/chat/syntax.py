"""A call template, compiled for reading: its free parts, and the markup that leads between them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import regex  # type: ignore[import-untyped]

from triton_stencil.chat.templates import NAME, Format, constant, parts, sequence
from triton_stencil.constraints.schema.notations import PYTHON

_NAME = r"(?P<name>[a-zA-Z0-9_.:-]+)"
# Kimi numbers its calls, and its chat template needs those ids back.
_KIMI_ID = rf"functions\.{_NAME}:(?:\d+)"
_SPACE = r"[ \t\r\n]*"


@dataclass(eq=False)
class Slot:
    """A stretch of text between markup. An answer runs to the end, and text to the next markup."""

    kind: Literal["start", "text", "answer", "arguments", "end"]
    # For arguments: "json", or another notation.
    style: str = "json"
    # For text: what markup begins with.
    marks: regex.Pattern[str] | None = None
    links: list["Link"] = field(default_factory=list)


class Link(NamedTuple):
    """The markup up to the next slot. Before arguments it has the groups `name` and maybe `id`."""

    markup: regex.Pattern[str]
    slot: Slot


END = Slot("end")
# The slots that can come next, each after markup that matches a regex.
_Ways = list[tuple[str, Slot]]


class Syntax:
    """A graph of `Slot`s joined by markup, which `CallReader` follows.

    It accepts more than the template does, since the grammar has already constrained the text.
    """

    def __init__(self, template: Format) -> None:
        self._slots: dict[int, Slot] = {}
        self._ways: dict[Slot, dict[tuple[str, Slot], None]] = {}
        self.start = Slot("start")
        self._link(self.start, self._before(template, [("", END)], ()))
        for slot, ways in self._ways.items():
            slot.links = [Link(_compiled(markup), target) for markup, target in ways]

    def _before(self, format: Format, after: _Ways, ends: tuple[str, ...]) -> _Ways:
        """The ways on from the start of `format`, given those from its end."""
        match format["type"]:
            case "const_string":
                return [(_markup(format["value"]) + rest, slot) for rest, slot in after]
            case "regex":
                return [(f"(?:{format['pattern']}){rest}", slot) for rest, slot in after]
            case "json_schema":
                into = self._slot(format, Slot("arguments", format["style"]), after)
                # Text may begin like a call in Python, up to the bracket.
                return [(r"(?=\()", into[0][1])] if format["style"] == PYTHON else into
            case "answer":
                return self._slot(format, Slot("answer"), [])
            case "any_text":
                marks = _any_of([*format.get("excludes", ()), *ends])
                return self._slot(format, Slot("text", marks=marks), after)
            case "sequence":
                for part in reversed(format["elements"]):
                    after = self._before(part, after, ends)
                return after
            case "or":
                return self._before_any(format["elements"], after, ends)
            case "optional":
                return self._before(format["content"], after, ends) + after
            case "star":
                return self._repeated([format["content"]], "", after) + after
            case "plus":
                return self._repeated([format["content"]], "", after)
            case "tag":
                own = (format["end"],) if isinstance(format["end"], str) else tuple(format["end"])
                after = self._before_any(list(map(constant, own)), after, ())
                whole = sequence(constant(format["begin"]), format["content"])
                return self._before(whole, after, own)
            case "tags_with_separator":
                first = self._repeated(format["tags"], format["separator"], after)
                return first if format.get("at_least_one") else first + after
            case "triggered_tags":
                text = Slot(
                    "text", marks=_any_of([*format["triggers"], *format.get("excludes", ()), *ends])
                )
                into_text = self._slot(format, text, after)
                calls = self._before_any(format["tags"], into_text, ())
                self._slot(format, text, calls)
                return calls if format.get("at_least_one") else into_text
        raise ValueError(f"calls cannot be read through a format of type {format['type']}")

    def _before_any(self, formats: list[Format], after: _Ways, ends: tuple[str, ...]) -> _Ways:
        return [way for format in formats for way in self._before(format, after, ends)]

    def _repeated(self, formats: list[Format], separator: str, after: _Ways) -> _Ways:
        first = self._before_any(formats, after, ())
        self._before_any(formats, self._before(constant(separator), first, ()), ())
        return first

    def _slot(self, format: Format, new: Slot, after: _Ways) -> _Ways:
        slot = self._slots.setdefault(id(format), new)
        self._link(slot, after)
        return [("", slot)]

    def _link(self, slot: Slot, ways: _Ways) -> None:
        self._ways.setdefault(slot, {}).update(dict.fromkeys(ways))


def marks_of(template: Format) -> tuple[str, ...]:
    """The texts with which markup interrupts an answer's free text."""
    fields = {"triggered_tags": "triggers", "any_text": "excludes"}
    found = (part.get(fields[part["type"]]) for part in parts(template) if part["type"] in fields)
    return tuple(mark for marks in found for mark in marks or ())


def _compiled(markup: str) -> regex.Pattern[str]:
    return regex.compile(markup.replace(_KIMI_ID, f"(?P<id>{_KIMI_ID})"))


def _markup(text: str) -> str:
    pattern = _SPACE.join(map(regex.escape, regex.split(r"[ \n]+", text)))
    return pattern.replace(NAME, _NAME)


def _any_of(texts: list[str]) -> regex.Pattern[str]:
    return regex.compile("|".join(map(regex.escape, filter(None, texts))) or "(?!)")

"""Writes calls as the model is to write them, for a chat template that cannot."""

import html
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from triton_stencil import exact_json
from triton_stencil.chat.templates import HERMES_CLOSING, NAME, Format, calls_in, parts
from triton_stencil.constraints.closing.shortest import Shortest
from triton_stencil.constraints.grammar.summary import kind_of
from triton_stencil.constraints.grammar.xml_values import ESCAPING_KEYS, NOTATIONS, ON_OWN_LINES
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.schema.notations import GEMMA, GEMMA_QUOTE, PYTHON
from triton_stencil.constraints.tags.xml_arguments import OPENINGS

# A tool's name, and its arguments.
Call = tuple[str, dict[str, Any]]

_as_json = partial(exact_json.dumps, ensure_ascii=False)


def can_write(template: Format) -> bool:
    styles = {part["style"] for part in parts(template) if part["type"] == "json_schema"}
    return styles <= {"json", GEMMA, PYTHON, *OPENINGS}


def write_calls(template: Format, calls: Sequence[Call]) -> str:
    """`template` is a family's for a turn that holds only calls."""
    waiting, places = list(calls), calls_in(template)

    def write(format: Format, call: Call | None) -> str:
        if call is None and format in places:
            return write(format, waiting.pop(0))
        match format["type"]:
            case "const_string":
                return _named(format["value"], call)
            case "regex":
                return _sample(format["pattern"])
            case "json_schema" if call:
                return _arguments(call[1], format["style"])
            case "sequence":
                return "".join(write(part, call) for part in format["elements"])
            case "or":
                return write(format["elements"][0], call)
            case "tag":
                end = format["end"] if isinstance(format["end"], str) else format["end"][0]
                return _named(format["begin"], call) + write(format["content"], call) + end
            case "plus" | "star" | "tags_with_separator" | "triggered_tags":
                body, texts = format.get("content") or format["tags"][0], []
                while waiting and any(part in places for part in parts(body)):
                    texts.append(write(body, None))
                return str(format.get("separator", "\n" * (format["type"] == "plus"))).join(texts)
        return ""

    text = write(template, None)
    # Some formats have one call a turn.
    return text + write_calls(template, waiting) if waiting else text


def _named(markup: str, call: Call | None) -> str:
    return markup.replace(NAME, call[0]) if call else markup


@cache
def _sample(pattern: str) -> str:
    return "}\n" if pattern == HERMES_CLOSING else Shortest().of(parse(pattern, "portable")) or ""


def _arguments(arguments: dict[str, Any], style: str) -> str:
    if style == PYTHON:
        return f"({', '.join(f'{key}={_as_json(value)}' for key, value in arguments.items())})"
    if style in OPENINGS:
        return "".join(_element(key, value, style) for key, value in arguments.items())
    return _in_gemma(arguments) if style == GEMMA else _as_json(arguments)


def _element(key: str, value: Any, style: str) -> str:
    is_string, line = isinstance(value, str), "\n" * (style == ON_OWN_LINES)
    opening = (
        OPENINGS[style]
        .replace("\t", "")
        .format(
            key=html.escape(key) if style in ESCAPING_KEYS else key,
            is_string=_as_json(is_string),
            type=kind_of(value).replace("integer", "number"),
        )
    )
    text = value if is_string else _as_json(value)
    return f"{opening}{line}{text}{line}{NOTATIONS[style][1]}{line}"


def _in_gemma(value: Any) -> str:
    if isinstance(value, dict):
        keys = sorted(value, key=str.lower)
        return f"{{{','.join(f'{key}:{_in_gemma(value[key])}' for key in keys)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_in_gemma, value))}]"
    return f"{GEMMA_QUOTE}{value}{GEMMA_QUOTE}" if isinstance(value, str) else _as_json(value)

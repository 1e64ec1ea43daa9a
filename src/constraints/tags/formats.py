"""The two spellings of a structural tag, read into one tree of typed formats."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from triton_stencil.constraints.grammar.model import suggestion
from triton_stencil.constraints.grammar.xml_values import NOTATIONS
from triton_stencil.constraints.scanner import read_json
from triton_stencil.constraints.schema.notations import LITERAL_NOTATIONS
from triton_stencil.errors import InvalidRequest

# For each field: what it holds, and its default.
FieldSpecs = dict[str, tuple[str, Any]]

_REQUIRED = object()
_TAG_OPTIONS = {"at_least_one": ("flag", False), "stop_after_first": ("flag", False)}
_CONTENT = {"content": ("format", _REQUIRED)}
_EXCLUDES: FieldSpecs = {"excludes": ("marks", [])}
_EXCLUDED_TOKENS: FieldSpecs = {"exclude_tokens": ("tokens", [])}
_TAGS = {"tags": ("tags", _REQUIRED)}

FIELDS: dict[str, FieldSpecs] = {
    "const_string": {"value": ("text", _REQUIRED)},
    "json_schema": {
        "json_schema": ("schema", _REQUIRED),
        "style": ("style", "json"),
        "any_order": ("flag", False),
        "max_whitespace_cnt": ("count", None),
        **_EXCLUDES,
    },
    "qwen_xml_parameter": {"json_schema": ("schema", _REQUIRED)},
    "text_argument": {
        "syntax": ("syntax", _REQUIRED),
        "definition": ("text", _REQUIRED),
        "style": ("style", "json"),
    },
    "any_text": {**_EXCLUDES, "max_tokens": ("count", None), "max_chars": ("count", None)},
    "regex": {"pattern": ("text", _REQUIRED)},
    "grammar": {"grammar": ("text", _REQUIRED)},
    "token": {"token": ("token", _REQUIRED)},
    "exclude_token": {**_EXCLUDED_TOKENS},
    "any_tokens": {**_EXCLUDED_TOKENS, "max_tokens": ("count", None)},
    "sequence": {"elements": ("formats", _REQUIRED)},
    "or": {"elements": ("formats", _REQUIRED)},
    "optional": {**_CONTENT},
    "plus": {**_CONTENT},
    "star": {**_CONTENT},
    "repeat": {"min": ("count", _REQUIRED), "max": ("bound", _REQUIRED), **_CONTENT},
    "tag": {"begin": ("begin", _REQUIRED), **_CONTENT, "end": ("end", _REQUIRED)},
    "triggered_tags": {"triggers": ("marks", _REQUIRED), **_TAGS, **_TAG_OPTIONS, **_EXCLUDES},
    "token_triggered_tags": {
        "trigger_tokens": ("tokens", _REQUIRED),
        **_TAGS,
        **_TAG_OPTIONS,
        **_EXCLUDED_TOKENS,
    },
    "tags_with_separator": {**_TAGS, "separator": ("text", _REQUIRED), **_TAG_OPTIONS},
    "dispatch": {"rules": ("text rules", _REQUIRED), "loop": ("flag", True), **_EXCLUDES},
    "token_dispatch": {
        "rules": ("token rules", _REQUIRED),
        "loop": ("flag", True),
        **_EXCLUDED_TOKENS,
    },
}
_TOP = {"type": ("top", "structural_tag")}
_CURRENT = {**_TOP, "format": ("format", _REQUIRED)}
_LEGACY = {**_TOP, "structures": ("structures", _REQUIRED), "triggers": ("marks", _REQUIRED)}
_STRUCTURE = {
    "begin": ("text", _REQUIRED),
    "schema": ("any", _REQUIRED),
    "end": ("text", _REQUIRED),
}

_LISTS = {
    "marks": "mark",
    "tokens": "token",
    "formats": "format",
    "tags": "tag",
    "structures": "structure",
    "text rules": "mark rule",
    "token rules": "token rule",
    "texts": "text",
}
_MAY_BE_EMPTY = ("marks", "tokens")


@dataclass(eq=False)
class Format:
    """One node of a structural tag, with its defaults filled in. `pointer` is its JSON pointer."""

    type: str
    fields: dict[str, Any]
    pointer: str

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def parts(self) -> Iterator["Format"]:
        """This format, and all inside it."""
        waiting: list[Any] = [self]
        while waiting:
            if isinstance(part := waiting.pop(), Format):
                yield part
                waiting += part.fields.values()
            elif isinstance(part, list | tuple):
                waiting += part

    def error(self, field: str, problem: object) -> InvalidRequest:
        return InvalidRequest(f"{self.pointer}/{field}: {problem}")


def read_tag(source: str) -> Format:
    """Raises `InvalidRequest`, naming the place by JSON pointer."""
    tag = read_json(source)
    if isinstance(tag, dict) and "format" not in tag and tag.keys() & {"structures", "triggers"}:
        legacy = _fields(tag, _LEGACY, "")
        fields = {"triggers": legacy["triggers"], "tags": legacy["structures"]}
        return _with_defaults("triggered_tags", fields, "")
    format: Format = _fields(tag, _CURRENT, "")["format"]
    return format


def _with_defaults(type: str, fields: dict[str, Any], pointer: str) -> Format:
    defaults = {name: default for name, (_, default) in FIELDS[type].items()}
    return Format(type, defaults | fields, pointer)


def _fields(given: Any, known: FieldSpecs, pointer: str) -> dict[str, Any]:
    _expect(isinstance(given, dict), pointer, "an object")
    for name in given:
        if name not in known:
            remedy = suggestion(name, known, f"use only {', '.join(known)}")
            raise InvalidRequest(f"{pointer}/{name[:80]}: unknown key; {remedy}")
    fields = {}
    for name, (holds, default) in known.items():
        if given.get(name) is not None:
            fields[name] = _read(given[name], holds, f"{pointer}/{name}")
        elif default is _REQUIRED:
            raise InvalidRequest(f"{pointer}/{name}: this key is missing; add it")
        else:
            fields[name] = default
    return fields


def _expect(holds: bool, pointer: str, wanted: str) -> None:
    if not holds:
        raise InvalidRequest(f"{pointer or 'the tag'}: expected {wanted}")


def _read(value: Any, holds: str, pointer: str) -> Any:
    if holds in _LISTS:
        _expect(isinstance(value, list), pointer, "a list")
        _expect(bool(value) or holds in _MAY_BE_EMPTY, pointer, "at least one item")
        return [_read(item, _LISTS[holds], f"{pointer}/{at}") for at, item in enumerate(value)]
    match holds:
        case "format":
            return _format(value, None, pointer)
        case "tag":
            return _format(value, "tag", pointer)
        case "begin" | "end" if isinstance(value, dict):
            return _format(value, "token", pointer)
        case "end" if isinstance(value, list):
            return _read(value, "texts", pointer)
        case "end":
            return [_read(value, "text", pointer)]
        case "structure":
            return _structure(_fields(value, _STRUCTURE, pointer), pointer)
        case "mark rule" | "token rule":
            _expect(isinstance(value, list) and len(value) == 2, pointer, "[trigger, format]")
            trigger = _read(value[0], holds.split()[0], f"{pointer}/0")
            return trigger, _format(value[1], None, f"{pointer}/1")
        case "token" if not isinstance(value, str):
            _expect(type(value) is int, pointer, "a token's id or its text")
        case "text" | "begin" | "mark" | "token":
            _expect(isinstance(value, str), pointer, "a string")
            _expect(holds != "mark" or value != "", pointer, "a string that is not empty")
            whole = not any("\ud800" <= character <= "\udfff" for character in value)
            _expect(whole, pointer, "text, not half of a surrogate pair")
        case "count" | "bound":
            least = -1 if holds == "bound" else 0
            fits = type(value) is int and least <= value < 2**31 - 1
            _expect(fits, pointer, f"a whole number of at least {least}")
        case "flag":
            _expect(isinstance(value, bool), pointer, "true or false")
        case "schema":
            _expect(isinstance(value, dict | bool), pointer, "a JSON Schema, as an object")
        case "style":
            styles = ["json", *NOTATIONS, *LITERAL_NOTATIONS]
            _expect(value in styles, pointer, f"one of {', '.join(styles)}")
        case "syntax":
            _expect(value in ("lark", "regex"), pointer, '"lark" or "regex"')
        case "top":
            _expect(value == "structural_tag", pointer, '"structural_tag"')
    return value


def _format(value: Any, only: str | None, pointer: str) -> Format:
    _expect(isinstance(value, dict), pointer, 'an object, such as {"type": "any_text"}')
    fields = dict(value)
    type = fields.pop("type", only or ("tag" if "begin" in value else None))
    _expect(only in (None, type), f"{pointer}/type", json.dumps(only))
    if not isinstance(type, str) or type not in FIELDS:
        remedy = suggestion(str(type), FIELDS, f"use one of {', '.join(FIELDS)}")
        raise InvalidRequest(f"{pointer}/type: no such type of format; {remedy}")
    fields = _fields(fields, FIELDS[type], pointer)
    if type == "qwen_xml_parameter":
        return _with_defaults("json_schema", {**fields, "style": "qwen_xml"}, pointer)
    return Format(type, fields, f"{pointer}/json_schema" if type == "json_schema" else pointer)


def _structure(fields: dict[str, Any], pointer: str) -> Format:
    schema, place = fields["schema"], f"{pointer}/schema"
    if isinstance(schema, str):
        try:
            schema = read_json(schema)
        except InvalidRequest as error:
            raise InvalidRequest(f"{place}: {error}") from None
    content = _with_defaults("json_schema", {"json_schema": _read(schema, "schema", place)}, place)
    tag = {"begin": fields["begin"], "content": content, "end": [fields["end"]]}
    return Format("tag", tag, pointer)

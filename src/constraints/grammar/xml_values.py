"""Reads the XML in which some model families write tool arguments, back into JSON."""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from typing import Any
from urllib.parse import unquote

MAX_READINGS = 64
_SPACE = re.compile(r"[ \t\r\n]*")
_MINIMAX = "]<]minimax[>["


def _deepseek(gap: str) -> tuple[str, str]:
    opening = rf'<｜DSML｜{gap}parameter name="(?P<key>.*?)" string="(?P<type>true|false)">'
    return opening, f"</｜DSML｜{gap}parameter>"


# How an element opens, as a regex, and how it closes.
NOTATIONS = {
    "qwen_xml": (r"<parameter=(?P<key>.*?)>", "</parameter>"),
    "minimax_xml": (r'<parameter name="(?P<key>.*?)">', "</parameter>"),
    "minimax_m3_xml": (re.escape(_MINIMAX) + r"<(?!/)(?P<key>.*?)>", _MINIMAX + "</{key}>"),
    "deepseek_xml": _deepseek(""),
    "deepseek_v4_1_xml": _deepseek(" "),
    "glm_xml": (r"<arg_key>(?P<key>.*?)</arg_key>\s*<arg_value>", "</arg_value>"),
    "cohere_xml": (
        r'<cofl:value(?: name="(?P<key>[^"]*)")? type="(?P<type>\w+)">',
        "</cofl:value>",
    ),
    "kimi_k3_xml": (
        r'<\|open\|>argument key="(?P<key>.*?)" type="(?P<type>\w+)"<\|sep\|>',
        "<|close|>argument<|sep|>",
    ),
}
_STRING_LABELS = ("true", "raw", "string")


@dataclass
class _Element:
    key: str
    label: str | None  # The type that the element states, in notations that have one.
    content: "str | list[_Element]"


def readings(text: str, start: int, notation: str, schema: Any) -> Iterator[tuple[int, str]]:
    """Where the elements at `start` end, with each JSON text that they may stand for.

    Most notations do not say whether 1 is a number or a string, or if padding is part of it.
    """
    elements, end = _elements(text, start, notation)
    if elements and not text[start].isspace():
        for strip in (True, False):
            whole = _Element("", "dict", elements)
            for instance in _Interpreter(schema, strip).values(whole, [schema]):
                yield end, instance


def _elements(text: str, end: int, notation: str) -> tuple[list[_Element], int]:
    pattern, closing = NOTATIONS[notation]
    opening = re.compile(_SPACE.pattern + pattern)
    elements = []
    while found := opening.match(text, end):
        key, label = found["key"] or "", found.groupdict().get("type")
        children: list[_Element] = []
        inside = found.end()
        if notation == "minimax_m3_xml" or label in ("dict", "list"):
            children, inside = _elements(text, inside, notation)
        close = closing.format(key=key)
        if (stop := text.find(close, inside)) < 0:
            break
        key = html.unescape(key) if notation in ("cohere_xml", "kimi_k3_xml") else key
        elements.append(_Element(key, label, children or text[inside:stop]))
        end = stop + len(close)
    return elements, end


@dataclass
class _Interpreter:
    root: Any
    strip: bool

    def values(self, element: _Element, schemas: list[Any]) -> list[str]:
        """JSON texts, likeliest first."""
        branches = list(self._branches(schemas, set()))
        types = {name for branch in branches for name in _types(branch)}
        content = element.content
        if element.label in ("dict", "list") or not isinstance(content, str):
            children = [] if isinstance(content, str) else content
            is_list = element.label == "list" or (
                element.label is None
                and all(child.key == "item" for child in children)
                and ("array" in types or "object" not in types)
            )
            return self._container(children, branches, is_list)
        string = json.dumps(content.strip() if self.strip else content)
        others = []
        with suppress(ValueError):
            json.loads(content)
            others = [content]
        if element.label is not None:
            return [string] if element.label in _STRING_LABELS else others
        if not content.strip():
            others = [text for text, name in (("[]", "array"), ("{}", "object")) if name in types]
        if types == {"string"}:
            return [string]
        return others if others and types and "string" not in types else [*others, string]

    def _container(self, children: list[_Element], branches: list[Any], is_list: bool) -> list[str]:
        choices = []
        for index, child in enumerate(children):
            schemas = [_member(branch, index if is_list else child.key) for branch in branches]
            name = "" if is_list else f"{json.dumps(child.key)}: "
            choices.append([name + value for value in self.values(child, schemas)])
        members = map(", ".join, islice(product(*choices), MAX_READINGS))
        return [f"[{text}]" if is_list else f"{{{text}}}" for text in members]

    def _branches(self, schemas: list[Any], seen: set[int]) -> Iterator[dict[str, Any]]:
        for schema in schemas:
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                parts = [
                    part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, [])
                ]
                yield from self._branches([*parts, self._target(schema.get("$ref", ""))], seen)

    def _target(self, reference: str) -> Any:
        target = self.root if reference.startswith("#") else None
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target


def _member(schema: dict[str, Any], key: str | int) -> Any:
    if isinstance(key, str):
        return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    leading = schema.get("prefixItems", [])
    return leading[key] if key < len(leading) else schema.get("items")


def _types(schema: dict[str, Any]) -> list[str]:
    if "type" in schema:
        return schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    listed = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return ["string" if isinstance(value, str) else "other" for value in listed]

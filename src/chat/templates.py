"""A family's call format, as a structural tag with blanks for a tool's name and its schema.

The same template is filled in to enforce calls and compiled to read them.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from triton_stencil.constraints.grammar.xml_values import NOTATIONS
from triton_stencil.constraints.schema.style import MAX_WHITESPACE
from triton_stencil.request.tools import InputGrammar

Format = dict[str, Any]

NAME = "STENCILNAME"
_KEY = "STENCILKEY"
# vLLM builds a family's tag for a placeholder tool with this schema. `fill` puts in the real ones.
BLANK_SCHEMA = {"type": "object", "properties": {_KEY: {"type": "string"}}, "required": [_KEY]}
WHITESPACE: Format = {"type": "regex", "pattern": rf"[ \t\r\n]{{0,{MAX_WHITESPACE}}}"}
# Only a few characters, so that a model which has finished cannot go on writing whitespace.
GAP: Format = {"type": "regex", "pattern": r"[ \t\r\n]{0,4}"}
HERMES_CLOSING = WHITESPACE["pattern"] + r"\}(?:\r?\n| )?"
_HERMES_BEGIN = re.compile(rf'<(\w+)>\s*\{{"name": "{NAME}", "arguments": ')
_LLAMA_TRIGGER, _PYTHON_TAG = '{"name": ', "<|python_tag|>"
_LLAMA_TYPE = '{"type": "function", '
_JSON_NAME = f'{NAME}", '


def arguments(style: str = "json") -> Format:
    return {"type": "json_schema", "json_schema": BLANK_SCHEMA, "style": style}


def constant(text: str) -> Format:
    return {"type": "const_string", "value": text}


def sequence(*elements: Format) -> Format:
    return {"type": "sequence", "elements": list(elements)}


def either(*elements: Format) -> Format:
    return {"type": "or", "elements": list(elements)}


def optional(content: Format) -> Format:
    return {"type": "optional", "content": content}


def as_tool(name: str, schema: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}


def parts(format: Format) -> Iterator[Format]:
    yield format
    for part in [*format.get("elements", ()), *format.get("tags", ()), format.get("content")]:
        yield from parts(part) if part else ()


def without_indent(format: Format) -> Format:
    """`format` without the line breaks that it may begin with."""
    first, *others = format["elements"] if format["type"] == "sequence" else [format]
    if first["type"] != "const_string":
        return format
    return sequence(constant(first["value"].lstrip()), *others)


def _named_arguments() -> Format:
    return either(sequence(constant(f'{{"name": "{NAME}", "arguments": '), arguments()))


def unmarked_calls() -> Format:
    """Hermes' calls without their markers, for an answer that holds nothing else."""
    return {"type": "plus", "content": sequence(sequence(_named_arguments(), constant("}")), GAP)}


def hermes_template(only_calls: bool, marker: str = "tool_call") -> Format:
    """Whitespace is free where the model is deciding something else too, and otherwise forced.

    It decides whether to call as it ends the marker, a value as it ends the arguments, and whether
    to call again after the last marker.
    """
    closing = {"type": "regex", "pattern": HERMES_CLOSING}
    lead = constant("\n") if only_calls else WHITESPACE
    content = sequence(lead, _named_arguments(), closing)
    tag = {"type": "tag", "begin": f"<{marker}>", "content": content, "end": f"</{marker}>"}
    if only_calls:
        return {"type": "plus", "content": sequence(tag, GAP)}
    return {"type": "triggered_tags", "triggers": [f"<{marker}>"], "tags": [tag]}


def family_template(format: Format, only_calls: bool) -> Format | None:
    """Adapt, in place, vLLM's tag for the placeholder tool. None if we cannot read its calls."""
    calls = [part for part in calls_in(format) if part["type"] == "tag"]
    if calls and (hermes := _HERMES_BEGIN.fullmatch(str(calls[0]["begin"]))):
        return hermes_template(only_calls, hermes[1])
    for call in calls:
        content = call["content"]
        *before, last = content["elements"] if content["type"] == "sequence" else [content]
        if (style := _style(last, call)) is None:
            return None
        call["content"] = sequence(*before, arguments(style)) if before else arguments(style)
        if style != "json" and isinstance(call["end"], str):
            call["end"] = call["end"].lstrip()  # Padding follows each parameter.
    for part in parts(format):
        if part.get("triggers") == [_LLAMA_TRIGGER]:  # Meta's own encoder writes the type first.
            typed = [t | {"begin": _LLAMA_TYPE + t["begin"].removeprefix("{")} for t in calls]
            part["tags"] += typed
            part["triggers"].append(_LLAMA_TYPE + _LLAMA_TRIGGER.removeprefix("{"))
        if "triggers" in part:  # A call is a call whatever whitespace follows its first marker.
            part["triggers"] = [re.sub(r"(?s)(?<=>)\s.*", "", text) for text in part["triggers"]]
    return format if calls else None


def with_lead_ins(template: Format) -> Format:
    """The template for reading: Llama's lead-in to a call is markup, though the tag says text."""
    if _LLAMA_TRIGGER not in template.get("triggers", ()):
        return template
    leads = [f"{_PYTHON_TAG} ", "; "]
    tags = [tag | {"begin": lead + tag["begin"]} for tag in template["tags"] for lead in leads]
    triggers = [lead + text for text in template["triggers"] for lead in ("", ";", "; ")]
    triggers.append(_PYTHON_TAG)
    return template | {"tags": template["tags"] + tags, "triggers": triggers}


def _style(content: Format, call: Format) -> str | None:
    """Some of vLLM's tags spell XML arguments out, and enforce little of their schema."""
    text = json.dumps(content, ensure_ascii=False)
    spelled = (style for style, (_, closing) in NOTATIONS.items() if closing in text)
    style: str | None = content.get("style") or next(spelled, None)
    if style == "qwen_xml" and not call["begin"].endswith("\n"):
        return "mimo_xml"
    return style if _KEY in text and style in ("json", *NOTATIONS) else None


def calls_in(format: Format) -> list[Format]:
    """The innermost alternatives that hold the name: each stands for one call."""
    lists = [part for part in parts(format) if "tags" in part or part["type"] == "or"]
    options = [option for part in lists for option in part.get("tags") or part["elements"]]
    named = [option for option in options if NAME in json.dumps(option)]
    return [one for one in named if not any(p in named for p in parts(one) if p is not one)]


def fill(template: Format, schemas: dict[str, Any], parallel: bool) -> Format:
    """The format that allows a call to any of these tools, given by name.

    An `InputGrammar` in place of a schema stands for one string that fits it.
    """
    calls = calls_in(template)
    names = sorted(schemas)
    # Where a name starts another, the token that ends it may hold the whitespace after it too.
    starts_another = {a for a, b in pairwise(names) if b.startswith(a)}

    def copies(call: Format) -> Iterator[Format]:
        is_json = any(
            _JSON_NAME in str(part.get("begin", part.get("value"))) for part in parts(call)
        )
        for name, schema in schemas.items():
            for space in (" ", "", "\n") if is_json and name in starts_another else (" ",):
                yield _filled(call, name, space, schema)

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [new for old in node for new in (copies(old) if old in calls else [visit(old)])]
        if not isinstance(node, dict):
            return node
        if not parallel and node["type"] == "plus":
            return visit(node["content"]["elements"][0])
        if not parallel and node["type"] == "star":
            return constant("")
        if node["type"] == "answer":
            return {"type": "regex", "pattern": node["pattern"]}
        once = {"stop_after_first": True} if "tags" in node and not parallel else {}
        return {field: visit(value) for field, value in node.items()} | once

    return dict(visit(template))


def _filled(node: Any, name: str, space: str, schema: Any) -> Any:
    if isinstance(node, dict) and node.get("json_schema") == BLANK_SCHEMA:
        if isinstance(schema, InputGrammar):
            return {"type": "text_argument", "style": node["style"], **schema.model_dump()}
        return node | {"json_schema": schema}
    if isinstance(node, str):
        return node.replace(_JSON_NAME, f'{NAME}",{space}').replace(NAME, name)
    if isinstance(node, list):
        return [_filled(item, name, space, schema) for item in node]
    if isinstance(node, dict):
        return {field: _filled(value, name, space, schema) for field, value in node.items()}
    return node

"""A grammar for tool arguments in a model family's XML, for the schemas that tools mostly have."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.model import Value
from triton_stencil.constraints.grammar.values import naming
from triton_stencil.constraints.grammar.xml_values import NOTATIONS
from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.constraint import matches_nothing
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.regex.syntax import parse
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern
from triton_stencil.constraints.schema import schema_checker

# The longest run of whitespace where a notation has no fixed layout.
MAX_WHITESPACE = 4
PADDING = tree.repeat(tree.chars(charsets.of(" \t\r\n")), 0, MAX_WHITESPACE)

# A tab stands for padding.
_OPENINGS = {
    "qwen_xml": "<parameter={key}>",
    "minimax_xml": '<parameter name="{key}">',
    "deepseek_xml": '<｜DSML｜parameter name="{key}" string="{is_string}">',
    "deepseek_v4_1_xml": '<｜DSML｜ parameter name="{key}" string="{is_string}">',
    "glm_xml": "<arg_key>{key}</arg_key>\t<arg_value>",
    "kimi_k3_xml": '<|open|>argument key="{key}" type="{type}"<|sep|>',
}
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}
_SHARED = {"$schema", "$defs", "definitions"}
_OBJECT = {"type", "properties", "required", "additionalProperties"} | _SHARED | _ANNOTATIONS
_STRING = {"type", "minLength", "maxLength", "pattern"}
_OUTSIDE_DEFINITIONS = re.compile(r'"\$ref": "(?!#/(?:\$defs|definitions)/)')
_TRIMMED = parse(r"(?s)|[^\s\x1c-\x1f\x85](?:.*[^\s\x1c-\x1f\x85])?", "javascript")
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([\w.-]+)")


class BeyondGrammar(Exception):
    """This notation or this schema is left to xgrammar and the final check."""


def parameters(value: Value, literal: Callable[[str], Node]) -> Iterator[tuple[Node, bool]]:
    """Each parameter, and whether it is required. `literal` turns markup into a node."""
    with naming(value):
        schema_checker(value.schema)  # Past here, keywords have the types that they should.
    schema = exact_json.loads(value.schema)
    if (
        value.notation not in _OPENINGS
        or not isinstance(schema, dict)
        or not {"properties"} <= schema.keys() <= _OBJECT
        or schema.get("type", "object") != "object"
        or schema.get("additionalProperties", False) is not False
        or not set(schema.get("required", [])) <= schema["properties"].keys()
        or not all(re.fullmatch(r"[\w.-]+", key) for key in schema["properties"])
        or _OUTSIDE_DEFINITIONS.search(value.schema)
    ):
        raise BeyondGrammar
    closing = NOTATIONS[value.notation][1]
    shared = {key: schema[key] for key in schema if key in _SHARED}
    for key, member in schema["properties"].items():
        options = []
        for branch in _branches(member, schema, depth=0):
            kind = _type_of(branch)
            if kind == "string":
                content = _string(branch, closing, value.notation)
            elif branch == {"type": "null"}:
                content = tree.sequence([PADDING, tree.literal("null"), PADDING])
            else:
                own = Value(exact_json.dumps(branch | shared), f"{value.place}/properties/{key}")
                content = tree.sequence([PADDING, own, PADDING])
            is_string = json.dumps(kind == "string")
            markup = _OPENINGS[value.notation].format(key=key, type=kind, is_string=is_string)
            opening = [part for text in markup.split("\t") for part in (PADDING, literal(text))]
            options.append(tree.sequence([*opening, content, literal(closing)]))
        yield tree.either(options), key in schema.get("required", [])


def _branches(member: Any, root: dict[str, Any], depth: int) -> list[dict[str, Any]]:
    if not isinstance(member, dict) or depth > 8:
        raise BeyondGrammar
    member = {key: member[key] for key in member if key not in _ANNOTATIONS}
    if member.keys() == {"$ref"} and (found := _DEFINITION.fullmatch(member["$ref"])):
        parts = [root.get(found[1], {}).get(found[2])]
    elif member.keys() == {"anyOf"}:
        parts = member["anyOf"]
    elif member.keys() == {"type"} and isinstance(member["type"], list):
        parts = [{"type": name} for name in member["type"]]
    else:
        return [member]
    return [branch for part in parts for branch in _branches(part, root, depth + 1)]


def _type_of(branch: dict[str, Any]) -> str:
    listed = _listed(branch)
    if "type" not in branch and listed and all(isinstance(item, str) for item in listed):
        return "string"
    if not isinstance(branch.get("type"), str):
        raise BeyondGrammar
    return str(branch["type"])


def _listed(branch: dict[str, Any]) -> list[Any]:
    return [branch["const"]] if "const" in branch else list(branch.get("enum", []))


def _string(branch: dict[str, Any], closing: str, notation: str) -> Node:
    """A string stands as it is, without quotes or escapes."""
    conditions: list[Node] = [tree.Not(tree.containing(tree.literal(closing)))]
    if branch == {"type": "string"}:
        return conditions[0]
    if branch.keys() - {"type"} in ({"enum"}, {"const"}):
        texts = [item for item in _listed(branch) if isinstance(item, str)]
        if any(closing in text or text != text.strip() for text in texts):
            raise BeyondGrammar
        core = tree.either(map(tree.literal, texts))
    elif branch.keys() <= _STRING:
        least, most = int(branch.get("minLength", 0)), branch.get("maxLength")
        if most is not None and not least <= most < 2**31 - 1:
            raise BeyondGrammar
        conditions.append(tree.repeat(tree.ANY_CHARACTER, least, most and int(most)))
        if least or "pattern" in branch:  # It must hold whether or not a parser strips the value.
            conditions.append(_TRIMMED)
        try:
            if "pattern" in branch:
                conditions.append(
                    without_looks(tree.containing(parse(branch["pattern"], "javascript")))
                )
            core = without_looks(tree.both(conditions))
        except UnsupportedPattern:
            raise BeyondGrammar from None
    else:
        raise BeyondGrammar
    if matches_nothing(core):
        raise BeyondGrammar
    newline = tree.repeat(tree.literal("\n"), 0, int(notation == "qwen_xml"))
    return tree.sequence([newline, core, newline])

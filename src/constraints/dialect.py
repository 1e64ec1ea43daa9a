"""Tells what notation a constraint is in, when nothing says so."""

import json
import re
from typing import Literal

from triton_stencil.constraints.types import Kind

# Only comments can stand before the first definition, so no literal is ever looked at.
_COMMENTS = r"(?:[\s\ufeff]|(?:#|//)[^\r\n]*+)*+"
_GBNF_OPENING = re.compile(rf"{_COMMENTS}[\w.<>-]++{_COMMENTS}::=")
_LARK_LINE = re.compile(r"^[ \t]*+(?:[?!]*start[ \t]*:|%import |\w++[ \t]*:[ \t].*\n.*\S)", re.M)
_JSON_OPENING = re.compile(rf"{_COMMENTS}(?:\{{|```|\[\s*\"[^\"]*\"\s*,)")


def grammar_kind(text: str) -> Literal["gbnf", "lark"]:
    return "gbnf" if _GBNF_OPENING.match(text) else "lark"


def guess_kind(text: str, is_json: bool = False) -> Kind:
    """For the content of a file. Broken JSON stays JSON, so that its fault gets named."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, list) and (is_json or all(isinstance(item, str) for item in value)):
        return "choice"
    if isinstance(value, dict) and (
        value.get("type") == "structural_tag" or {"structures", "triggers"} <= value.keys()
    ):
        return "structural_tag"
    if is_json or _JSON_OPENING.match(text) or not text.strip():
        return "json"
    if grammar_kind(text) == "gbnf":
        return "gbnf"
    return "lark" if _LARK_LINE.search(text) else "regex"

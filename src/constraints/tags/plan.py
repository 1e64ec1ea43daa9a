"""The `structural_tag` constraint: llguidance where it says the same, and xgrammar otherwise."""

import json
import re
from collections.abc import Callable
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.lexing import lexes_exactly
from triton_stencil.constraints.grammar.model import Grammar, Terminal, Value
from triton_stencil.constraints.grammar.recognizer import grammar_checker
from triton_stencil.constraints.grammar.values import naming
from triton_stencil.constraints.grammar.write_gbnf import write_gbnf
from triton_stencil.constraints.grammar.write_lark import write_lark
from triton_stencil.constraints.messages import without_noise
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.schema import plan_schema
from triton_stencil.constraints.tags.formats import Format, read_tag
from triton_stencil.constraints.tags.language import TagLanguage, read_grammar, read_pattern
from triton_stencil.constraints.tags.xml_arguments import MAX_WHITESPACE
from triton_stencil.constraints.types import JsonStyle, Plan
from triton_stencil.constraints.vocabulary import Vocabulary
from triton_stencil.errors import InvalidRequest

MAX_DIGITS = 18
# In the grammar that xgrammar prints. Literals and classes are matched only to be passed over.
_ENDLESS_DIGITS = re.compile(
    r'(\[0-9\])\*|(\w+_digits\w*)\{1, -1\}|"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]'
)


def plan_tag(source: str, style: JsonStyle, vocabulary: Vocabulary) -> Plan:
    format = read_tag(source)
    language = TagLanguage(format, vocabulary, for_llguidance=True)
    if language.exact and lexes_exactly(language.grammar):
        return write_lark(language.grammar, style)
    as_text = TagLanguage(format, vocabulary, for_llguidance=False).grammar
    values = {node.place: node for node in as_text.nodes() if isinstance(node, Value)}
    for value in values.values():
        with naming(value):
            plan_schema(value.schema, style)  # It refuses what nothing satisfies.
    tag = {"type": "structural_tag", "format": _for_xgrammar(format, style, vocabulary)}
    notes = tuple(
        f"{place}: xgrammar enforces a part of this schema, and the final check all of it"
        for place in values
    )
    return Plan("structural_tag", json.dumps(tag), withhold=bool(values), notes=notes)


def tag_checker(source: str, vocabulary: Vocabulary) -> Callable[[str], None]:
    language = TagLanguage(read_tag(source), vocabulary, for_llguidance=False)
    return grammar_checker(language.grammar, vocabulary)


def _for_xgrammar(part: Any, style: JsonStyle, vocabulary: Vocabulary) -> Any:
    if isinstance(part, list | tuple):
        return [_for_xgrammar(item, style, vocabulary) for item in part]
    if not isinstance(part, Format):
        return part
    match part.type:
        case "json_schema":
            return {"type": "grammar", "grammar": _schema_grammar(part, style)}
        case "regex":
            grammar = Grammar({"root": Terminal(without_looks(read_pattern(part)))}, "root")
            return {"type": "grammar", "grammar": write_gbnf(grammar)}
        case "grammar":
            return {"type": "grammar", "grammar": write_gbnf(read_grammar(part, vocabulary))}
    fields = {name: _for_xgrammar(value, style, vocabulary) for name, value in part.fields.items()}
    return {"type": part.type, **fields}


def _schema_grammar(format: Format, style: JsonStyle) -> str:
    import xgrammar  # It imports torch, which takes seconds.

    try:
        if format["style"] == "json" and not format["excludes"]:
            space = "" if style.disable_any_whitespace else " "
            grammar = xgrammar.Grammar.from_json_schema(
                exact_json.dumps(format["json_schema"]),
                any_whitespace=False,
                separators=(f",{space}", f":{space}"),
            )
        else:
            limit = format["max_whitespace_cnt"] or MAX_WHITESPACE
            # With any_order, xgrammar lets keys repeat and required ones go missing.
            fields = {**format.fields, "max_whitespace_cnt": limit, "any_order": False}
            tag = {"type": "structural_tag", "format": {"type": "json_schema", **fields}}
            grammar = xgrammar.Grammar.from_structural_tag(exact_json.dumps(tag))
    except Exception as error:  # xgrammar raises a different class at each stage.
        problem = f"xgrammar, which this tag needs, cannot read the schema at {format.pointer}"
        raise InvalidRequest(f"{problem}: {without_noise(str(error))}; simplify it") from None
    return _ENDLESS_DIGITS.sub(_bounded, str(grammar))


def _bounded(found: re.Match[str]) -> str:
    digit = found[1] or found[2]
    return f"{digit}{{{int(bool(found[2]))}, {MAX_DIGITS}}}" if digit else found[0]

"""The `structural_tag` constraint: llguidance where it says the same, and xgrammar otherwise."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from triton_stencil import exact_json
from triton_stencil.constraints.grammar.json_rules import final_check_notes, json_rules
from triton_stencil.constraints.grammar.lexing import lexes_exactly
from triton_stencil.constraints.grammar.literal_rules import literal_rules
from triton_stencil.constraints.grammar.model import Grammar, Terminal
from triton_stencil.constraints.grammar.recognizer import grammar_checker
from triton_stencil.constraints.grammar.write_gbnf import write_gbnf
from triton_stencil.constraints.grammar.write_lark import with_outline, write_lark
from triton_stencil.constraints.messages import without_noise
from triton_stencil.constraints.regex.lookaround import without_looks
from triton_stencil.constraints.schema.notations import LITERAL_NOTATIONS
from triton_stencil.constraints.schema.style import MAX_WHITESPACE
from triton_stencil.constraints.tags.formats import Format, read_tag
from triton_stencil.constraints.tags.language import TagLanguage, read_grammar, read_pattern
from triton_stencil.constraints.tags.loosened import Loosened
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle, Plan
from triton_stencil.matching.spelling.lexer import MAX_NUMBER_LENGTH
from triton_stencil.matching.vocabulary import Vocabulary

# Finds unbounded runs of digits in the grammar that xgrammar 0.2.8 prints for a schema. Literals
# and classes are matched only so that they are skipped.
_ENDLESS_DIGITS = re.compile(
    r'(\[0-9\])\*|(\w+_digits\w*)\{1, -1\}|"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]'
)
# xgrammar 0.2.8 allows no escape in a string whose length is bounded. This is its rule for one
# character there, and the rule that replaces it.
_NO_ESCAPES = r"::= (([^\"\\\r\n]))"
_WITH_ESCAPES = r'::= (([^\"\\\0-\x1f]) | ("\\" basic_escape))'


def plan_tag(source: str, style: JsonStyle, vocabulary: Vocabulary) -> Plan:
    format = read_tag(source)
    language = TagLanguage(format, vocabulary, for_llguidance=True, style=style)
    if language.exact and lexes_exactly(language.grammar):
        plan = write_lark(language.grammar, _within_whitespace_limits(format, style))
        return replace(plan, withhold=plan.withhold or language.checked_later)
    as_text = TagLanguage(format, vocabulary, for_llguidance=False, style=style).grammar
    notes = final_check_notes(as_text, style)
    tag = {"type": "structural_tag", "format": _for_xgrammar(format, style, vocabulary)}
    plan = Plan("structural_tag", json.dumps(tag), withhold=bool(notes), notes=notes)
    return with_outline(plan, language.grammar, style)


def tag_checker(source: str, vocabulary: Vocabulary) -> Callable[[str], None]:
    language = TagLanguage(read_tag(source), vocabulary, for_llguidance=False, style=JsonStyle())
    return grammar_checker(language.grammar, vocabulary)


def _for_xgrammar(part: Any, style: JsonStyle, vocabulary: Vocabulary) -> Any:
    if isinstance(part, list | tuple):
        return [_for_xgrammar(item, style, vocabulary) for item in part]
    if not isinstance(part, Format):
        return part
    match part.type:
        case "json_schema":
            return {"type": "grammar", "grammar": _schema_grammar(part, style)}
        case "text_argument":
            alone = TagLanguage(part, vocabulary, for_llguidance=False, style=style)
            return {"type": "grammar", "grammar": write_gbnf(alone.grammar)}
        case "regex":
            grammar = Grammar({"root": Terminal(without_looks(read_pattern(part)))}, "root")
            return {"type": "grammar", "grammar": write_gbnf(grammar)}
        case "grammar":
            return {"type": "grammar", "grammar": write_gbnf(read_grammar(part, vocabulary))}
    fields = {name: _for_xgrammar(value, style, vocabulary) for name, value in part.fields.items()}
    return {"type": part.type, **fields}


def _schema_grammar(format: Format, style: JsonStyle) -> str:
    schema, max_whitespace = format["json_schema"], format["max_whitespace_cnt"]
    if format["style"] in LITERAL_NOTATIONS:
        return write_gbnf(literal_rules(exact_json.dumps(schema), style, format["style"]))
    if format["style"] == "json" and not format["excludes"]:
        rules = json_rules(exact_json.dumps(schema), style, format["any_order"], max_whitespace)
        return write_gbnf(rules)

    import xgrammar  # It imports torch, which takes seconds.

    loose = Loosened(schema)
    fields = {
        **format.fields,
        "json_schema": loose.schema,
        "style": format["style"].replace("mimo", "qwen"),
        "max_whitespace_cnt": max_whitespace or MAX_WHITESPACE,
        # Keys can then repeat or go missing, which the final check catches.
        "any_order": format["any_order"] or loose.has_movable_keys,
    }
    tag = {"type": "structural_tag", "format": {"type": "json_schema", **fields}}
    try:
        grammar = xgrammar.Grammar.from_structural_tag(exact_json.dumps(tag))
    except Exception as error:  # xgrammar raises a different class at each stage.
        problem = f"xgrammar, which this tag needs, cannot read the schema at {format.pointer}"
        raise InvalidRequest(f"{problem}: {without_noise(str(error))}; simplify it") from None
    return _ENDLESS_DIGITS.sub(_bounded, str(grammar).replace(_NO_ESCAPES, _WITH_ESCAPES))


def _bounded(found: re.Match[str]) -> str:
    """One digit more than the final check allows, so that a longer number fails."""
    if found[1]:  # These follow a first digit.
        return f"{found[1]}{{0, {MAX_NUMBER_LENGTH}}}"
    return f"{found[2]}{{1, {MAX_NUMBER_LENGTH + 1}}}" if found[2] else found[0]


def _within_whitespace_limits(format: Format, style: JsonStyle) -> JsonStyle:
    """All the values of a Lark plan share one style, so the lowest `max_whitespace_cnt` holds."""
    values = [part for part in format.parts() if part.type == "json_schema"]
    limits = {value["max_whitespace_cnt"] for value in values} - {None}
    if not limits or style.disable_any_whitespace or style.whitespace_pattern is not None:
        return style
    return replace(style, whitespace_pattern=rf"[ \t\r\n]{{0,{min(MAX_WHITESPACE, *limits)}}}")

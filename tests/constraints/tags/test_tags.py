import itertools
import json
import random

import pytest
import xgrammar
from xgrammar.testing import _is_grammar_accept_string

from triton_stencil.constraints.grammar.xml_values import NESTING, NOTATIONS
from triton_stencil.errors import Violation
from triton_stencil.matching.parsers import compile_transcript
from triton_stencil.matching.vocabulary import Vocabulary

ROOM = {
    "type": "object",
    "properties": {"room": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["room"],
}
ANY_TEXT = {"type": "any_text"}
FAMILIES = [
    *["llama", "kimi", "kimi_k3", "deepseek_r1", "deepseek_v3_1", "deepseek_v3_2", "deepseek_v4_1"],
    *["qwen_3", "qwen_3_coder", "harmony", "minimax", "minimax_m3", "glm_4_7", "cohere", "exaone"],
]


def const(value):
    return {"type": "const_string", "value": value}


def schema(json_schema, **fields):
    return {"type": "json_schema", "json_schema": json_schema, **fields}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def token(token):
    return {"type": "token", "token": token}


def sequence(*elements):
    return {"type": "sequence", "elements": elements}


def source(format):
    return json.dumps({"type": "structural_tag", "format": format})


def test_both_spellings_give_one_plan(served):
    structures = [{"begin": "<f=book>", "schema": ROOM, "end": "</f>"}]
    legacy = served("structural_tag", json.dumps({"structures": structures, "triggers": ["<f="]}))
    tags = [tag("<f=book>", schema(ROOM), "</f>")]
    current = source({"type": "triggered_tags", "triggers": ["<f="], "tags": tags})
    assert legacy.plan.grammar == served("structural_tag", current).plan.grammar
    assert legacy.plan.format == "lark"
    assert legacy.allows('<think>a <f b<f=book>{"room": 3}</f> ok') and legacy.allows("")
    assert not legacy.allows("<f=cook>") and not legacy.allows('<f=book>{"room": 3}')
    assert not legacy.writes('<f=book>{"room": 3, "bed": 1}</f>')
    with pytest.raises(Violation, match="/structures/0/schema"):
        legacy.check('<f=book>{"room": 10}</f>')


def test_a_special_token_is_a_trigger(served):
    tags = [tag("<tool_call>\n", schema(ROOM), "\n</tool_call>")]
    format = {"type": "triggered_tags", "triggers": ["<tool_call>"], "tags": tags}
    tool = served("structural_tag", source(format), disable_any_whitespace=True)
    assert tool.plan.format == "lark"
    assert tool.allows('<think>a</think><tool_call>\n{"room":3}\n</tool_call>')
    assert not tool.allows("<tool_call>no")


def test_a_schema_left_to_xgrammar_is_bounded_withheld_and_checked(served):
    numbers = {"type": "array", "items": {"type": "number"}, "uniqueItems": True}
    format = sequence({"type": "grammar", "grammar": 'root ::= "a"+'}, schema(numbers))
    mixed = served("structural_tag", source(format))
    assert mixed.plan.format == "structural_tag" and mixed.plan.withhold
    assert mixed.allows("aa[1, 2.5]")
    assert not mixed.passes("a[1, 1]")
    assert mixed.allows(f"a[{'1' * 80}.{'1' * 79}]")
    for too_long in (f"a[{'1' * 161}]", f"a[0.{'1' * 159}]", "a[1e401]"):
        assert mixed.writes(too_long) and not mixed.passes(too_long)
    assert not any(map(mixed.writes, [f"a[{'1' * 162}]", f"a[{' ' * 41}]"]))


def test_token_formats(served):
    thought = tag(token("<think>"), {"type": "any_tokens", "max_tokens": 50}, token(258))
    call = tag(token("<tool_call>"), schema(ROOM), token("</tool_call>"))
    calls = {"type": "token_triggered_tags", "trigger_tokens": ["<tool_call>"], "tags": [call]}
    tokens = served("structural_tag", source(sequence(thought, calls)))
    assert tokens.allows('<think>a</think>b<tool_call>{"room": 3}</tool_call>')
    assert not tokens.allows("<think>a</think>b<tool_call>{}</tool_call>")

    rules = [["<think>", {"type": "exclude_token", "exclude_tokens": ["a"]}]]
    dispatch = served("structural_tag", source({"type": "token_dispatch", "rules": rules}))
    assert dispatch.allows("a<think>ba") and not dispatch.writes("a<think>a")


def random_format(chance, depth):
    word = chance.choice(["a", "b", "c", "ab", "bc"])
    if depth == 0:
        leaves = [const(word), ANY_TEXT, {**ANY_TEXT, "excludes": [word]}]
        return chance.choice([*leaves, const(word), {"type": "regex", "pattern": f"({word})+"}])
    one, other = (random_format(chance, chance.randrange(depth)) for _ in range(2))
    tags = [tag("ab", one, "c"), tag("ac", other, ["b", "cc"])]
    options = {"at_least_one": chance.random() < 0.5, "stop_after_first": chance.random() < 0.5}
    return chance.choice(
        [
            sequence(one, other),
            {"type": "or", "elements": [one, other]},
            {"type": chance.choice(["optional", "plus", "star"]), "content": one},
            {"type": "repeat", "min": 1, "max": chance.choice([2, -1]), "content": one},
            tag(word, one, "c"),
            {"type": "triggered_tags", "triggers": ["a"], "tags": tags, **options},
            {"type": "tags_with_separator", "separator": word, "tags": tags, **options},
            {"type": "dispatch", "rules": [["ab", one]], "loop": options["at_least_one"]},
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_tags_mean_what_they_mean_to_xgrammar(served, seed):
    chance = random.Random(seed)
    texts = ["".join(text) for size in range(5) for text in itertools.product("abc", repeat=size)]
    for _ in range(25):
        text_of_tag = source(random_format(chance, 2))
        ours = served("structural_tag", text_of_tag)
        theirs = xgrammar.Grammar.from_structural_tag(text_of_tag)
        for text in texts:
            assert ours.allows(text) == _is_grammar_accept_string(theirs, text), (text_of_tag, text)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_familys_tool_calls(served, family):
    tools = [{"type": "function", "function": {"name": name, "parameters": ROOM}} for name in "fg"]
    built_in = xgrammar.get_model_structural_tag(family, tools, "required", reasoning=False)
    calls = served("structural_tag", built_in.model_dump_json())
    outputs = calls.outputs(4)
    assert outputs and all(map(calls.passes, outputs))


@pytest.mark.parametrize("style", NOTATIONS)
def test_arguments_in_xml_are_validated(served, style):
    properties = {
        "code": {"enum": ["12", "x"]},
        "note": {"type": "string"},
        "sizes": {"type": "array", "items": {"enum": [7, 8]}, "minItems": 1, "maxItems": 2},
        "room": {"$ref": "#/$defs/room"},
    }
    arguments = {"type": "object", "properties": properties, "required": list(properties)}
    arguments |= {"$defs": {"room": ROOM}, "minProperties": 1}
    call = served("structural_tag", source(tag("(", schema(arguments, style=style), ")")))
    assert call.plan.withhold
    assert call.plan.format == ("structural_tag" if style in NESTING else "lark")
    outputs = call.outputs(8)
    assert outputs and all(map(call.passes, outputs))
    assert not any(call.passes(text.replace("7", "6").replace("8", "6")) for text in outputs)


@pytest.mark.parametrize("style", sorted(NOTATIONS.keys() - {*NESTING, "mimo_xml"}))
def test_common_arguments_in_xml_are_exact_and_keep_xgrammars_layout(served, style):
    properties = {
        "unit": {"$ref": "#/$defs/unit", "description": "Optional, and first."},
        "city": {"type": "string", "minLength": 2, "maxLength": 500},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "room": ROOM,
    }
    arguments = {"type": "object", "properties": properties, "required": ["city"]}
    arguments["$defs"] = {"unit": {"enum": ["c", "f"]}}
    call = served("structural_tag", source(tag("(", schema(arguments, style=style), "\n)")))
    assert call.plan.format == "lark" and not call.plan.withhold
    outputs = call.outputs(12)
    assert len(outputs) > 6 and all(map(call.passes, outputs))
    # The same without bounds, since xgrammar counts padding towards a length.
    properties["city"] = {"type": "string"}
    loose = source(tag("(", schema(arguments, style=style, any_order=True), "\n)"))
    theirs = xgrammar.Grammar.from_structural_tag(loose)
    assert all(_is_grammar_accept_string(theirs, text) for text in outputs)


@pytest.mark.parametrize(
    ("format", "words"),
    [
        ({"type": "any_txt"}, "/format/type: no such type of format; did you mean 'any_text'?"),
        ({**ANY_TEXT, "exclude": []}, "/format/exclude: unknown key; did you mean 'excludes'?"),
        (sequence(const(1)), "/format/elements/0/value: expected a string"),
        ({"type": "or", "elements": []}, "/format/elements: expected at least one item"),
        ({"type": "tag", "begin": "a", "end": "b"}, "/format/content: this key is missing"),
        ({"type": "regex", "pattern": "a**"}, "/format/pattern: column 3"),
        ({"type": "grammar", "grammar": "root ::= x"}, "/format/grammar: line 1, column 10"),
        (schema({"enum": []}), "for the schema at /format/json_schema"),
        (schema({"type": 5}, style="qwen_xml"), "for the schema at /format/json_schema"),
        (token("<nope>"), "/format/token: the tokenizer has no token"),
        ({"type": "repeat", "min": 2, "max": 1, "content": ANY_TEXT}, "/format/max"),
        (
            {"type": "triggered_tags", "triggers": ["<a"], "tags": [tag("<b>", ANY_TEXT, "</b>")]},
            "/format/tags/0/begin: 0 of the triggers start this tag",
        ),
    ],
    ids=range(12),
)
def test_a_bad_tag_is_refused_with_its_place(refusal, format, words):
    assert words in refusal("structural_tag", source(format))


@pytest.mark.parametrize("count", [3, 70])
def test_optional_arguments_in_xml_come_at_any_point_and_once(served, count):
    properties = {f"k{n}": {"type": "integer"} for n in range(count)}
    arguments = {"type": "object", "properties": properties, "required": ["k1"]}
    call = served("structural_tag", source(tag("(", schema(arguments, style="qwen_xml"), "</f>")))

    def text(*keys):
        return "(" + "".join(f"<parameter=k{n}>\n7\n</parameter>\n" for n in keys) + "</f>"

    assert call.plan.format == "lark" and call.plan.withhold == (count == 70)
    assert call.allows(text(2, 1, 0)) and call.allows(text(1))
    assert not call.allows(text(2, 0)) and not call.passes(text(2, 1, 2))
    assert call.plan.withhold or not call.writes(text(2, 1, 2))


def test_json_that_xgrammar_enforces_is_respelled_too(served):
    format = sequence({"type": "grammar", "grammar": 'root ::= "a "+'}, schema(ROOM))
    mixed, text = served("structural_tag", source(format)), 'a a {\n  "room":3.0\n}'
    assert mixed.plan.format == "structural_tag" and mixed.allows(text)
    transcript = compile_transcript(mixed.plan, Vocabulary.of_bytes())()
    assert b"".join(map(transcript.read, text.encode())) == b'a a {"room": 3}'

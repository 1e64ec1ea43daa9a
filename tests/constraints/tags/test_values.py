"""A valid value inside a tag or a Lark grammar is never banned, on either engine."""

import json
import random

import pytest

from triton_stencil.constraints.grammar.xml_values import readings


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def string(**keywords):
    return {"type": "string", **keywords}


def tag(schema, end="</f>", **fields):
    content = {"type": "json_schema", "json_schema": schema, **fields}
    return {"type": "tag", "begin": "<f>", "content": content, "end": end}


def source(format):
    return json.dumps({"type": "structural_tag", "format": format})


def on_xgrammar(served, schema, layout=None, **fields):
    elements = [{"type": "grammar", "grammar": 'root ::= "a"'}, tag(schema, **fields)]
    value = served(
        "structural_tag", source({"type": "sequence", "elements": elements}), **layout or {}
    )
    assert value.plan.format == "structural_tag" and value.plan.withhold
    return value


def parameters(**values):
    inside = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items())
    return f"<f>{inside}</f>"


def read(text, schema):
    end = text.rindex("</parameter>") + len("</parameter>")
    return next(
        json.loads(value) for at, value in readings(text, 3, "qwen_xml", schema) if at == end
    )


INTEGER = {"type": "integer"}
# A member's schema, texts with the values that they stand for, and texts that the grammar bans.
MEMBERS = [
    (string(), {" a \n": " a \n", "": "", "12": "12", "a</parameter>b": "a</parameter>b"}, []),
    (string(minLength=2, maxLength=4), {"  a ": "  a ", "\n\n": "\n\n"}, ["abcde"]),
    (string(maxLength=30), {"a </parameter> b": "a </parameter> b"}, []),
    (string(pattern="^ a"), {" ab": " ab"}, ["ab"]),
    (string(format="date", **{"x-order": 1}), {"2024-02-29": "2024-02-29"}, ["2023-02-29"]),
    (string(format="file-path"), {"a b": "a b"}, []),
    (string(enum=["a", " b", "long"], maxLength=2), {"a": "a", " b": " b"}, ["long", "b"]),
    (string(nullable=True), {"None": None, "null": None, "3": "3", "[]": "[]"}, []),
    ({"type": "boolean"}, {"True": True, "false": False, " " * 9 + "true": True}, ["None"]),
    ({"const": False}, {"False": False}, ["True"]),
    ({"enum": ["none", 1, None]}, {"none": "none", "1": 1, "None": None}, ["2"]),
    ({"enum": ["None", "1h", 1]}, {"None": "None", "1h": "1h", "1": 1}, []),
    ({"description": "any"}, {"a": "a", "1.5": 1.5, '{"a": []}': {"a": []}, "[a": "[a"}, []),
    ({"type": ["string", "integer"]}, {"7": 7, "007": "007", "1.5": "1.5", "NaN": "NaN"}, []),
    ({"anyOf": [{"const": "auto"}, INTEGER]}, {"auto": "auto", "-3": -3}, ["off"]),
    ({"allOf": [{"$ref": "#/$defs/unit"}], "default": "c"}, {"f": "f"}, ["k"]),
    ({"type": "array", "items": {"$ref": "#/properties/n"}}, {"[1]": [1]}, ['["a"]']),
    (
        {"type": "object", "properties": {}},
        {'{"a": "</parameter><"}': {"a": "</parameter><"}},
        ["a"],
    ),
]


@pytest.mark.parametrize(("member", "valid", "banned"), MEMBERS, ids=range(len(MEMBERS)))
def test_llguidance_takes_the_xml_parameters_of_real_tools(served, member, valid, banned):
    schema = record(["a b"], **{"a b": member}, n=INTEGER) | {
        "$defs": {"unit": {"enum": ["c", "f"]}}
    }
    call = served("structural_tag", source(tag(schema, style="qwen_xml")))
    assert call.plan.format == "lark"
    for written, value in valid.items():
        text = parameters(**{"a b": written}, n=1)
        assert call.allows(text) and read(text, schema) == {"a b": value, "n": 1}
    assert not any(call.writes(parameters(**{"a b": written})) for written in banned)


def test_undeclared_xml_parameters_where_the_schema_asks_for_them(served):
    schema = record(a=string()) | {"additionalProperties": INTEGER}
    call = served("structural_tag", source(tag(schema, style="qwen_xml")))
    assert call.plan.format == "lark" and call.plan.withhold
    assert call.allows(parameters(a="x", ab=1, c=2)) and not call.writes(parameters(b="x"))
    assert not call.passes(parameters(b=1, c=2).replace("=c", "=b"))


def test_a_root_that_combines_objects_has_all_their_parameters(served):
    schema = {"anyOf": [record("a", a=string()), record("b", b=INTEGER)]}
    call = served("structural_tag", source(tag(schema, style="qwen_xml")))
    assert call.plan.format == "lark" and call.plan.withhold
    assert call.allows(parameters(a=1)) and call.allows(parameters(b=1))
    assert not call.passes(parameters())


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(**{"a>b": INTEGER}), "/properties/a>b: qwen_xml cannot write this"),
        (record(a={"const": "</parameter><"}), "holds </parameter>; remove that value"),
    ],
)
def test_what_xml_cannot_say_is_refused(refusal, schema, words):
    assert words in refusal("structural_tag", source(tag(schema, style="qwen_xml")))


@pytest.mark.parametrize(
    ("schema", "valid", "banned"),
    [
        ({"type": "number", "minimum": 0, "maximum": 1}, ["0.123456789", "1e-8", "5E-1"], ["a"]),
        ({"type": "integer", "minimum": 1}, ["3.0", "1e3", str(2**256)], ["0", "1.5"]),
        (string(maxLength=3), [r'"\"\n\u00e9"', r'"ab\ud83d\ude00"'], ['"abcd"']),
        (string(pattern="é"), [r'"Ren\u00e9e"', '"René"'], ['"Rene"']),
        (string(format="date"), ['"2024-02-29"'], ['"2023-02-29"']),
        ({"enum": ["é", [1, {"a": 2}]]}, ['"é"', r'"\u00e9"', '[1,\n{"a":2}]'], ["[1]"]),
        (record(a=record()), ['{"a": {"b": [1]}}', '{\n  "a": {}\n}'], ['{"b": 1}']),
        (record(a=string(nullable=True)), ['{"a": null}'], ['{"a": 1}']),
        (
            record("bd", a=INTEGER, b=INTEGER, c=INTEGER, d=INTEGER),
            ['{"c": 1, "b": 1, "d": 1, "a": 1}', '{"b":1,"d":1}'],
            ['{"b": 1}', '{"a": 1, "a": 1, "b": 1, "d": 1}', '{"b": 1, "d": 1,}'],
        ),
        (record("a", **dict.fromkeys("abcdefghi", INTEGER)), ['{"i": 1, "a": 1, "b": 1}'], ["{}"]),
        (
            {"type": "array", "prefixItems": [string()], "items": {"$ref": "#"}, "maxItems": 2},
            ["[]", '["a", ["b", []]]'],
            ["[1]", '["a", [], []]'],
        ),
    ],
    ids=range(11),
)
def test_xgrammar_bans_no_valid_json(served, schema, valid, banned):
    value = on_xgrammar(served, schema)
    assert all(value.allows(f"a<f>{text}</f>") for text in valid)
    assert not any(value.writes(f"a<f>{text}</f>") for text in banned)


def test_xgrammar_holds_an_integer_to_its_bounds(served):
    chance = random.Random(0)
    for _ in range(20):
        low, high = sorted(chance.randint(-(size := chance.choice([9, 1500])), size) for _ in "ab")
        bounds = dict(
            chance.sample([("minimum", low), ("exclusiveMaximum", high + 1)], 2)[: 2 - _ % 2]
        )
        value = on_xgrammar(served, INTEGER | bounds)
        for number in [low - 1, low, high, high + 1, 0, *chance.sample(range(-2000, 2000), 40)]:
            value.allows(f"a<f>{number}</f>")  # It asserts that the final check agrees.


def test_a_fixed_layout_holds_on_xgrammar(served):
    value = on_xgrammar(served, record(a=INTEGER), {"disable_any_whitespace": True})
    assert value.writes('a<f>{"a":1}</f>') and not value.writes('a<f>{"a": 1}</f>')


def test_xml_on_xgrammar_bans_no_valid_arguments(served):
    members = {
        "a": {"type": "number", "maximum": 1},
        "b": record(c=string(maxLength=2), d=record()),
    }
    schema = record("a", **members, e=INTEGER | {"nullable": True})
    value = on_xgrammar(served, schema, style="qwen_xml")
    text = parameters(e="null", b=r'{"d": {"x": 1}, "c": "\n"}', a="0.123456789")
    assert value.allows(f"a{text}") and not value.passes(f"a{parameters(a=2)}")


def test_any_order_lets_required_keys_move(served):
    value = served(
        "structural_tag", source(tag(record("ab", a=INTEGER, b=INTEGER), any_order=True))
    )
    assert value.allows('<f>{"b": 1, "a": 2}</f>') and not value.allows('<f>{"b": 1}</f>')


def test_max_whitespace_cnt_holds(served):
    value = served("structural_tag", source(tag(record(a=INTEGER), max_whitespace_cnt=2)))
    assert value.writes('<f>{"a":  1}</f>') and not value.writes('<f>{"a":   1}</f>')


def test_a_lark_terminal_may_run_into_a_json_value(served):
    grammar = served("lark", 'start: /[a-z{]+/ %json {"type": "object"} /[a-z]+/ "s"')
    assert grammar.allows('a{{"b": 1}cats') and not grammar.allows("a{}cat")


def test_a_lark_terminal_may_begin_like_a_json_value(served):
    grammar = served("lark", 'start: "{\\"none\\"!" | %json {"type": "object"}')
    assert grammar.allows('{"none"!') and grammar.allows('{"name": 1}')


def test_a_repeated_lark_terminal_stays_on_llguidance(served):
    grammar = served("lark", 'start: (/(.|\\n)+/)+ <tool_call> %json {"type": "object"}')
    assert grammar.plan.format == "lark" and grammar.allows("a b<tool_call>{}")


def test_a_number_that_the_schema_fixes_may_be_past_the_limit_on_length(served):
    assert on_xgrammar(served, {"const": 10**200}).allows(f"a<f>{10**200}</f>")

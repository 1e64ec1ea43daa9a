"""Styles, refusals and limits."""

import json
from random import Random

import pytest

from support.texts import Texts
from triton_stencil.errors import InvalidRequest

INT = {"type": "integer"}
PAIR = {
    "type": "object",
    "properties": {"a": INT, "b": {"type": "array", "items": INT}},
    "required": ["a", "b"],
}
SPACED, COMPACT = '{"a": 1, "b": [2, 3]}', '{"a":1,"b":[2,3]}'


@pytest.mark.parametrize(
    ("written", "forced"),
    [
        ('{"a": 1,', ' "b": ['),
        ('{"a":1,', '"b":['),
        ('{\r\n\t"a": 1,', '\r\n\t"b": ['),
        ('{\n  "a": 1,\n  "b": [\n    2\n  ]', "\n}<|eos|>"),
        ('{\n  "a": 1\n', ',\n  "b": ['),
        ("", "{"),
    ],
)
def test_keys_are_forced_in_the_layout_that_the_answer_has_shown(written, forced):
    matcher = Texts(PAIR).matcher()
    assert all(map(matcher.consume, written.encode()))
    assert matcher.vocabulary.text(matcher.consume_forced(100)).decode() == forced


def test_whitespace():
    indented = json.dumps(json.loads(SPACED), indent=2)
    runaway = SPACED.replace(" ", " " * 41, 1)

    def allowed(**style):
        return list(filter(Texts(PAIR, **style).allows, [SPACED, COMPACT, indented, runaway]))

    assert allowed() == [SPACED, COMPACT, indented]
    assert allowed(disable_any_whitespace=True) == allowed(whitespace_pattern="") == [COMPACT]
    assert allowed(whitespace_pattern=" ?") == [SPACED, COMPACT]
    assert allowed(whitespace_pattern=r"\s*") == [SPACED, COMPACT, indented]


@pytest.mark.parametrize("pattern", [".*", "[ x]", "("])
def test_a_whitespace_pattern_holds_only_whitespace(pattern):
    with pytest.raises(InvalidRequest, match="whitespace_pattern"):
        Texts(PAIR, whitespace_pattern=pattern)


def test_disable_additional_properties_closes_only_objects_with_properties():
    schema = {"properties": {"map": {"type": "object"}}, "additionalProperties": True}
    texts = Texts(schema, disable_additional_properties=True)
    assert texts.allows('{"map": {"x": 1}}')
    assert not texts.allows('{"x": 1}')


def needing(schema):
    return {"type": "object", "properties": {"a/b": schema}, "required": ["a/b"]}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ('{\n  "type": }', "line 2, column 11"),
        ("[]", "a schema is a JSON object"),
        ('{"minimum": NaN}', "NaN"),
        ('{"minimum": 1e99999999}', "out of range"),
        ('{"const": "\\ud800"}', "cannot be read"),
        ("false", "no value can satisfy"),
        (needing({"type": "int"}), '#/properties/a~1b/type: "int" is not a type'),
        (needing({"minLength": -1}), "#/properties/a~1b/minLength"),
        (needing({"pattern": "(a"}), "#/properties/a~1b/pattern"),
        (needing({"patternProperties": {"(a": {}}}), "#/properties/a~1b/patternProperties"),
        (needing({"$ref": "other.json"}), r"#/properties/a~1b/\$ref: .* nothing is fetched"),
        (needing({"$ref": "#/$defs/Gone"}), r"#/properties/a~1b/\$ref: there is no schema"),
        (needing({"enum": []}), "#/properties/a~1b: no value"),
        (needing(INT | {"minimum": 0.2, "maximum": 0.8}), "#/properties/a~1b: no value"),
        (needing({"type": "string", "pattern": "^a{3}$", "maxLength": 2}), "a~1b: no value"),
        (needing({"$ref": "#"}), "no value"),
        (
            {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True, "minItems": 3},
            "no value",
        ),
        (
            {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3},
            "no value",
        ),
        ({"oneOf": [PAIR, PAIR]}, "no value"),
        ({"$ref": "#"}, "defined by itself"),
        ({"anyOf": [{"$ref": "#"}, INT]}, "defined by itself"),
    ],
)
def test_refusal(schema, message):
    with pytest.raises(InvalidRequest, match=message):
        Texts(schema)


def nested(levels, wrap):
    schema = INT
    for _ in range(levels):
        schema = wrap(schema)
    return schema


WRAPPERS = [
    needing,
    lambda inner: {"type": "array", "items": inner, "minItems": 1, "maxItems": 1},
    lambda inner: {"allOf": [inner, {"minimum": 0}]},
    lambda inner: {"oneOf": [needing(inner), {"type": "null"}]},
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_depth(wrap):
    assert Texts(nested(60, wrap)).walk(Random(0), plain=True)
    with pytest.raises(InvalidRequest, match="deep"):
        Texts('{"items": ' * 256 + json.dumps(wrap(INT)) + "}" * 256)


def test_size():
    with pytest.raises(InvalidRequest, match="over 8 MB"):
        Texts({"description": "x" * 2**24})
    with pytest.raises(InvalidRequest, match="deep"):
        Texts("[" * 100_000)


def test_a_long_chain_of_references():
    links = {f"d{n}": {"properties": {"next": {"$ref": f"#/$defs/d{n + 1}"}}} for n in range(3000)}
    texts = Texts({"$ref": "#/$defs/d0", "$defs": links | {"d3000": INT}})
    assert texts.allows('{"next": ' * 700 + "{}" + "}" * 700)
    assert not texts.allows('{"next": ' * 700 + '{"other": 1}' + "}" * 700)


def test_an_object_with_very_many_optional_keys():
    properties = {f"key {n}": {"const": n} for n in range(3000)}
    texts = Texts({"properties": properties, "required": ["key 5"]})
    assert texts.allows('{"key 5": 5, "key 2999": 2999, "key 2": 2}')
    assert not texts.allows('{"key 5": 5, "key 2": 3}')
    assert not texts.allows('{"key 5": 5, "key 2": 2, "key 2": 2}')

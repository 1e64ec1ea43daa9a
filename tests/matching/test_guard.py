import json
from random import Random

import pytest

from support.texts import Texts
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.matching.guard import compile_guard
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

STR = {"type": "string"}


def set_of(items, least=0):
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": least}


def guard_of(schema, **style):
    texts = Texts(schema, **style)
    return compile_guard(texts.plan.guard, texts.vocabulary)()


def bans(schema, text, token, **style):
    return guard_of(schema, **style).feed(text.encode()).bans(token.encode())


@pytest.mark.parametrize(
    ("schema", "text", "banned", "free"),
    [
        ({}, '{"ab": 1, "a', 'b":', "bc"),
        ({}, '{"a": 1,', ' "a"', ' "a'),
        ({}, '{"a": "x', '", "a"', '", "b"'),
        ({}, '{"a": {"b": 1}, "', 'a"', 'b"'),
        ({}, '{"\\"": "{\\\\", "', '\\""', '"'),
        (set_of(STR), '["a', '", "a"', '", "b"'),
        (set_of({"type": "integer"}), "[1, 2", ", 1]", ", 10"),
        (set_of({"type": "number"}), "[1.50, 1.5", "]", "1"),
        (set_of({"type": "number"}), "[1, 1.0", ",", "5"),
        (set_of({"type": "number"}), "[10, 1e1", "]", "1"),
        (set_of({"type": "number"}), "[10, 100", ", 10]", "e"),
        (set_of({"type": "integer"}), "[\n  1,\n  1", "\n", "0"),
        (set_of(STR), '["é/", "\\u00E9\\/', '"', "a"),
        ({}, '{"\\u0061": 1,\n  "a', '"', "a"),
        (set_of({"enum": ["red", "rose", "blue"]}), '["red", "r', "e", "o"),
        (set_of({"enum": ["red", "rose", "blue"]}), '["red", "rose", "', "r", "b"),
        (set_of({"format": "date"} | STR), '["2024-01-01", "2024-01-0', "1", "2"),
        (set_of({}), '[{"a": 1, "b": 2}, {"b": 2, "a": 1', "}", ","),
        (set_of({}), '[[1.0, "x"], [1, "x"', "]", ","),
    ],
)
def test_a_token_that_leads_only_to_a_duplicate_is_banned(schema, text, banned, free):
    assert bans(schema, text, banned)
    assert not bans(schema, text, free)


def test_only_sets_are_held_to_be_unique():
    texts = Texts({"properties": {"set": set_of(STR), "list": {"items": STR}}})
    assert texts.allows('{"set": ["a", "b"], "list": ["a", "a"]}')
    assert not texts.allows('{"set": ["a", "a"]}')
    assert not texts.plan.withhold


def test_a_branch_does_not_lend_its_rules_to_another():
    texts = Texts({"anyOf": [set_of(STR), {"items": STR, "minItems": 2}]})
    assert texts.allows('["a", "a"]') and texts.plan.withhold
    assert Texts({"anyOf": [{}, {"propertyNames": {"pattern": "^.$"}}]}).allows('{"a": 2, "ab": 3}')


def test_an_earlier_state_is_not_changed_by_later_text():
    before = guard_of(set_of({"enum": ["a", "b", "c"]})).feed(b'["a"')
    assert all(map(before.feed(b', "b", "').bans, [b"a", b"b"]))
    assert not before.feed(b', "c", "').bans(b"b")


@pytest.fixture(scope="module")
def spanning_tokens():
    spans = b'",|", "|","|":|": "|"]|"}|},|],|, | "|,"|a"|b",|1,|0]|.0|true|ab|{"|["'.split(b"|")
    tokens = [*[bytes([byte]) for byte in range(256)], *spans, b"<|eos|>"]
    return Vocabulary.from_table(TokenTable(tokens, [len(tokens) - 1], len(tokens) - 1))


FLAGS = {"type": "object", "properties": {"a": {"type": "boolean"}, "b": {"enum": [1, 1.5]}}}
CROWDED = [
    set_of({"enum": ["a", "ab", "b", 1, 10, True, None]}, 7),
    set_of({"type": "integer", "minimum": -3, "maximum": 12}, 14),
    set_of({"type": "number", "multipleOf": 0.25, "minimum": 0, "maximum": 2}, 8),
    set_of({"type": "number", "minimum": 0, "maximum": 1}, 6),
    set_of(STR | {"pattern": "^[ab]{1,2}$"}, 5),
    set_of(STR | {"maxLength": 1}, 5),
    set_of(FLAGS, 8),
    set_of(set_of(STR), 3),
    {"type": "array", "prefixItems": [{"type": "boolean"}] * 2, "uniqueItems": True, "minItems": 3},
    {"type": "object", "propertyNames": {"pattern": "^[a-c]{2}$"}, "minProperties": 8},
    {"type": "object", "additionalProperties": {"const": 1}, "minProperties": 6},
]


@pytest.mark.parametrize("schema", CROWDED, ids=json.dumps)
@pytest.mark.parametrize(
    "style", [{}, {"disable_any_whitespace": True}, {"whitespace_pattern": " ?"}], ids=str
)
def test_a_repetitive_writer_meets_no_duplicate_and_no_dead_end(schema, style, spanning_tokens):
    texts = Texts(schema, spanning_tokens, **style)
    written = [texts.walk(Random(seed), 600, seed % 4 / 4, plain=True) for seed in range(12)]
    assert any(written)
    for text in filter(None, written):
        schema_checker(texts.source)(text)

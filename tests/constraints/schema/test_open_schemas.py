"""Valid values that a schema does not spell out: free keys, null, and keys of several branches."""

import json
from itertools import product
from random import Random

import pytest
from jsonschema import Draft202012Validator

from support.texts import Texts
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.constraints.schema.document import META_SCHEMAS
from triton_stencil.errors import InvalidRequest, Violation

INT, STR, NULLABLE = {"type": "integer"}, {"type": "string"}, {"nullable": True}
EMPTY = {"type": "object", "properties": {}}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def optional(**properties):
    return {"type": "object", "properties": properties}


def passes(schema, value):
    try:
        schema_checker(json.dumps(schema))(json.dumps(value))
    except Violation:
        return False
    return True


def assert_written(schema, wanted, unwanted, **style):
    texts = Texts(schema, **style)
    assert [value for value in wanted + unwanted if texts.allows_value(value)] == wanted
    assert all(passes(schema, value) for value in wanted)
    assert not texts.plan.withhold


@pytest.mark.parametrize(
    ("inner", "is_open"),
    [
        (EMPTY, True),
        ({"$ref": "#/$defs/empty"}, True),
        ({"anyOf": [EMPTY, {"type": "null"}]}, True),
        ({"allOf": [EMPTY, EMPTY]}, True),
        (EMPTY | {"additionalProperties": False}, False),
        ({"allOf": [EMPTY, optional(a=INT)]}, False),
    ],
)
def test_empty_properties_are_open_only_below_the_root(inner, is_open):
    definitions = {"$defs": {"empty": EMPTY}}
    nested = record(x=inner) | definitions
    assert Texts(nested).allows_value({"x": {"free": 1}}) == is_open
    assert_written(nested, [{"x": {}}], [{"x": {"free": 1}}], disable_additional_properties=True)
    assert_written(inner | definitions, [{}], [{"free": 1}])


def test_empty_properties_at_the_root_may_still_invite_keys():
    assert_written(EMPTY | {"additionalProperties": INT}, [{"free": 1}], [{"free": ""}])


ONE = {"$ref": "#/definitions/one"}


@pytest.mark.parametrize("draft", META_SCHEMAS.values())
@pytest.mark.parametrize(
    "inner",
    [
        INT | {"maximum": 1} | NULLABLE,
        {"type": ["integer", "boolean"], "enum": [1]} | NULLABLE,
        ONE | NULLABLE,
        {"allOf": [ONE]} | NULLABLE,
        {"allOf": [ONE, NULLABLE]},
        {"anyOf": [ONE, STR]} | NULLABLE,
        {"oneOf": [ONE, STR]} | NULLABLE,
        {"oneOf": [ONE | NULLABLE, STR | NULLABLE]},
        {"oneOf": [{"$ref": "#/components/schemas/default"}, {"type": "null"}]},
        {"$ref": "#/components/schemas/default"},
    ],
)
def test_nullable_adds_null_and_nothing_else(inner, draft):
    schema = record(x=inner, y=ONE) | {
        "$schema": draft,
        "definitions": {"one": {"enum": [1]}},
        "components": {"schemas": {"default": {"enum": [1]} | NULLABLE}},
    }
    wrong = [{"x": 2, "y": 1}, {"x": 1, "y": None}]
    assert_written(schema, [{"x": None, "y": 1}, {"x": 1, "y": 1}], wrong)
    assert not any(passes(schema, value) for value in wrong)


@pytest.mark.parametrize(
    ("schema", "wanted", "unwanted"),
    [
        (INT | {"nullable": False}, 1, None),
        (optional(nullable=True), {"nullable": 1}, None),
        ({"const": NULLABLE}, NULLABLE, None),
        (record(a=INT | NULLABLE, b=INT), {"a": None, "b": 1}, {"a": 1, "b": None}),
        ({"allOf": [INT | NULLABLE, INT]}, 1, None),
        ({"not": INT | NULLABLE}, "", None),
        (record(next={"$ref": "#"}) | NULLABLE, {"next": {"next": None}}, {"next": 1}),
        ({"$ref": "#/$defs/a%20b/items", "$defs": {"a b": {"items": INT} | NULLABLE}}, 1, None),
        ({"$ref": "#it", "$defs": {"n": {"$anchor": "it"} | INT | NULLABLE}}, None, ""),
        ({"$ref": "n#/items", "$defs": {"n": {"$id": "n", "items": INT} | NULLABLE}}, 1, None),
        (
            {"allOf": [optional(a=INT) | NULLABLE], "unevaluatedProperties": False},
            {"a": 1},
            {"b": 1},
        ),
    ],
)
def test_nullable_reaches_only_its_own_subschema(schema, wanted, unwanted):
    assert_written(schema, [wanted], [unwanted])
    assert not passes(schema, unwanted)


def test_errors_under_nullable_name_the_places_that_the_user_wrote():
    schema = record(a={"$ref": "#/$defs/a"} | NULLABLE, b={"anyOf": [INT, STR]} | NULLABLE)
    schema |= NULLABLE | {"$defs": {"a": {"items": {"maximum": 3} | NULLABLE} | NULLABLE}}
    check = schema_checker(json.dumps(schema))
    with pytest.raises(Violation, match=r"#/a/0 breaks `maximum` at #/\$defs/a/items/maximum:"):
        check('{"a": [4], "b": 1}')
    with pytest.raises(Violation, match="#/b breaks `anyOf` at #/properties/b/anyOf:"):
        check('{"a": [], "b": []}')
    with pytest.raises(InvalidRequest, match="#/properties/a/minLength"):
        schema_checker(json.dumps(record(a={"minLength": -1} | NULLABLE)))


def test_nullable_too_deep_to_check_is_refused_at_once():
    schema = INT
    for _ in range(70):
        schema = record(a=schema) | NULLABLE
    with pytest.raises(InvalidRequest, match=r"nullable.*\$defs"):
        Texts(schema)


CAT, DOG = record(kind={"const": "cat"}, lives=INT), record(kind={"const": "dog"}, breed=STR)
MIXES = {
    "anyOf": (
        {"anyOf": [record(a=INT), record(b=INT)]},
        [{"a": 1, "b": 2}, {"a": 1, "b": "x"}],
        [{"a": 1, "c": 2}, {"a": "x", "b": "x"}],
    ),
    "oneOf": (
        {"oneOf": [record(a=INT, b=INT), record(c=INT, d=INT)]},
        [{"a": 1, "b": 2, "c": 3}],
        [{"a": 1, "b": 2, "c": 3, "d": 4}],
    ),
    "oneOf does not lead to a value of the wrong type": (
        {"oneOf": [record(a=INT), record(b=INT)]},
        [{"a": 1}, {"b": 1}],
        [{"a": 1, "b": 2}, {"a": 1, "b": "2"}],
    ),
    "oneOf of many branches": (
        {"oneOf": [record(**{key: INT, key * 2: INT}) for key in "abcdef"]},
        [{"a": 1, "aa": 2, "c": 3, "ff": 4}],
        [{"a": 1, "aa": 2, "c": 3, "cc": 4}],
    ),
    "then and else": (
        record(n=INT)
        | {"if": record(n={"minimum": 5}), "then": optional(a=INT), "else": optional(b=INT)},
        [{"n": 9, "a": 1, "b": 2}, {"n": 0, "a": 1, "b": 2}],
        [{"n": 9, "a": "x"}, {"n": 0, "c": 1}],
    ),
    "dependentSchemas": (
        optional(n=INT) | {"dependentSchemas": {"a": record(b=INT)}},
        [{"b": "x"}, {"a": 1, "b": 2}],
        [{"a": 1, "b": "x"}],
    ),
    "a branch that forbids other keys": (
        {"anyOf": [record(a=INT) | {"additionalProperties": False}, record(b=INT)]},
        [{"a": 1, "b": 2}],
        [{"a": 1, "b": "x"}],
    ),
    "only some branches share a constant": (
        {"anyOf": [CAT, DOG, record(kind={"enum": ["cat", "lynx"]}, wild=INT)]},
        [{"kind": "cat", "lives": 9, "wild": 1}],
        [{"kind": "cat", "lives": 9, "breed": ""}, {"kind": "dog", "breed": "", "wild": 1}],
    ),
    "very many branches": (
        {"anyOf": [record(**{f"k{n}": INT}) for n in range(100)]},
        [{"k0": 1, "k99": 2}, {"k98": 1, "k99": 2}],
        [{"k99": "x"}],
    ),
    "one key as two witnesses": (
        {"allOf": [{"not": {"additionalProperties": {word: 5}}} for word in ("minimum", "const")]},
        [{"a": 1}],
        [{"a": 6}],
    ),
}


@pytest.mark.parametrize(("schema", "wanted", "unwanted"), MIXES.values(), ids=MIXES)
def test_keys_of_several_branches(schema, wanted, unwanted):
    assert_written(schema, wanted, unwanted)


def test_closing_every_object_keeps_a_mixed_key_to_its_declared_value():
    schema = {"anyOf": [record(a=INT), record(b=optional(c=INT))]}
    wanted, unwanted = {"a": 1, "b": {"c": 1}}, {"a": 1, "b": {"free": 1}}
    assert_written(schema, [wanted], [unwanted], disable_additional_properties=True)


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize("required", [["kind"], []])
def test_branches_that_a_constant_tells_apart_keep_their_own_keys(keyword, required):
    branches = [CAT | {"required": [*required, "lives"]}, DOG | {"required": [*required, "breed"]}]
    cat = {"kind": "cat", "lives": 9}
    assert_written({keyword: branches}, [cat], [cat | {"breed": ""}])


def test_too_many_overlaps_leave_unevaluated_keys_to_the_final_check():
    union = {"anyOf": [record(**{key: INT}) for key in "abcdefgh"]}
    texts = Texts(union | {"unevaluatedProperties": False})
    assert texts.allows_value({"a": 1, "g": 2, "h": 3})
    assert texts.plan.withhold
    assert not Texts(record(x=union) | {"unevaluatedProperties": False}).plan.withhold


@pytest.mark.parametrize("seed", range(4))
def test_a_value_of_declared_keys_is_written_exactly_if_it_is_valid(seed):
    random, types = Random(seed), {"a": INT, "b": STR, "c": INT, "d": STR}
    members = [[{}, {key: 1 if types[key] is INT else "x"}] for key in types]
    values = [a | b | c | d for a, b, c, d in product(*members)]

    def branch(key):
        keys = dict.fromkeys([key, random.choice("abcd")])
        return optional(**{k: types[k] for k in keys}) | {"required": [key]}

    for _ in range(10):
        a, b, c, d = map(branch, random.sample("abcd", 4))
        schema = random.choice(
            [
                {"anyOf": [a, b, c, d]},
                {"oneOf": [a, b, c, d]},
                {"anyOf": [a, {"oneOf": [b, c]}, d]},
                {"allOf": [{"anyOf": [a, b]}, {"anyOf": [c, d]}]},
                {
                    "anyOf": [a, d],
                    "dependentSchemas": {b["required"][0]: c | {"properties": types}},
                },
            ]
        )
        texts = Texts(schema) if any(map(Draft202012Validator(schema).is_valid, values)) else None
        for value in values if texts else ():
            valid = Draft202012Validator(schema).is_valid(value)
            assert texts.allows_value(value) == valid, (json.dumps(schema), value)

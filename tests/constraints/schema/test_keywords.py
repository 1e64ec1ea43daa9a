"""For each keyword: texts that can be written, and near misses that cannot."""

import datetime
import json
import uuid
from enum import Enum
from random import Random
from typing import Annotated, Literal

import pydantic
import pytest

from support.texts import Texts
from triton_stencil.constraints.schema import schema_checker

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INT, STR, BOOL = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def optional(*keys):
    return {"type": "object", "properties": dict.fromkeys(keys, INT)}


CASES = {
    "overlapping oneOf": (
        {"oneOf": [INT | {"minimum": 1, "maximum": 6}, INT | {"minimum": 4, "maximum": 9}]},
        [1, 3, 7, 9],
        [0, 4, 6, 10],
    ),
    "oneOf of required keys": (
        optional("a", "b") | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "anyOf of optional keys": (
        {"anyOf": [optional("a"), optional("b")]},
        [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}],
        [{"c": 1}],
    ),
    "not": (
        STR | {"not": {"anyOf": [{"const": "x"}, {"pattern": "^a"}]}},
        ["xx", "ba"],
        ["x", "ab"],
    ),
    "not a format": (STR | {"not": {"format": "date"}}, ["soon"], ["2024-01-01"]),
    "not an integer": ({"type": "number", "not": INT}, [0.5, -10.25], [1, 2.0]),
    "if": (
        record(kind={"enum": ["a", "b"]}, size={})
        | {"if": record(kind={"const": "a"}), "then": record(size=INT), "else": record(size=STR)},
        [{"kind": "a", "size": 1}, {"kind": "b", "size": "1"}],
        [{"kind": "a", "size": "1"}, {"kind": "b", "size": 1}],
    ),
    "many ifs": (
        optional("n")
        | {
            "allOf": [
                {"if": {"properties": {"k": {"const": f"k{n}"}}}, "then": record(n={"const": n})}
                for n in range(30)
            ]
        },
        [{"n": 7, "k": "k7"}, {"n": 7, "k": "other"}],
        [{"n": 8, "k": "k7"}, {"n": 7}],
    ),
    "independent ifs": (
        optional(*"abcdefgh")
        | {
            "allOf": [
                {"if": record(**{k: {"const": 1}}), "then": record(**{k * 2: STR})}
                for k in "abcdefgh"
            ]
        },
        [{}, {"a": 1, "b": 2, "h": 1, "aa": "", "hh": ""}],
        [{"a": 1, "h": 1, "aa": ""}],
    ),
    "dependencies": (
        DRAFT7
        | optional("a", "b", "c")
        | {"dependencies": {"a": ["b"], "c": record(a={"const": 0})}},
        [{}, {"b": 1}, {"a": 1, "b": 1}, {"a": 0, "b": 1, "c": 1}],
        [{"a": 1}, {"a": 1, "b": 1, "c": 1}],
    ),
    "property counts": (
        optional("a", "b", "c") | {"minProperties": 1, "maxProperties": 2},
        [{"c": 1}, {"a": 1, "c": 1}],
        [{}, {"a": 1, "b": 1, "c": 1}],
    ),
    "overlapping patternProperties": (
        {"patternProperties": {"^a": INT, "z$": {"minimum": 5}}, "additionalProperties": False},
        [{"a": 1, "az": 5, "z": "text"}],
        [{"az": 1}, {"az": "text"}, {"b": 1}],
    ),
    "propertyNames": ({"propertyNames": {"enum": ["x", "y"]}}, [{"x": 1, "y": 2}], [{"z": 1}]),
    "undeclared keys": (
        optional("a") | {"required": ["b"]},
        [{"a": 1, "b": []}],
        [{"b": 1, "c": 1}],
    ),
    "undeclared keys after a merge": (
        {"allOf": [{"$ref": "#/$defs/A"}, record(b=INT)], "$defs": {"A": record(a=INT)}},
        [{"a": 1, "b": 2}],
        [{"a": 1, "b": 2, "c": 3}],
    ),
    "invited keys": (
        optional("a") | {"additionalProperties": STR},
        [{"a": 1, "b": ""}],
        [{"a": ""}],
    ),
    "keys that only a count asks for": (
        optional("a") | {"minProperties": 2},
        [{"a": 1, "b": 1}],
        [{}],
    ),
    "unevaluatedProperties": (
        {"allOf": [optional("a")], "unevaluatedProperties": BOOL},
        [{"a": 1, "b": True}],
        [{"a": 1, "b": 1}],
    ),
    "tuple": ({"prefixItems": [INT, STR], "items": False}, [[], [1, "a"]], [["a"], [1, "a", 2]]),
    "old tuple without $schema": ({"items": [INT], "additionalItems": STR}, [[1, "a"]], [[1, 1]]),
    "contains": (
        {"items": INT, "contains": {"const": 7}, "minContains": 2, "maxContains": 3},
        [[7, 1, 7], [7, 7, 7, 1]],
        [[7], [7, 7, 7, 7]],
    ),
    "draft 4 bounds": (DRAFT4 | {"minimum": 0, "exclusiveMinimum": True}, [0.01], [0]),
    "beside $ref in draft 7": (
        DRAFT7 | {"$ref": "#/definitions/n", "maximum": 3, "definitions": {"n": INT}},
        [3],
        [4],
    ),
    "recursion": (
        record(children={"type": "array", "items": {"$ref": "#"}}),
        [{"children": [{"children": []}]}],
        [{"children": [{}]}],
    ),
    "anchors and identifiers": (
        {"items": {"$ref": "n.json#it"}, "$defs": {"n": {"$id": "n.json", "$anchor": "it"} | INT}},
        [[1]],
        [["1"]],
    ),
    "unescaped $ref": ({"$ref": "#/$defs/Größe[a b]", "$defs": {"Größe[a b]": INT}}, [1], ["1"]),
    "meta-schema": ({"$ref": DRAFT7["$schema"]}, [{"type": "null"}], [{"type": "int"}]),
    "look-ahead": (STR | {"pattern": r"^(?!0\d)\d{1,3}$"}, ["0", "105"], ["05"]),
    "unanchored pattern": (STR | {"pattern": "b", "maxLength": 3}, ["abc"], ["a", "abcd"]),
    "length in characters": (STR | {"minLength": 2, "maxLength": 2}, ["\n😀", "\x01\x7f"], ["😀"]),
    "constants stay text": (
        record(**{'"/\\\n\x7f %json': {"enum": ["/.*/", {"b": [1], "a": None}]}}),
        [{'"/\\\n\x7f %json': "/.*/"}, {'"/\\\n\x7f %json': {"b": [1], "a": None}}],
        [{'"/\\\n\x7f %json': "x"}],
    ),
    "annotations": (STR | {"format": "colour", "x-guidance": {"lenient": 1}}, ["any"], [1]),
    "optional key that nothing fits": (
        optional("a") | {"properties": {"a": {"enum": []}}},
        [{}],
        [{"a": 1}],
    ),
    "Pydantic's Decimal": (
        {"anyOf": [{"type": "number"}, STR | {"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}]},
        [1.5, "-1.50"],
        ["", "+.", "one"],
    ),
    "Zod": (
        DRAFT7
        | record(
            pair={"type": "array", "minItems": 2, "maxItems": 2, "items": [STR, INT]},
            note={"anyOf": [{"anyOf": [{"not": {}}, STR]}, {"type": "null"}]},
            counts={"type": "object", "propertyNames": STR, "additionalProperties": INT},
            again={"$ref": "#/properties/pair"},
            age=INT | {"exclusiveMinimum": 0, "maximum": 9007199254740991},
        ),
        [{"pair": ["a", 1], "note": None, "counts": {"x": 1}, "again": ["b", 2], "age": 30}],
        [{"pair": ["a", 1], "note": None, "counts": {"x": 1}, "again": ["b", 2], "age": 0}],
    ),
}


@pytest.mark.parametrize(("schema", "wanted", "unwanted"), CASES.values(), ids=CASES)
def test_keyword(schema, wanted, unwanted):
    texts = Texts(schema)
    assert [value for value in wanted if not texts.allows_value(value)] == []
    assert [value for value in unwanted if texts.allows_value(value)] == []
    has_regex_format = schema is CASES["meta-schema"][0]
    assert texts.plan.withhold == has_regex_format
    walks = 0 if has_regex_format else 5
    check = schema_checker(texts.source)
    for text in filter(None, [texts.walk(Random(seed), 300) for seed in range(walks)]):
        check(text)


def test_what_pydantic_emits_is_read_back_by_pydantic():
    class Cat(pydantic.BaseModel):
        kind: Literal["cat"]
        lives: int = pydantic.Field(ge=1, le=9)

    class Dog(pydantic.BaseModel):
        kind: Literal["dog"]
        friend: "Dog | None" = None

    class Home(pydantic.BaseModel):
        pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
        size: Enum("Size", {"small": "s", "large": "l"})
        tags: set[str] = pydantic.Field(min_length=2)
        rooms: dict[str, int]
        corner: tuple[float, float]
        since: datetime.date
        seen: datetime.datetime
        key: uuid.UUID

    texts = Texts(Home.model_json_schema())
    assert not texts.plan.withhold
    for seed in range(10):
        text = texts.walk(Random(seed))
        assert len(Home.model_validate_json(text).tags) == len(json.loads(text)["tags"])


def test_a_back_reference_is_left_to_the_final_check():
    plan = Texts(record(twice=STR | {"pattern": r"^(.)\1$"})).plan
    assert plan.withhold
    assert plan.notes[0].startswith("#/properties/twice:")


def test_a_plan_asks_only_for_what_it_needs():
    closed = Texts(record(a=INT, b=STR)).plan
    assert (closed.guard, closed.keys, closed.notes) == (None, (), ())
    assert Texts(optional("z", "a")).plan.keys == ("z", "a")
    assert Texts({"type": "object"}).plan.guard

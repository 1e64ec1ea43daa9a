"""Random schemas, judged by python-jsonschema. STENCIL_FUZZ_ROUNDS asks for more of them."""

import json
import os
from fractions import Fraction
from random import Random

import pytest
from jsonschema import Draft202012Validator

from support.texts import Texts
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.errors import InvalidRequest

ROUNDS = int(os.environ.get("STENCIL_FUZZ_ROUNDS", "6"))
KEYS = ["a", "b", "ab", 'c"']
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 6, 0.5, -2.25, "", "a", "b", "ab", "ba", "\né"]
PATTERNS = ["^a", "b$", "^[ab]{1,2}$", "a", "^(?!a)", "^.$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(random, depth=2):
    kind = random.random()
    if depth == 0 or kind < 0.5:
        return random.choice(SCALARS)
    if kind < 0.72:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    return {
        key: random_value(random, depth - 1) for key in random.sample(KEYS, random.randrange(4))
    }


def random_schema(random, depth, inside=False):
    if random.random() < 0.06:
        return random.random() < 0.7
    if inside and random.random() < 0.06:
        return {"$ref": "#"}

    def same():
        return random_schema(random, depth - 1, inside)

    def part():
        return random_schema(random, depth - 1, inside=True)

    def some(make):
        return [make() for _ in range(random.randint(1, 3))]

    def keys():
        return random.sample(KEYS, random.randint(1, 2))

    def small():
        return random.randrange(4)

    def bound():
        return random.choice([-2.25, -1, 0, 0.5, 1, 3, 10])

    families = [
        {
            "enum": lambda: some(lambda: random_value(random)),
            "const": lambda: random_value(random),
            "type": lambda: random.sample(TYPES, 2),
        },
        {
            **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound),
            "multipleOf": lambda: random.choice([2, 3, 0.5, 0.25]),
            "type": lambda: random.choice(["integer", "number"]),
        },
        {
            **dict.fromkeys(["minLength", "maxLength"], small),
            "pattern": lambda: random.choice(PATTERNS),
            "type": lambda: "string",
        },
    ]
    arrays = {
        **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], small),
        **dict.fromkeys(["items", "contains", "unevaluatedItems"], part),
        "prefixItems": lambda: some(part),
        "uniqueItems": lambda: True,
        "type": lambda: "array",
    }
    objects = {
        **dict.fromkeys(["minProperties", "maxProperties"], small),
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], part),
        "propertyNames": lambda: random_schema(random, 0),
        "properties": lambda: {key: part() for key in keys()},
        "patternProperties": lambda: {random.choice(PATTERNS): part()},
        "required": keys,
        "dependentRequired": lambda: {key: keys() for key in keys()},
        "dependentSchemas": lambda: {key: same() for key in keys()},
        "type": lambda: "object",
    }
    logic = {
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: some(same)),
        **dict.fromkeys(["not", "if", "then", "else"], same),
    }
    family = random.choice(families + [arrays, objects, objects] * 2 if depth else families)
    schema = {word: family[word]() for word in random.sample(list(family), random.randint(1, 3))}
    if depth and random.random() < 0.6:
        schema |= {word: logic[word]() for word in random.sample(list(logic), random.randint(1, 3))}
    return schema


def inviting(schema):
    """The same schema, but one that has undeclared keys written."""
    if isinstance(schema, list):
        return [inviting(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    invitation = {"patternProperties": {"^never$": {}}} if "properties" in schema else {}
    return invitation | {keyword: inviting(value) for keyword, value in schema.items()}


def exactly(text):
    def number(digits):
        return int(value) if (value := Fraction(digits)).denominator == 1 else value

    return json.loads(text, parse_float=number)


def served(schema):
    try:
        return Texts(schema)
    except InvalidRequest as error:
        assert "no value can satisfy" in str(error), json.dumps(schema)
        return None


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_whatever_is_written_is_valid(seed):
    random, checked = Random(seed), 0
    for _ in range(60):
        schema = random_schema(random, 2)
        texts = served(schema)
        if texts is None or texts.plan.withhold:
            continue
        candidates = [json.dumps(random_value(random), ensure_ascii=False) for _ in range(20)]
        walks = [texts.walk(random, limit=200, greedy=greedy) for greedy in (0, 0, 0.9)]
        for text in [*filter(texts.allows, candidates), *filter(None, walks)]:
            validator = Draft202012Validator(exactly(texts.source))
            assert validator.is_valid(exactly(text)), (texts.source, text)
            checked += 1
    assert checked > 200


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_valid_values_can_be_written(seed):
    random, valid, lost = Random(f"valid {seed}"), 0, []
    for _ in range(60):
        schema = inviting(random_schema(random, 2))
        values = [random_value(random) for _ in range(20)]
        texts = served(schema)
        for value in filter(Draft202012Validator(schema).is_valid, values):
            valid += 1
            assert texts, (json.dumps(schema), value)
            if not texts.allows_value(value):
                lost.append((json.dumps(schema), json.dumps(value)))
    assert len(lost) < valid / 50, lost


JUNK = [None, True, -1, 1.5, "", "x", "#", "#/x", "#a", "(", [], [1], ["a"], [{}], {}, {"a": 1}]
DRAFTS = [f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 6, 7)] + ["unknown"]
RARER_WORDS = ["$ref", "$id", "id", "$dynamicRef", "$recursiveRef", "format", "dependencies"]


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_malformed_schema_is_refused_or_served_and_checkable(seed):
    random, refusals = Random(f"junk {seed}"), 0
    for _ in range(150):
        broken = random_schema(random, 1)
        broken = broken if isinstance(broken, dict) else {}
        broken[random.choice([*broken, *RARER_WORDS])] = random.choice(JUNK)
        schema = random.choice([broken, {"$ref": "#/x", "x": broken}, {"not": broken}])
        schema["$schema"] = random.choice(DRAFTS)
        try:
            texts = Texts(schema)
        except InvalidRequest:
            refusals += 1
            continue
        if not texts.plan.withhold and (text := texts.walk(random, limit=100)):
            schema_checker(texts.source)(text)
    assert 0 < refusals < 150

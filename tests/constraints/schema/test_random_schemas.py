"""Random schemas, judged by python-jsonschema. STENCIL_FUZZ_ROUNDS asks for more of them."""

import json
import os
from random import Random

import pytest
from jsonschema import Draft202012Validator

from support.random_schemas import exactly, random_schema, random_value
from support.texts import Texts
from triton_stencil.constraints.schema import schema_checker
from triton_stencil.errors import InvalidRequest

ROUNDS = int(os.environ.get("STENCIL_FUZZ_ROUNDS", "6"))


def inviting(schema):
    """The same schema, but one that has undeclared keys written."""
    if isinstance(schema, list):
        return [inviting(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    invitation = {"patternProperties": {"^never$": {}}} if "properties" in schema else {}
    return invitation | {keyword: inviting(value) for keyword, value in schema.items()}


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

import json

import pytest

from triton_stencil.constraints.schema import schema_checker
from triton_stencil.errors import Violation

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "message"),
    [
        (
            {"properties": {"n": {"maximum": 3}}},
            '{"n": 3}',
            '{"n": 4}',
            "at #/n breaks `maximum` at #/properties/n/maximum",
        ),
        ({}, '{"a": {"a": 1}}', '[{"a": 1, "\\u0061": 2}]', '"a" twice'),
        ({}, "1", "NaN", "JSON"),
        ({}, "[1]", "[1", "JSON"),
        ({"multipleOf": 0.01}, "0.07", "0.075", "multipleOf"),
        ({"uniqueItems": True}, "[1, true]", "[1, 1.0]", "uniqueItems"),
        ({"format": "date"}, '"2024-02-29"', '"2024-02-30"', "format"),
        (DRAFT4 | {"format": "uuid"}, '"00000000-0000-0000-0000-000000000000"', '"0"', "format"),
        ({"pattern": r"^(.)\1$"}, '"aa"', '"ab"', "`pattern` at #/pattern"),
        ({"pattern": "^(?=(a+)+$)"}, '"aaa"', f'"{"a" * 500}b"', "pattern"),
    ],
)
def test_check(schema, good, bad, message):
    check = schema_checker(json.dumps(schema))
    check(good)
    with pytest.raises(Violation, match=message):
        check(bad)

import json
from fractions import Fraction
from random import Random

import pytest
from constraints.schema.texts import Texts

from triton_stencil.constraints.schema import schema_checker
from triton_stencil.constraints.schema.formats import FORMATS


@pytest.mark.parametrize("seed", range(40))
def test_numbers_are_exactly_those_in_range_and_on_the_step(seed):
    random = Random(seed)
    low, high = sorted(random.sample(range(-1300, 1300), 2))
    low, high = Fraction(low - 2000 * (seed % 2), 100), Fraction(high + 800, 100)
    step = random.choice(["0.01", "0.25", "0.3", "1", "7"])
    strict = random.random() < 0.5
    schema = {
        "exclusiveMinimum" if strict else "minimum": float(low),
        "exclusiveMaximum" if strict else "maximum": float(high),
    }
    texts = Texts(schema | ({} if step == "0.01" else {"multipleOf": float(step)}))
    edges = [int(edge * 100) + shift for edge in (low, high) for shift in (-1, 0, 1)]
    for value in [Fraction(n, 100) for n in [*range(-2000, 2200, 25), *edges]]:
        inside = low < value < high if strict else low <= value <= high
        text = f"{float(value):g}"
        assert texts.allows(text) == (inside and value % Fraction(step) == 0), text


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        (
            {"type": "number"},
            ["6.02e23", "-0.001", "10.0"],
            ["1" * 21, "0." + "1" * 21, "1e999", "-0"],
        ),
        ({"type": "integer"}, [str(2**64)], ["1" * 21, "01"]),
        ({"minimum": 0}, ["1e-07"], ["-1e-07"]),
        ({"exclusiveMaximum": 1}, ["0.999"], ["0." + "9" * 17, "1.0"]),
        ({"type": "integer", "minimum": 1e30}, [str(10**30)], [str(10**30 - 1)]),
        ({"exclusiveMinimum": 0, "maximum": 1e-30}, ["0." + "0" * 29 + "1"], ["0"]),
        ({"minimum": 5e-324, "maximum": 1.7976931348623157e308}, ["0.5", "123"], ["0"]),
        ({"multipleOf": 1024}, ["1048576"], ["1000"]),
        ({"multipleOf": 1000003, "minimum": 1}, ["3000009"], ["0", "3000008"]),
    ],
)
def test_digits(schema, allowed, refused):
    texts = Texts(schema)
    assert list(filter(texts.allows, allowed + refused)) == allowed


@pytest.mark.parametrize("name", FORMATS)
def test_every_written_string_has_its_format(name):
    for schema in {"format": name}, {"not": {"format": name}}:
        if FORMATS[name].outer == ".*" and "not" in schema:
            continue
        texts = Texts({"type": "string"} | schema)
        written = {texts.walk(Random(seed), 300, seed % 2 / 2) for seed in range(40)} - {None}
        assert len(written) > 3
        for text in written:
            schema_checker(texts.source)(text)


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("date", ["2024-02-29", "2000-02-29"], ["2024-02-30", "1900-02-29", "2023-04-31"]),
        ("date-time", ["2024-01-31T23:59:59.5+01:00"], ["2024-01-31T24:00:00Z"]),
        ("duration", ["P1Y2M3DT4H", "PT30S"], ["P", "PT1D"]),
        ("email", ["first.last+tag@mail.example.org"], ["a..b@example.org"]),
        ("uri", ["https://example.org:80/a%20b?c=d#e", "urn:a:b", "file:///x"], ["/x", "a:%"]),
        ("ipv6", ["::1", "2001:db8::8a2e:370:7334"], ["1::2::3"]),
    ],
)
def test_formats(name, allowed, refused):
    texts = Texts({"format": name})
    assert [text for text in allowed + refused if texts.allows(json.dumps(text))] == allowed

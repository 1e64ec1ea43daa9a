import json
from fractions import Fraction
from random import Random

import pytest

from support.texts import Texts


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
        ({"type": "number"}, ["6.02e23", "-0.001", "10.0", "-0", "0." + "1" * 90], ["1e999", "1."]),
        (
            {"type": "integer"},
            [str(2**256), "3.0", "2.5e3", "12E+2"],
            ["1" * 161, "01", "2.5", "1.25e1"],
        ),
        ({"minimum": 0}, ["1e-07"], ["-1e-07"]),
        ({"minimum": 0, "maximum": 1}, ["1e-8", "1E0", "0.0e+00", "85e-2"], ["1.1e0", "1e1", "85"]),
        ({"exclusiveMaximum": 1}, ["0.999", "0." + "9" * 30], ["1.0", "10e-1"]),
        ({"type": "integer", "minimum": 1e30}, [str(10**30), "1e30"], [str(10**30 - 1), "9e29"]),
        ({"exclusiveMinimum": 0, "maximum": 1e-30}, ["0." + "0" * 29 + "1", "1e-31"], ["0"]),
        (
            {"minimum": 5e-324, "maximum": 1.7976931348623157e308},
            ["0.5", "123", "1e308"],
            ["0", "2e308"],
        ),
        ({"multipleOf": 1024}, ["1048576", "1.024e3"], ["1000", "1e3"]),
        ({"multipleOf": 0.01}, ["0.50", "1.2500", "5e-2"], ["0.125", "5e-3"]),
        ({"multipleOf": 1000003, "minimum": 1, "maximum": 1e7}, ["3000009"], ["0", "3000008"]),
        ({"enum": [1500, 0.25]}, ["1.5e3", "1500.0", "0.250", "25E-2"], ["15", "2.5"]),
    ],
)
def test_digits(schema, allowed, refused):
    texts = Texts(schema)
    assert list(filter(texts.allows, allowed + refused)) == allowed


def test_a_step_that_no_automaton_holds_is_left_to_the_final_check():
    texts = Texts({"multipleOf": 1000003})
    assert texts.plan.withhold and texts.allows(str(1000003 * 987654321))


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

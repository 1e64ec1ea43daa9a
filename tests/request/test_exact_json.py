import json
import random
from decimal import Decimal

import pytest

from triton_stencil import exact_json


def test_every_number_keeps_its_value():
    rng = random.Random(0)

    def digits():
        return str(rng.randrange(10 ** rng.choice([1, 7, 15, 17, 40])))

    for _ in range(5000):
        fraction = rng.choice(["", f".{digits()}"])
        exponent = rng.choice(["", f"e{rng.randint(-20, 20)}", f"E{rng.randint(-400, 400)}"])
        text = f'{{"a": [{rng.choice(["", "-"])}{digits()}{fraction}{exponent}, "1.5"]}}'
        written = exact_json.dumps(exact_json.loads(text))
        assert json.loads(written, parse_float=Decimal) == json.loads(text, parse_float=Decimal)


def test_ordinary_json_is_read_and_written_as_usual():
    text = '{"é": [0.1, 1.0, 1e-8, 0.30000000000000004, 2.50, -0.0, 7, null]}'
    assert repr(exact_json.loads(text)) == repr(json.loads(text))
    for options in ({}, {"ensure_ascii": False, "indent": 1}):
        value = json.loads(text)
        assert exact_json.dumps(value, **options) == json.dumps(value, **options)


@pytest.mark.parametrize("number", ["1e999999999", "1e-" + "9" * 30, "0." + "1" * 5000])
def test_a_number_too_long_to_compute_with_is_refused(number):
    with pytest.raises(ValueError, match="digits"):
        exact_json.loads(number)

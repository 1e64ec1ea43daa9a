import json

import pytest


def test_choices_stay_text(served):
    choices = ["", "a", "ab", "a", "a|b", '"\\', "\0", "\x7f", "\r\n", ".*", "😀", "\u2028", "%x"]
    choice = served("choice", json.dumps(choices))
    assert all(map(choice.allows, choices))
    assert not any(map(choice.allows, ["b", "abb", "x", "\n", "\0\0"]))
    assert set(choice.outputs(30)) <= set(choices)


def test_thousands_of_choices(served):
    choice = served("choice", json.dumps([f"item {number}" for number in range(20_000)]))
    assert choice.allows("item 1") and choice.allows("item 19999")
    assert not choice.allows("item 20000")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("[]", "at least one"),
        ('"a"', "a list"),
        ('["a", 1]', "/1: a choice must be a string"),
        ('["\\ud800"]', "/0: half of a surrogate pair"),
        ('["a",\n', "line 2, column 1"),
    ],
)
def test_bad_choices_are_refused(refusal, source, words):
    assert words in refusal("choice", source)

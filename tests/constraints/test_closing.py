"""Where an answer is cut and how it is closed. STENCIL_FUZZ_ROUNDS asks for more random cases."""

import json
import os
import re
from random import Random

import pytest
from jsonschema import Draft202012Validator

from support.random_schemas import exactly, random_schema, random_value
from support.schemas import record
from support.texts import Texts, byte_vocabulary, smol_vocabulary
from triton_stencil.constraints.closing.completer import Completer
from triton_stencil.constraints.closing.cuts import Cutter
from triton_stencil.constraints.compile import checker
from triton_stencil.constraints.samples import RandomWriter
from triton_stencil.constraints.schema.formats import FORMATS
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest

ROUNDS = int(os.environ.get("STENCIL_FUZZ_ROUNDS", "3"))
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def of_schema(schema):
    return Constraint("json", json.dumps(schema))


def closing(constraint, text=""):
    completer = Completer(constraint, byte_vocabulary())
    return completer.closing(completer.after(completer.start, text))


def cutter(constraint, text):
    """It has read the text in a real tokenizer's tokens."""
    vocabulary = smol_vocabulary()
    tokens = vocabulary.spell(text.encode())
    found = Cutter(Completer(constraint, vocabulary), vocabulary)
    found.read(tokens)
    return found, tokens


def applied(cut, tokens):
    return smol_vocabulary().text(tokens[: cut.kept] + cut.added).decode()


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (record(a=STRING, b=INTEGER), "", '{"a":"","b":0}'),
        (record(a=STRING, b=INTEGER), '{\n  "a": "x\\u00', '00","b":0}'),
        (
            record(a={"type": ["integer", "null"]}, b={"type": "boolean"}),
            "",
            '{"a":null,"b":false}',
        ),
        ({"type": "integer", "minimum": 100, "multipleOf": 7}, "1", "05"),
        ({"enum": ["negative", "no", "neutral"]}, '"neg', 'ative"'),
        ({"type": "string", "minLength": 5, "pattern": "end$"}, '"', 'xxend"'),
        ({"type": "array", "items": INTEGER, "minItems": 3}, "[12", ",0,0]"),
        ({"type": "array", "items": INTEGER, "minItems": 3, "uniqueItems": True}, "[0", ",1,2]"),
        (
            {"type": "array", "items": STRING, "minItems": 3, "uniqueItems": True},
            "[",
            '"","0","1"]',
        ),
        (
            {"properties": dict.fromkeys("abcd", INTEGER), "dependentRequired": {"a": ["d"]}},
            '{"a": 1',
            ',"d":0}',
        ),
        ({"anyOf": [record(next={"$ref": "#"}), record(end=INTEGER)]}, '{"next": ', '{"end":0}}'),
    ],
)
def test_the_closing_is_the_shortest(schema, text, expected):
    assert closing(of_schema(schema), text) == expected


@pytest.mark.parametrize("name", [name for name in FORMATS if not FORMATS[name].checked_later])
def test_every_format_can_be_filled_in(name):
    constraint = of_schema({"type": "string", "format": name})
    checker(constraint, byte_vocabulary())(closing(constraint))


def test_many_optional_keys_do_not_slow_the_search():
    schema = {"type": "object", "properties": {f"k{n}": INTEGER for n in range(50)}}
    schema["required"] = [f"k{n}" for n in range(0, 50, 5)]
    assert list(json.loads("{" + closing(of_schema(schema), "{"))) == schema["required"]


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_any_start_of_a_value_is_closed_within_any_budget_that_fits_one(seed):
    random, vocabulary, closed = Random(f"closing {seed}"), byte_vocabulary(), 0
    for _ in range(40):
        schema = random_schema(random, 2)
        try:
            texts = Texts(schema)
        except InvalidRequest:
            continue
        if texts.plan.withhold:
            continue
        completer, validator = (
            Completer(of_schema(schema), vocabulary),
            Draft202012Validator(exactly(texts.source)),
        )
        values = [json.dumps(random_value(random), separators=(",", ":")) for _ in range(10)]
        whole = [*filter(texts.allows, values), texts.walk(random, limit=80, plain=True)]
        shortest = completer.closing(completer.start)
        for text in filter(None, whole):
            # Only null and false are preferred to a value with fewer characters.
            assert len(re.sub("null|false", "0", shortest)) <= len(text), (schema, text)
            tokens, found = list(text.encode()), Cutter(completer, vocabulary)
            for room in sorted(random.sample(range(len(tokens) + 8), 4)):
                found.read(tokens[:room])
                cut = found.at_limit(0, room, may_go_on=False)
                assert cut or room < len(shortest.encode()), (schema, text, room)
                if cut:
                    answer = bytes(tokens[: cut.kept] + cut.added)
                    assert len(answer) <= room
                    assert texts.allows(answer.decode()), (schema, text, answer)
                    assert validator.is_valid(exactly(answer)), (schema, answer)
                    closed += 1
    assert closed > 100


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("regex", r"[a-z]+@[a-z]+\.(com|org)"),
        ("regex", r"(?=.*[A-Z])(?=.*\d)[A-Za-z0-9]{8,12}"),
        ("regex", r"(日本|é)+[^;]*; END"),
        ("choice", '["yes", "no", "yes, but"]'),
        ("gbnf", 'root ::= e "="\ne ::= e "+" t | t\nt ::= [0-9]+ | "(" e ")"'),
        ("lark", 'start: "[" (NAME | start)+ "]"\nNAME: /[a-z]+;/\n%ignore " "'),
        ("lark", 'start: "x=" %json {"type": "array", "minItems": 1} ";"'),
    ],
)
def test_other_constraints_are_closed_from_any_place(kind, source):
    constraint, vocabulary = Constraint(kind, source), byte_vocabulary()
    writer, check = RandomWriter(constraint, vocabulary), checker(constraint, vocabulary)
    completer = Completer(constraint, vocabulary)
    texts = [text for _ in range(5) if (text := writer.walk())]
    assert texts
    for text in texts:
        point = completer.start
        for end, character in enumerate(text[:60]):
            check(text[:end] + completer.closing(point))
            point = completer.after(point, character)


PEOPLE = {"type": "array", "items": record(name=STRING, age=INTEGER)}


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (record(note=STRING), '{"note": "one two three four', '{"note": "one two three"}'),
        ({"type": "array", "items": STRING}, '["one", "two", "three', '["one", "two"]'),
        (
            PEOPLE,
            '[{"name": "Ada", "age": 36}, {"name": "Grace Brewster Murray Hopper of New York',
            '[{"name": "Ada", "age": 36}]',
        ),
        (record(note=STRING), '{"note": "one 𝒳𝒳', '{"note": "one 𝒳"}'),
    ],
)
def test_a_cut_keeps_the_models_words_and_invents_little(schema, text, expected):
    found, tokens = cutter(of_schema(schema), text)
    assert applied(found.at_limit(0, len(tokens), may_go_on=True), tokens) == expected


def test_a_long_value_is_ended_early_for_the_model_to_write_what_is_required():
    text = '{"working": "' + "and so on " * 20
    found, tokens = cutter(of_schema(record(working=STRING, answer=INTEGER)), text)
    cut = found.at_limit(0, len(tokens), may_go_on=True)
    assert cut.goes_on
    assert re.fullmatch(r'\{"working": "[a-z ]{100,}",', applied(cut, tokens))
    last = found.at_limit(0, len(tokens), may_go_on=False)
    assert applied(last, tokens).endswith('","answer":0}')


def test_what_has_been_sent_is_never_cut():
    found, tokens = cutter(of_schema(PEOPLE), '[{"name": "Ada", "age": 36}, {"name": "Grace')
    assert found.at_limit(len(tokens), len(tokens), may_go_on=True) is None
    cut = found.at_limit(len(tokens), len(tokens) + 9, may_go_on=True)
    assert json.loads(applied(cut, tokens))[1] == {"name": "Grace", "age": 0}


@pytest.mark.parametrize(
    ("before", "repeated", "expected"),
    [
        ('{"tags": ["a', " and so", '{"tags": ["a and so"'),
        ('{"tags": ["a', '", "b', '{"tags": ["a", "b"],'),
        ('{"tags": [], "note": "a', " on", '{"tags": [], "note": "a on",'),
    ],
)
def test_a_loop_ends_the_string_or_list_that_holds_it(before, repeated, expected):
    schema = record(tags={"type": "array", "items": STRING}, note=STRING, count=INTEGER)
    found, tokens = cutter(of_schema(schema), before + repeated * 4)
    start, period = (len(smol_vocabulary().spell(text.encode())) for text in (before, repeated))
    cut = found.out_of_loop(0, 100, start, period)
    assert (applied(cut, tokens), cut.goes_on) == (expected, True)

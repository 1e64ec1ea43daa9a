"""Guesses on a tokenizer of single bytes, where each one is the next character."""

import json
import random

import pytest

from support.schemas import record, string
from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.drafts.guesses import Guesser
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan
from triton_stencil.matching.vocabulary import Vocabulary
from triton_stencil.plugin.grammars import RequestGrammar

BYTES = Vocabulary.of_bytes()
AGE = {"type": "integer", "minimum": 0, "maximum": 999}
PERSON = record(name=string(30), age=AGE, city=string(30))


def begin(prompt, schema):
    plan = plan_constraint(Constraint("json", json.dumps(schema)), BYTES)
    parser = compile_plan(plan, BYTES)()
    grammar = RequestGrammar(Matcher(parser, BYTES), plan, True, 9)
    return grammar, Guesser(BYTES, list(prompt.encode()), grammar)


def guess_on(grammar, guesser, written=""):
    """The whole text, if every guess after `written` held."""
    output = list(written.encode())
    grammar.consume_prefix(output)
    guesser.catch_up(output)
    drafted = []
    while len(drafted) < 200 and (guess := guesser.guess(drafted)):
        assert grammar.consume_prefix([guess.token])
        drafted.append(guess.token)
    return bytes(token for token in output + drafted if token != BYTES.eos).decode(errors="replace")


@pytest.mark.parametrize(
    ("prompt", "schema", "expected"),
    [
        (
            "Extract: Ada Byron is 36 and lives in New York.",
            PERSON,
            {"name": "Ada Byron", "age": 36, "city": "New York"},
        ),
        (
            "Call the tool. Write to ada@example.org about it, please.",
            record(to=string(30)),
            {"to": "ada@example.org"},
        ),
        (
            "Convert: 5 miles in metres",
            record(source={"enum": ["feet", "metres", "miles"]}, n=AGE),
            {"source": "miles", "n": 5},
        ),
        (
            "Scores: 12, then 140, then 7",
            {"type": "array", "items": AGE, "minItems": 3, "maxItems": 3},
            [12, 140, 7],
        ),
        (
            "Book: 2 guests for 5 nights",
            record(number_of_nights=AGE, guestCount=AGE),
            {"number_of_nights": 5, "guestCount": 2},
        ),
        (
            "Order: we want 3 Kites at 14, and 3 Drums at 9",
            {"type": "array", "items": record(item=string(9), n=AGE, p=AGE), "maxItems": 2},
            [{"item": "Kites", "n": 3, "p": 14}, {"item": "Drums", "n": 3, "p": 9}],
        ),
        ("Sold: in 2019, by 36", record(n=AGE), {"n": 36}),
    ],
)
def test_values_are_taken_from_the_prompt_in_its_order(prompt, schema, expected):
    assert guess_on(*begin(prompt, schema)) == json.dumps(expected, indent=2)


def test_the_layout_is_guessed_from_the_prompt_until_the_answer_shows_one():
    prompt, schema = 'Like {"n": null}, count: 7', record(n=AGE)
    assert guess_on(*begin(prompt, schema)) == '{"n": 7}'
    assert guess_on(*begin(prompt, schema), '{\n\t"') == '{\n\t"n": 7\n}'


@pytest.mark.parametrize(
    ("prompt", "kind"),
    [
        ("Extract: Ada Byron lives in York.", "name"),
        ("Extract: Ada Byron is a poet in York.", "doubtful name"),
        ("Extract: Ada Byron lives at 9 York Road.", "doubtful name"),
    ],
)
def test_a_name_is_doubted_where_another_value_may_come_first(prompt, kind):
    grammar, guesser = begin(prompt, record(name=string(30), next=string(30)))
    output = list(b'{"name": "Ada Byron", "next": "')
    grammar.consume_prefix(output[:11])
    guesser.catch_up(output[:11])
    guesser.guess([])
    grammar.consume_prefix(output[11:])
    guesser.catch_up(output)
    guess = guesser.guess([])
    assert (chr(guess.token), guess.kind) == ("Y", kind)


def test_masks_ahead_are_those_on_arrival_and_leave_the_grammar_as_it_was():
    runs = [list(b'{"name": "'), list(b'Ada", "age": '), list(b"36")]
    grammar, _ = begin("", PERSON)
    ahead = grammar.masks_after(runs)
    assert grammar.matcher.tokens == []
    for tokens, mask in zip(runs, ahead, strict=True):
        grammar.consume_prefix(tokens)
        assert mask.tolist() == grammar.mask().tolist()


def test_a_value_keeps_the_case_that_it_began_in():
    grammar, guesser = begin("Extract: a steel water bottle for sale", record(item=string(30)))
    assert guess_on(grammar, guesser, '{"item": "S') == '{"item": "Steel Water Bottle"}'


def test_what_a_voided_draft_sampled_is_guessed_next_time():
    schema = record(size={"enum": [1, 2, 3, 4]})
    assert guess_on(*begin("Go", schema), '{"') != '{"size": 2}'
    grammar, guesser = begin("Go", schema)
    guesser.rehearse([(list(b'{"size": '), ord("2"))])
    assert guess_on(grammar, guesser, '{"') == '{"size": 2}'


def test_a_kind_of_guess_that_keeps_failing_loses_its_chance():
    guesser = Guesser(BYTES, list(b"abcdX"), None)
    output, chances = [], []
    for wrong in b"12345":
        output += b"abcd"
        guesser.catch_up(output)
        chances.append(guesser.guess([]).chance)
        output.append(wrong)
    assert chances == sorted(set(chances), reverse=True)


@pytest.mark.parametrize("seed", range(40))
def test_any_guess_fits_the_grammar_and_leaves_it_as_it_was(seed):
    rng = random.Random(seed)
    prompt = "".join(rng.choices(["Ab", " ", "12", ".", ": ", '"', "é", "\n", "x@y", ","], k=seed))
    schema = record(a=string(6), b=AGE, c={"enum": ["é", None]}, d={"type": "array", "maxItems": 2})
    grammar, guesser = begin(prompt, schema)
    output = []
    while not grammar.matcher.ended and len(output) < 80:
        guesser.catch_up(output)
        allowed = [token for token in range(BYTES.size) if grammar.validate_tokens([token])]
        guess = guesser.guess([])
        assert grammar.matcher.tokens == output
        assert guess is None or guess.token in allowed
        output.append(guess.token if guess and rng.random() < 0.6 else rng.choice(allowed))
        grammar.consume_prefix(output[-1:])

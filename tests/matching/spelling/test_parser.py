"""Where the parser goes by more than its grammar."""

import json
from random import Random

import pytest

from support.schemas import record
from support.texts import Texts, smol_vocabulary
from triton_stencil.constraints.compile import plan_constraint
from triton_stencil.constraints.types import Constraint
from triton_stencil.matching.masks import empty_mask, is_allowed
from triton_stencil.matching.matcher import Matcher
from triton_stencil.matching.parsers import compile_plan, compile_transcript
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

INT, STR = {"type": "integer"}, {"type": "string"}
SHARE = {"type": "number", "minimum": 0, "maximum": 1}


def after(texts, text):
    matcher = texts.matcher()
    assert all(map(matcher.consume, texts.vocabulary.spell(text.encode())))
    return matcher


def offered(matcher, *options):
    matcher.fill_mask(row := empty_mask(matcher.vocabulary))
    return [text for text in options if is_allowed(row, matcher.vocabulary.id_of(text))]


@pytest.mark.parametrize(
    ("schema", "written", "shown"),
    [
        (record(n=INT), '{\n  "n": 3.0\n}', '{"n": 3}'),
        (record(n=INT), '{"n":2.5e3}', '{"n": 2500}'),
        (record(n=SHARE), '{"n": 1E-8}', '{"n": 1E-8}'),
        (record(n={"type": "number"}), '{"n": 19.90}', '{"n": 19.90}'),
        ({"items": STR}, '["Ren\\u00E9\\/\\ud83e\\udd8a\\u000a"]', '["René/🦊\\n"]'),
        (INT, "42\n", "42"),
        (INT, "4e1", "40"),
    ],
)
def test_the_client_gets_the_documented_spelling(schema, written, shown):
    texts = Texts(schema)
    assert texts.allows(written) and texts.shown(written.encode()) == shown


def test_a_fixed_layout_reaches_the_client_as_it_is():
    text = b'{\t"n"\t:3}'
    assert Texts(record(n=INT), whitespace_pattern="\t?").shown(text) == text.decode()
    assert Texts(record(n=INT), disable_any_whitespace=True).shown(b'{"n":3.0}') == '{"n":3}'


def test_json_in_a_tag_is_respelled_and_the_text_around_it_is_not():
    content = {"type": "json_schema", "json_schema": record(n=INT)}
    tags = [{"begin": "<f>", "content": content, "end": "</f>"}]
    source = {"format": {"type": "triggered_tags", "triggers": ["<f>"], "tags": tags}}
    vocabulary = smol_vocabulary()
    plan = plan_constraint(Constraint("structural_tag", json.dumps(source)), vocabulary)
    free = '{ "n":1.0 }<|im_start|>'
    tokens = vocabulary.spell(f'{free}<f>{{\n "n":1.0\n}}</f>{free}'.encode())
    assert all(map(Matcher(compile_plan(plan, vocabulary)(), vocabulary).consume, tokens))
    shown = b"".join(map(compile_transcript(plan, vocabulary)().read, tokens))
    assert shown.decode() == f'{free}<f>{{"n": 1}}</f>{free}'


@pytest.mark.parametrize(
    ("schema", "text", "kept", "left"),
    [
        (record(n=INT), '{"n": 24.99', '{"n": 24', "}"),
        (record(n=INT), '{"n": 3', '{"n": 3', "}"),
        ({"items": INT}, "[3", "[3", ",]"),
        (record(n=SHARE), '{"n": 85', '{"n": ', "01"),
        ({"items": INT, "uniqueItems": True}, "[1, 1.0", "[1, 1", "018"),
        ({"items": {"type": "number"}, "uniqueItems": True}, "[0.5, 0.50", "[0.5, 0.5", "18"),
    ],
)
def test_a_number_that_the_model_would_end_is_not_led_on(schema, text, kept, left):
    matcher, percent = after(Texts(schema), text), ord("%")
    assert offered(matcher, "%") and not matcher.consume(percent)
    matcher.rollback(count := matcher.parser.intent.retraction(percent))
    matcher.parser.resume(count, percent)
    assert bytes(matcher.tokens).decode() == kept
    assert offered(matcher, *"%.018,]}") == list(left)


def test_a_number_past_the_limit_is_refused_rather_than_ended():
    matcher = after(Texts(record(n=INT)), '{"n": 3' + "0" * 159)
    assert offered(matcher, "0") and matcher.parser.overruns(ord("0"))
    assert not matcher.consume(ord("0"))
    assert Texts({"const": 10**300}).allows(str(10**300))


def test_a_fixed_layout_does_not_leave_a_container_empty_for_want_of_a_line_break():
    def compact(schema):
        return Texts(schema, smol_vocabulary(), disable_any_whitespace=True)

    assert offered(after(compact({"type": "object"}), ""), "{", '{"', "{}") == ['{"', "{}"]
    # This tokenizer has no token for [], so the bare bracket has to stay until its meaning shows.
    line_break = smol_vocabulary().id_of("\n")
    for items, taken_back, left in ((STR, 1, '["'), (INT, 0, "1")):
        matcher = after(compact({"type": "array", "items": items}), "[")
        assert offered(matcher, "]", "\n") == ["]", "\n"]
        assert matcher.parser.intent.retraction(line_break) == taken_back
        matcher.rollback(taken_back)
        matcher.parser.resume(taken_back, line_break)
        assert offered(matcher, "[", "]", '["', "1") == [left]
    matcher = after(compact({"type": "array", "items": INT}), "[1")
    assert matcher.parser.intent.retraction(line_break) == 0
    matcher.parser.resume(0, line_break)
    assert offered(matcher, "]", ",", "0") == ["]"]


@pytest.mark.parametrize(
    ("kind", "source", "text"),
    [
        ("json", '{"type": "object"}', "\n {}"),
        ("choice", '["no"]', " no"),
        ("regex", "[0-9]", " 7"),
    ],
)
def test_an_answer_may_start_with_the_space_that_its_prompt_lacks(kind, source, text):
    vocabulary = smol_vocabulary()
    for spaced in (True, False):
        plan = plan_constraint(Constraint(kind, source, JsonStyle(), spaced), vocabulary)
        matcher = Matcher(compile_plan(plan, vocabulary)(), vocabulary)
        assert plan.drops_space == spaced
        assert all(map(matcher.consume, vocabulary.spell(text.encode()))) == spaced


@pytest.mark.parametrize(("kind", "source"), [("choice", '["a", " b"]'), ("regex", ".a")])
def test_a_space_that_may_be_part_of_the_answer_is_kept(kind, source):
    assert not plan_constraint(Constraint(kind, source, spaced=True), smol_vocabulary()).drops_space


def test_markup_in_a_string_may_be_written_as_its_one_token():
    tokens = [*(bytes([byte]) for byte in range(256)), b"<|eos|>", b"<think>", b"<|pad|>"]
    special = Vocabulary.from_table(TokenTable(tokens, [256, 257, 258], 256))
    vocabulary = Vocabulary(special.llguidance, added=[257])
    texts = Texts(STR | {"maxLength": 8}, vocabulary)
    matcher = after(texts, '"a')
    assert offered(matcher, "<think>", "<|pad|>") == ["<think>"] and matcher.consume(257)
    assert offered(matcher, "a", '"') == ['"']
    matcher.rollback(1)
    assert matcher.consume(ord("b")) and not offered(matcher, "<think>")
    assert texts.shown([*b'"a', 257, *b'"']) == '"a<think>"'


def test_a_very_long_list_of_words():
    random = Random(0)
    words = ["".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=7)) for _ in range(100_000)]
    matcher = after(Texts({"enum": words}, smol_vocabulary()), "")
    for token in matcher.vocabulary.spell(f'"{words[5]}"'.encode()):
        matcher.fill_mask(row := empty_mask(matcher.vocabulary))
        assert is_allowed(row, token) and matcher.consume(token)

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from support.schemas import TICKET, TICKET_PROMPT, record, string
from support.server import Refused

ROOM = record(room={"type": "integer", "minimum": 1, "maximum": 9})
TAG = {
    "type": "structural_tag",
    "format": {
        "type": "tag",
        "begin": "<book>",
        "content": {"type": "json_schema", "json_schema": ROOM},
        "end": "</book>",
    },
}
KINDS = [
    ({"json": ROOM}, r'\{"room": [1-9]\}'),
    ({"json": ROOM, "disable_any_whitespace": True}, r'\{"room":[1-9]\}'),
    ({"json": ROOM, "whitespace_pattern": "\t?"}, r'\{\t?"room"\t?:[ \t]*[1-9]\t?\}'),
    ({"regex": r"[A-C]{2}-\d{3}é"}, r"[A-C]{2}-\d{3}é"),
    ({"choice": ['say "no"', "a|b\n"]}, r'say "no"|a\|b\n'),
    ({"grammar": 'root ::= "go " ("north" | "south")'}, "go (north|south)"),
    ({"grammar": 'start: "go " WAY\nWAY: /(ea|we)st/'}, "go (east|west)"),
    ({"grammar": 'root ::= "<|im_start|>" [0-9]'}, r"<\|im_start\|>\d"),
    ({"structural_tag": TAG}, r'<book>\{"room": [1-9]\}</book>'),
]


@pytest.mark.parametrize(("constraint", "pattern"), KINDS)
def test_each_kind_holds(server, constraint, pattern):
    for text in server.text("Answer:", structured_outputs=constraint, n=3, seed=1):
        assert re.fullmatch(pattern, text)


def test_order_and_company_do_not_change_answers(server):
    def ask(kind):
        return server.text("Answer:", structured_outputs=kind[0], temperature=1.2, seed=7)

    forwards = list(map(ask, KINDS))
    assert list(map(ask, KINDS[::-1])) == forwards[::-1]
    with ThreadPoolExecutor(len(KINDS)) as threads:
        assert list(threads.map(ask, KINDS)) == forwards


def test_json_object(server):
    text = server.text(
        '{"a": 1}\n{"b": 2}\n', temperature=0, response_format={"type": "json_object"}
    )
    assert isinstance(json.loads(text), dict)


def test_tensor_and_request_parameters_combine(server):
    expected = server.text(TICKET_PROMPT, temperature=0, guided_json=TICKET)
    jsonschema.validate(json.loads(expected), TICKET)
    parameters = {"guided_json": json.dumps(TICKET), "temperature": "0"}
    assert server.generate(TICKET_PROMPT, parameters=parameters)["text_output"] == expected
    (both,) = server.responses(TICKET_PROMPT, {"temperature": 0}, parameters=parameters)
    assert both["text_output"] == [expected]


def test_forced_tokens_take_no_steps(server):
    steps, jumped = (server.settled(f"stencil:{n}_total") for n in ("model_steps", "tokens_jumped"))
    answer = server.generate(
        TICKET_PROMPT, {"guided_json": TICKET, "temperature": 0}, return_num_output_tokens=True
    )
    assert server.settled("stencil:model_steps_total") - steps <= answer["num_output_tokens"] / 2
    assert server.metric("stencil:tokens_jumped_total") - jumped > answer["num_output_tokens"] / 2


def test_cut_off_value_is_an_error_unless_the_client_can_tell(server):
    sampling = {"guided_json": TICKET, "max_tokens": 5}
    with pytest.raises(Refused, match=r"^INVALID_ARG: max_tokens"):
        server.generate(TICKET_PROMPT, sampling)
    partial = server.generate(
        TICKET_PROMPT, sampling, return_finish_reason=True, return_num_output_tokens=True
    )
    assert (partial["finish_reason"], partial["num_output_tokens"]) == ("length", 5)
    assert partial["text_output"].startswith('{"department": ')


def test_value_that_just_fits_is_whole(server):
    answer = server.generate(
        "Hi", {"guided_regex": "7", "max_tokens": 1}, return_finish_reason=True
    )
    assert (answer["text_output"], answer["finish_reason"]) == ("7", "stop")


def test_stop_string_inside_the_value_is_an_error(server):
    with pytest.raises(Refused, match=r"^INVALID_ARG: stop: ','"):
        server.text(TICKET_PROMPT, guided_json=TICKET, stop=",")


def test_stop_string_may_end_an_open_ended_pattern(server):
    sampling = {
        "guided_regex": "a;(a;)*|a",
        "stop": ";",
        "min_tokens": 1,
        "logit_bias": {"2": -100},
    }
    assert server.text("Hi", **sampling) == "a"
    assert server.text("Hi", **sampling, include_stop_str_in_output=True) == "a;"


def test_stop_token_waits_for_the_value(server):
    full_stop = 30
    sampling = {"stop_token_ids": [full_stop], "logit_bias": {full_stop: 100}}
    assert server.text("Hi", guided_regex="[a.]{3}b", **sampling) == "...b"
    assert server.text("Hi", guided_regex=r"\.{2,9}x?", **sampling) in ("..", "...")


@pytest.mark.parametrize(
    "conflict", [{"min_tokens": 30}, {"bad_words": ["7"]}, {"allowed_token_ids": [30]}]
)
def test_conflicting_token_rules_are_named(server, conflict):
    with pytest.raises(Refused, match=f"^INVALID_ARG: {next(iter(conflict))}"):
        server.text("Hi", guided_regex="[7]", **conflict)


def test_duplicates_are_steered_away(server):
    tags = {"type": "array", "items": string(6), "uniqueItems": True, "minItems": 4, "maxItems": 4}
    prompt = 'Repeat: ["red", "red", "red", "red"]\n'
    chunks = server.responses(prompt, {"guided_json": tags, "temperature": 0}, stream=True)
    assert len(set(json.loads("".join(chunk["text_output"][0] for chunk in chunks)))) == 4


@pytest.mark.parametrize(
    ("sampling", "message"),
    [
        ({"guided_regex": "a**"}, "guided_regex: "),
        ({"guided_json": record(a={"type": "int"})}, "guided_json: .*/properties/a/type"),
        ({"guided_json": record(a={"enum": []})}, "guided_json: "),
        ({"grammar": 'root ::= "a" missing'}, "grammar: .*missing"),
        ({"grammar": 'root ::= "b" | "a" x\nx ::= "a" x'}, "grammar: "),
        ({"structured_ouputs": {"regex": "a"}}, ".*'structured_outputs'"),
        ({"guided_regex": "a", "ignore_eos": True}, "ignore_eos"),
        ({"logit_bias": {"99999999": 1}}, ".*logit_bias"),
        ({"stop_token_ids": [99999999]}, ".*stop_token_ids"),
        ({"guided_regex": "a" * 16_000_000}, ".*over the limit"),
        ({"logprobs": 5000}, ".*logprobs"),
        ({"min_tokens": 9, "max_tokens": 2}, "min_tokens"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_are_refused(server, sampling, message):
    with pytest.raises(Refused, match=f"(?s)^INVALID_ARG: {message}") as refusal:
        server.text("Hi", **sampling)
    assert not re.search("Traceback|site-packages|\\.cc", str(refusal.value))


def repeating(text):
    return f"{text}\n" * 4


INT = {"type": "integer"}
OPTIONAL = {"type": "object", "properties": {"a": INT, "b": INT, "c": INT}, "required": ["b"]}


@pytest.mark.parametrize(
    ("schema", "written", "shown"),
    [
        (record(item=string(9), n=INT), '{\n  "item": "Ren\\u00e9",\n  "n": 3\n}', None),
        ({"type": "array", "items": string(9)}, '[\n    "fig",\n    "plum"\n]', None),
        (OPTIONAL, '{"c":1,"b":2,"a":3}', None),
        (record(p={"type": "number", "minimum": 0, "maximum": 1}), '{"p": 1e-8}', '{"p": 1e-8}'),
        (record(n=INT), '{"n": 2.5e3}', '{"n": 2500}'),
        (record(n=INT), f'{{"n": {2**100}}}', None),
    ],
)
def test_a_valid_answer_keeps_its_value(server, schema, written, shown):
    prompt, sampling = repeating(written), {"guided_json": schema, "temperature": 0}
    assert server.text(prompt, temperature=0, max_tokens=50).startswith(written)
    shown = shown or json.dumps(json.loads(written), ensure_ascii=False)
    assert server.text(prompt, **sampling, stop="\n") == shown
    chunks = server.responses(prompt, sampling, stream=True)
    assert "".join(chunk["text_output"][0] for chunk in chunks) == shown
    assert server.text(prompt, **sampling, logprobs=0) == written


@pytest.mark.parametrize("more", [{}, {"logprobs": 0}])
def test_a_decimal_for_an_integer_is_not_scaled_up(server, more):
    sampling = {"guided_json": record(n=INT, m=INT), "temperature": 0, "max_tokens": 20, **more}
    outputs = {"return_num_output_tokens": True, "return_logprobs": True}
    chunks = server.responses(repeating('{"n": 4.5, "m": 7}'), sampling, stream=True, **outputs)
    assert "".join(chunk["text_output"][0] for chunk in chunks) == '{"n": 4, "m": 7}'
    count = sum(chunk["num_output_tokens"][0] for chunk in chunks)
    assert count == 13
    assert not more or sum(len(json.loads(chunk["logprobs"][0])) for chunk in chunks) == count


def test_a_number_that_loops_is_an_error(server):
    zero = 32
    sampling = {"guided_json": {"type": "number"}, "logit_bias": {zero: 100, 30: 50}}
    with pytest.raises(Refused, match=r"^INVALID_ARG: guided_json: the model's number ran past"):
        server.responses("x = ", sampling, stream=True)


@pytest.mark.parametrize("more", [{}, {"logprobs": 0}])
def test_a_number_ends_where_the_model_would_go_on_to_an_undeclared_key(server, more):
    prompt = repeating('{"quantity": 3, "price": 25}')
    text = server.text(prompt, guided_json=record(quantity=INT), temperature=0, **more)
    assert text == '{"quantity": 3}'


def test_a_fixed_layout_does_not_collapse_values(server):
    def compact(prompt, schema):
        constraint = {"json": schema, "disable_any_whitespace": True}
        return server.text(prompt, structured_outputs=constraint, temperature=0, max_tokens=60)

    fruits = {"type": "array", "items": string(9), "maxItems": 2}
    assert compact(repeating('[\n  "fig"\n]'), fruits).startswith('["fig"')
    assert compact(repeating('{"a": [], "b": "c"}'), {"type": "object"}) == '{"a":[],"b":"c"}'


@pytest.mark.parametrize("more", [{}, {"logprobs": 0}])
def test_a_choice_may_follow_a_space(server, more):
    prompt = "Sky: blue\nGrass: green\nSnow: white\nSky: blue\nGrass:"
    sampling = {"guided_choice": ["greenish", "green", "Blue", "white"], "temperature": 0, **more}
    answer = server.generate(prompt, sampling, return_logprobs=True)
    assert answer["text_output"] == "green"
    assert not more or next(iter(json.loads(answer["logprobs"])[0].values()))["bytes"] == [
        *b"green"
    ]

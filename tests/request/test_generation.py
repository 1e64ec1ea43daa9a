import json
import random

import pytest

from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.generation import parse_request

SCHEMA = {"type": "object", "properties": {"é": {"type": "integer"}}}
GBNF, LARK = 'root ::= "a"', 'start: "a"'
UNSET = dict.fromkeys(["json", "regex", "choice", "grammar", "json_object", "structural_tag"])
NO_OPTIONS = JsonStyle()
TEXT = {"type": "text", "text": "a"}


def parse(sampling=None, parameters=None, style=NO_OPTIONS, **inputs):
    if sampling is not None:
        inputs["sampling_parameters"] = (
            sampling if isinstance(sampling, str) else json.dumps(sampling)
        )
    return parse_request({"text_input": "Hi", **inputs}, json.dumps(parameters or {}), style)


def spellings(key, value):
    for sent in [value] + ([] if isinstance(value, str) else [json.dumps(value, indent=1)]):
        for outer in ("structured_outputs", "guided_decoding"):
            yield {outer: {key: sent}}
            extras = {"backend": "outlines", "_backend": None, "_backend_was_auto": False}
            yield {outer: json.dumps(UNSET | extras | {key: sent, "disable_any_whitespace": False})}
        if key != "structural_tag":
            yield {
                f"guided_{key}": sent,
                "response_format": {"type": "text"},
                "guided_decoding": None,
            }


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("json", SCHEMA, Constraint("json", json.dumps(SCHEMA))),
        ("json", {}, Constraint("json", "{}")),
        ("regex", "", Constraint("regex", "")),
        ("choice", ["a", ""], Constraint("choice", '["a", ""]')),
        ("grammar", GBNF, Constraint("gbnf", GBNF)),
        ("grammar", LARK, Constraint("lark", LARK)),
        ("grammar", {"type": "xgrammar", "value": GBNF}, Constraint("gbnf", GBNF)),
        ("grammar", {"type": "gbnf", "value": GBNF}, Constraint("gbnf", GBNF)),
        ("grammar", {"type": "lark", "value": LARK}, Constraint("lark", LARK)),
        ("structural_tag", {"triggers": []}, Constraint("structural_tag", '{"triggers": []}')),
    ],
)
def test_every_spelling_gives_the_same_constraint(key, value, expected):
    for sampling in spellings(key, value):
        assert parse(sampling).spec.constraint == expected
        assert parse(parameters=sampling).spec.constraint == expected
        assert parse(sampling, {f"{key}_unset": None, **sampling}).spec.constraint == expected


def test_openai_and_localai_spellings():
    named = {"type": "json_schema", "json_schema": {"name": "a", "strict": None, "schema": SCHEMA}}
    assert parse({"response_format": named}).spec == parse({"guided_json": SCHEMA}).spec
    any_object = parse({"structured_outputs": {"json_object": True}}).spec
    assert parse({"response_format": '{"type": "json_object"}'}).spec == any_object
    assert parse({"grammar": GBNF}).spec == parse({"guided_grammar": GBNF}).spec


def test_strings_have_their_plain_meaning():
    text = {"temperature": "0.1", "max_tokens": "100", "ignore_eos": "False", "bad_words": '["a"]'}
    typed = {"temperature": 0.1, "max_tokens": 100, "ignore_eos": False, "bad_words": ["a"]}
    assert parse(text).sampling.for_vllm() == parse(text, typed).sampling.for_vllm() == typed
    assert parse({"stop": '["a"]'}).sampling.stop == ['["a"]']
    assert parse('\ufeff{\r\n"n": 2}\r\n').sampling.n == 2


def test_whole_surrogate_pairs_and_escaped_backslashes_are_text():
    assert parse({"stop": ["😀", r"\ud83d"]}).sampling.stop == ["😀", r"\ud83d"]


@pytest.mark.parametrize(
    "sampling",
    [
        '{"guided_json": SCHEMA}',
        '{"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}',
        '{"response_format": {"type": "structural_tag", "structures": [{"schema": SCHEMA}]}}',
        '{"structured_outputs": {"structural_tag": {"format": {"json_schema": SCHEMA}}}}',
    ],
)
def test_a_schemas_numbers_are_not_rounded(sampling):
    schema = '{"const": 12345678901234567890.5}'
    assert schema in parse(sampling.replace("SCHEMA", schema)).spec.constraint.source


def test_other_long_numbers_become_floats():
    number = "0.69999999999999995559"
    options = f'"chat_template_kwargs": {{"a": [{number}]}}, "temperature": {number}'
    sampling = parse(
        f'{{"messages": [{{"role": "assistant"}}], {options}}}', text_input=""
    ).sampling
    assert (
        json.dumps([sampling.temperature, sampling.chat_template_kwargs]) == '[0.7, {"a": [0.7]}]'
    )


def test_server_options_are_defaults():
    compact = JsonStyle(disable_any_whitespace=True)
    assert parse({"guided_json": {}}, style=compact).spec.constraint.style == compact
    spaced = parse({"guided_json": {}, "guided_whitespace_pattern": " ?"}, style=compact)
    assert spaced.spec.constraint.style == JsonStyle(" ?")


@pytest.mark.parametrize(
    ("sampling", "message"),
    [
        ({"temprature": 1}, "unknown key 'temprature'.* 'temperature'"),
        ({"structured_outputs": {"regexp": "a"}}, "/structured_outputs: unknown key.* 'regex'"),
        ({"max_tokens": 1.5}, "/max_tokens: "),
        ({"max_tokens": True}, "/max_tokens: .*boolean"),
        ({"temperature": "NaN"}, "/temperature: .*finite"),
        ({"ignore_eos": 1}, "/ignore_eos: must be true or false"),
        ({"n": 129}, "/n: .*128"),
        ({"stop": [1]}, "/stop/0: "),
        ({"guided_choice": []}, "/guided_choice: "),
        ({"guided_choice": ["a", 2]}, "/guided_choice/1: "),
        ({"guided_regex": 5}, "/guided_regex: "),
        ({"guided_json": [1]}, "/guided_json: must be a JSON object"),
        ({"guided_json": '{\n"a" 1}'}, "/guided_json: .*line 2, column 5"),
        ({"guided_json": "[" * 100_000}, "nested too deeply"),
        ({"guided_regex": "a" * 9_000_000}, "over the limit"),
        ({"guided_regex": "a" * 16_000_000}, "over the limit"),
        ({"grammar": {"type": "abnf", "value": "a"}}, "/grammar/type: .*'lark'"),
        ({"structured_outputs": {"json_object": False}}, "json_object: must be true"),
        ({"structured_outputs": {"disable_any_whitespace": True}}, "no constraint"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "different constraints"),
        ({"guided_regex": "a", "guided_decoding": {"regex": "b"}}, "different constraints"),
        ({"response_format": {"type": "json_schema"}}, "needs"),
        ({"response_format": {"type": "text", "json_schema": {"schema": {}}}}, "does not go"),
        ({"stop": ["ok", "\ud83d"]}, "lone surrogate in stop/1,"),
        ({"guided_regex": "\ude00"}, "lone surrogate in guided_regex,"),
        ({"guided_json": '{"enum": ["\\ud83d"]}'}, "/guided_json: .*surrogate in enum/0,"),
        ({"guided_json": {"properties": {"\ud83d": {}}}}, r"in guided_json/properties/\\ud83d,"),
        ({"messages": [{"role": "user", "content": [TEXT] * 30_001}]}, "/messages: .*30,000"),
        ({"messages": [json.dumps({"content": [TEXT] * 301})] * 100}, "/messages: .*30,000"),
        ({"chat_template_kwargs": dict.fromkeys(range(257), 1)}, "/chat_template_kwargs: .*256"),
        ({"logit_bias": dict.fromkeys(range(1025), 1)}, "/logit_bias: .*1024"),
        ({"chat_template_kwargs": {"a": [[]] * 1_000_000}}, "brackets"),
        ('{"max_tokens": 1e999999999}', "digits"),
        ('{"n": 1, "n": 2}', "'n' twice"),
        ("[1]", "must be a JSON object"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_field(sampling, message):
    with pytest.raises(InvalidRequest, match=message):
        parse(sampling)


def test_any_value_for_any_key_is_typed_or_refused():
    rng = random.Random(0)
    keys = [*type(parse().sampling).model_fields, *UNSET, "type", "value", "json_schema", "schema"]
    leaves = [None, True, 0, -1, 2**70, 0.5, "", "1", "{}", "null", "lark", "\ud800", "json_schema"]

    def value(depth):
        shape = rng.randrange(4) if depth else 0
        if shape == 1:
            return [value(depth - 1) for _ in range(rng.randrange(3))]
        if shape == 2:
            return {rng.choice(keys): value(depth - 1) for _ in range(rng.randrange(3))}
        return json.dumps(value(depth - 1)) if shape == 3 else rng.choice(leaves)

    served = 0
    for _ in range(5000):
        try:
            parse({rng.choice(keys): value(3)})
            served += 1
        except InvalidRequest as refusal:
            assert len(str(refusal).encode()) < 400
    assert 300 < served < 4700


def test_only_listed_request_parameters_are_ignored():
    arguments = ({"text_input": "Hi"}, '{"x-request-id": "7", "n": 2}', NO_OPTIONS)
    assert parse_request(*arguments, ignored=["x-request-id"]).sampling.n == 2
    with pytest.raises(InvalidRequest, match="x-request-id"):
        parse_request(*arguments)


def test_a_reply_can_be_sent_back_as_litellm_returns_it():
    extra = {"provider_specific_fields": {"refusal": None}}
    call = {"id": "1", "function": {"name": "f"}, **extra}
    sampling = {"messages": [{"role": "assistant", "tool_calls": [call], **extra}]}
    assert parse(sampling, text_input="").sampling.messages[0].tool_calls[0].id == "1"

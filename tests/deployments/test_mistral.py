import json

import jsonschema
import pytest

from support.models import tiny_mistral
from support.schemas import TICKET, TOOLS, assert_valid_calls, named
from support.server import Refused

TEKKEN_CALLS, THINK, END_THINK, LETTER_A = 9, 22, 23, 1097
OTHERS = [pytest.param(version, marks=pytest.mark.long) for version in ("v11", "v3", None)]


@pytest.fixture(scope="module", params=["v13", *OTHERS])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def server(deploy, tmp_path_factory, version):
    settings = tiny_mistral(tmp_path_factory.mktemp("mistral") / "model", version)
    with deploy(f"mistral-{version}", settings) as running:
        yield running


ONE_CALL = {"tools": TOOLS, "parallel_tool_calls": False, "temperature": 0, "max_tokens": 150}
NO_THOUGHTS = {"chat_template_kwargs": {"enable_thinking": False}}


def test_constraints(server):
    answer = server.chat("Hi", guided_json=TICKET, **NO_THOUGHTS)
    jsonschema.validate(json.loads(answer["text_output"]), TICKET)
    assert server.text("Hi", grammar='root ::= "é " ("a" | "b")') in ("é a", "é b")


@pytest.mark.parametrize("choice", ["required", named("get_weather")], ids=str)
def test_forced_calls_jump_and_can_be_sent_back(server, choice):
    steps = server.settled("stencil:model_steps_total")
    calls = server.chat("Hi", tool_choice=choice, **ONE_CALL, **NO_THOUGHTS)["tool_calls"]
    assert_valid_calls(calls)
    assert server.settled("stencil:model_steps_total") - steps < 20
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Sunny"},
    ]
    sampling = {"messages": messages, "tools": TOOLS, "max_tokens": 1}
    assert server.generate(None, sampling, return_finish_reason=True)["finish_reason"] == "length"


def test_auto_a_schema_and_thoughts_share_one_grammar(server, version):
    if version not in ("v11", "v13"):
        pytest.skip("only these have a grammar factory")
    bias = {THINK: 100, LETTER_A: 99, END_THINK: 98, TEKKEN_CALLS: 90}
    sampling = {"logit_bias": bias, "presence_penalty": 2, "frequency_penalty": 2, **ONE_CALL}
    for extra in ({}, {"guided_json": TICKET}):
        answer = server.chat("Hi", **sampling | {"logit_bias": {TEKKEN_CALLS: 100}}, **extra)
        assert_valid_calls(answer["tool_calls"])
    answer = server.chat("Hi", tool_choice="required", **sampling)
    assert answer["reasoning"] == "a"
    assert_valid_calls(answer["tool_calls"])
    answer = server.chat("Hi", guided_json=TICKET, **ONE_CALL, logit_bias={TEKKEN_CALLS: -100})
    jsonschema.validate(json.loads(answer["text_output"]), TICKET)
    with pytest.raises(Refused, match="only with a JSON schema"):
        server.chat("Hi", guided_regex="a", **ONE_CALL)

import json

import jsonschema
import pytest

from support.models import END_THINK, THINK, tiny_llama
from support.schemas import TICKET, TOOLS, assert_valid_calls, named
from support.server import Refused

LETTER_A = 81
HI = [{"role": "user", "content": "Hi"}]
# Dummy weights write what they are pushed to: a marker, "a" once, the other marker.
THOUGHTFUL = {
    "logit_bias": {THINK: 100, LETTER_A: 99, END_THINK: 98},
    "frequency_penalty": 2,
    "presence_penalty": 2,
    "temperature": 0,
    "max_tokens": 200,
}


@pytest.fixture(scope="module")
def server(deploy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker") / "model"
    settings = tiny_llama(folder, thinks=True) | {"reasoning_parser": "qwen3"}
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    settings["override_generation_config"] = {"max_new_tokens": 200}
    settings["stencil"] = {"thinking_token_budget": 40, "on_limit": "close"}
    with deploy("thinker", settings) as running:
        yield running


def test_the_generation_config_holds_for_chat_and_its_override_for_all(server):
    several = {"n": 4, "max_tokens": 4, "seed": 1}
    assert len(set(server.generate(None, several | {"messages": HI})["text_output"])) == 1
    free = several | {"messages": HI, "top_k": 0}
    assert len(set(server.generate(None, free)["text_output"])) == 4
    assert len(set(server.text("Hi", **several))) == 4
    completion = server.openai(api_key="sesame").completions.create(
        model="thinker", prompt="Hi", **several
    )
    assert len({choice.text for choice in completion.choices}) == 1
    assert server.text("Hi", max_tokens=999, allowed_token_ids=[LETTER_A]) == "a" * 200


def test_thoughts_are_free_and_the_answer_is_not(server):
    jumped = server.settled("stencil:tokens_jumped_total")
    answer = server.chat("Hi", guided_json=TICKET, **THOUGHTFUL)
    assert answer["reasoning"] == "a"
    jsonschema.validate(json.loads(answer["text_output"]), TICKET)
    assert server.settled("stencil:tokens_jumped_total") - jumped > 10


def test_thoughts_that_the_template_opens(server):
    sampling = THOUGHTFUL | {"logit_bias": {LETTER_A: 99, END_THINK: 98}}
    answer = server.chat("Hi", guided_choice=["b"], chat_template_kwargs={"open": 1}, **sampling)
    assert (answer["reasoning"], answer["text_output"]) == ("a", "b")


@pytest.mark.parametrize(
    "switch", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}]
)
def test_with_thinking_off_the_constraint_holds_from_the_first_token(server, switch):
    answer = server.chat("Hi", guided_choice=["b"], **switch, **THOUGHTFUL)
    assert (answer["reasoning"], answer["text_output"]) == ("", "b")


def test_thoughts_before_a_call_stream_through_the_gateway(server):
    chunks = server.openai(api_key="sesame").chat.completions.create(
        model="thinker",
        messages=[{"role": "user", "content": "Hi"}],
        tools=TOOLS,
        tool_choice=named("get_weather"),
        stream=True,
        extra_body=THOUGHTFUL,
    )
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(getattr(delta, "reasoning", "") for delta in deltas) == "a"
    assert not any(delta.content for delta in deltas)
    first, *rest = [call.model_dump() for delta in deltas for call in delta.tool_calls or ()]
    first["function"]["arguments"] += "".join(call["function"]["arguments"] for call in rest)
    assert_valid_calls([first])


def test_unconstrained_thoughts(server):
    answer = server.chat("Hi", **THOUGHTFUL | {"max_tokens": 2})
    assert (answer["reasoning"], answer["text_output"]) == ("a", "")


def test_a_constraint_may_begin_with_a_line_break(server):
    answer = server.chat("Hi", guided_regex="\n[0-9]", **THOUGHTFUL)
    assert (answer["reasoning"], answer["text_output"][:-1]) == ("a", "\n")


@pytest.mark.parametrize(("stop", "thoughts"), [("a", ""), ("</think>", "a")])
def test_a_stop_string_ends_the_thoughts(server, stop, thoughts):
    answer = server.chat("Hi", stop=stop, **THOUGHTFUL)
    assert (answer["reasoning"], answer["text_output"]) == (thoughts, "")
    assert answer["finish_reason"] == "stop"
    with pytest.raises(Refused, match=f"^INVALID_ARG: stop: '{stop}'"):
        server.chat("Hi", stop=stop, guided_json=TICKET, **THOUGHTFUL)


def test_calls_from_bls_to_a_decoupled_model(server, repository):
    (repository / "relay" / "1").mkdir(parents=True)
    (repository / "relay" / "config.pbtxt").write_text(
        'backend: "python"\n'
        'input [{ name: "text_input" data_type: TYPE_STRING dims: [1] }]\n'
        'output [{ name: "text_output" data_type: TYPE_STRING dims: [-1] }]\n'
    )
    (repository / "relay" / "1" / "model.py").write_text(
        "import triton_python_backend_utils as pb\n"
        "class TritonPythonModel:\n"
        "    def execute(self, requests):\n"
        "        call = pb.InferenceRequest(model_name='thinker', inputs=requests[0].inputs(),\n"
        "                                   requested_output_names=['text_output'])\n"
        "        first, *_ = call.exec(decoupled=True)\n"
        "        return [pb.InferenceResponse(first.output_tensors())]\n"
    )
    with server.loaded("relay") as relay:
        assert relay.generate("Hello there")["text_output"].startswith("Hello there")


# It begins its thoughts and never ends them.
BROODING = {"logit_bias": {LETTER_A: 100}, "temperature": 0, "chat_template_kwargs": {"open": 1}}


@pytest.mark.parametrize("budget", [0, 5])
def test_a_budget_ends_the_thoughts_and_the_answer_follows(server, budget):
    answer = server.chat("Hi", guided_json=TICKET, thinking_token_budget=budget, **BROODING)
    assert (answer["reasoning"], answer["finish_reason"]) == ("a" * budget, "stop")
    jsonschema.validate(json.loads(answer["text_output"]), TICKET)
    chunks = server.responses(
        None,
        BROODING | {"messages": HI, "thinking_token_budget": budget, "max_tokens": 9},
        stream=True,
    )
    texts = ["".join(chunk[name][0] for chunk in chunks) for name in ("reasoning", "text_output")]
    assert texts == ["a" * budget, "a" * (8 - budget)]


def test_thoughts_within_their_budget_are_untouched(server):
    answer = server.chat("Hi", guided_choice=["b"], thinking_token_budget=1, **THOUGHTFUL)
    assert (answer["reasoning"], answer["text_output"]) == ("a", "b")


def test_model_json_sets_the_budgets_and_a_request_overrides_them(server):
    assert server.chat("Hi", guided_choice=["b"], **BROODING)["reasoning"] == "a" * 40
    for limit in (40, 70):
        sampling = BROODING | {"thinking_token_budget": -1, "max_tokens": limit}
        answer = server.chat("Hi", guided_json=TICKET, **sampling)
        assert answer["reasoning"] and answer["finish_reason"] == "length"
        jsonschema.validate(json.loads(answer["text_output"]), TICKET)
    assert server.chat("Hi", guided_json=TICKET, on_limit="cut", **sampling)["text_output"] == ""


def test_a_loop_in_the_thoughts_ends_them(server):
    loops = {"repetition_detection": {"max_pattern_size": 2, "min_count": 6}}
    answer = server.chat("Hi", guided_choice=["b", "c"], **BROODING, **loops)
    assert (answer["reasoning"], answer["finish_reason"]) == ("a", "stop")

import json
import re
from decimal import Decimal

import jsonschema
import pytest
from transformers import AutoTokenizer

from support.schemas import TICKET, TOOLS, assert_valid_calls, named, record, tool
from support.server import MODEL, Refused, wait_for

CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Name a colour."}]},
]
# A model that knows no tools will copy a call from its prompt.
COPY_A_CALL = (
    'Line: <tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris", "days": 30}}\n'
    "</tool_call>\n"
) * 3 + "Line:"
BROKEN = tool("b", record(a={"$ref": "#/$defs/Missing"}))


def test_messages_become_the_prompt_of_the_chat_template(server):
    plain = [CONVERSATION[0], {"role": "user", "content": "Name a colour."}]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(plain, tokenize=False, add_generation_prompt=True)
    sampling = {"temperature": 0, "max_tokens": 12}
    answer = server.generate(
        None, sampling, messages=json.dumps(CONVERSATION), return_num_input_tokens=True
    )
    assert answer["text_output"] == server.text(prompt, **sampling)
    assert answer["num_input_tokens"] == len(tokenizer.encode(prompt, add_special_tokens=False))


@pytest.mark.parametrize("choice", ["required", named("get_weather"), named("get_time")], ids=str)
def test_forced_calls(server, choice):
    answer = server.chat("Weather?", tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
    assert (answer["text_output"], answer["finish_reason"]) == ("", "tool_calls")
    assert_valid_calls(answer["tool_calls"])
    (call,) = answer["tool_calls"]
    assert choice in ("required", named(call["function"]["name"]))


def test_calls_jump_forward(server):
    steps = server.settled("stencil:model_steps_total")
    server.chat("Weather?", tools=TOOLS, tool_choice=named("get_weather"), temperature=0)
    assert server.settled("stencil:model_steps_total") - steps <= 7


def test_calls_in_auto_are_held_to_their_schema_and_stream(server):
    sampling = {"temperature": 0, "max_tokens": 80, "tools": TOOLS, "parallel_tool_calls": False}
    (whole,) = server.responses(COPY_A_CALL, sampling)
    calls = json.loads(whole["tool_calls"][0])
    assert_valid_calls(calls)
    # Too many tokens for one step, however well they are drafted.
    long = record(code={"type": "string", "pattern": "^[0-9]{70}$"})
    sampling |= {"tools": [tool("get_weather", long)], "max_tokens": 140}
    calls = json.loads(server.responses(COPY_A_CALL, sampling)[0]["tool_calls"][0])
    chunks = server.responses(COPY_A_CALL, sampling, stream=True)
    deltas = [delta for chunk in chunks for delta in json.loads(chunk["tool_calls"][0])]
    assert len(deltas) > 1
    assert deltas[0]["function"]["name"] == calls[0]["function"]["name"]
    arguments = "".join(delta["function"]["arguments"] for delta in deltas)
    assert arguments == calls[0]["function"]["arguments"]
    assert "tool_call" not in "".join(chunk["text_output"][0] for chunk in chunks)


def calls_and_content(server, sampling, stream):
    chunks = server.responses("Call it.", sampling, stream=stream, return_finish_reason=True)
    calls = {}
    for chunk in chunks:
        entries = json.loads(chunk["tool_calls"][0])
        assert len({entry["index"] for entry in entries}) == len(entries)
        for entry in entries:
            call = calls.setdefault(entry["index"], [entry["function"].get("name"), ""])
            call[1] += entry["function"]["arguments"]
    content = "".join(chunk["text_output"][0] for chunk in chunks)
    return list(calls.values()), content, chunks[-1]["finish_reason"][0]


@pytest.mark.parametrize("stream", [False, True])
def test_arguments_come_back_as_they_were_written(server, stream):
    members = '{"text": {"const": "a </tool_call> b"}, "n": {"const": 1.234567890123456789}}'
    parameters = f'{{"properties": {members}, "required": ["text", "n"]}}'
    sampling = {"tools": [tool("save", parameters)], "tool_choice": named("save")}
    calls, *rest = calls_and_content(server, sampling | {"max_tokens": 120}, stream)
    ((name, arguments),) = calls
    assert (name, *rest) == ("save", "", "tool_calls")
    wanted = {"text": "a </tool_call> b", "n": Decimal("1.234567890123456789")}
    assert json.loads(arguments, parse_float=Decimal) == wanted


def test_a_cut_call_keeps_the_calls_before_it(server):
    sampling = {"tools": [tool("ping", record())], "tool_choice": "required", "temperature": 0}
    sampling |= {"min_tokens": 40, "max_tokens": 40}
    calls, *rest = whole = calls_and_content(server, sampling, stream=False)
    assert (calls[0][0], json.loads(calls[0][1]), *rest) == ("ping", {}, "", "length")
    assert calls_and_content(server, sampling, stream=True) == whole


@pytest.mark.parametrize("choice", ["auto", "none"])
def test_an_answer_without_calls_is_text(server, choice):
    answer = server.chat("Say hello.", tools=TOOLS, tool_choice=choice, temperature=0, max_tokens=9)
    assert answer["text_output"].startswith("Hello")
    assert answer["tool_calls"] == []


@pytest.mark.parametrize("wants_call", [True, False])
def test_tools_together_with_a_response_format(server, wants_call):
    less_than = AutoTokenizer.from_pretrained(MODEL).convert_tokens_to_ids("<")
    bias = {less_than: 100 if wants_call else -100}
    sampling = {"tools": TOOLS, "parallel_tool_calls": False, "logit_bias": bias}
    answer = server.chat("Weather?", guided_json=TICKET, **sampling)
    if wants_call:
        assert_valid_calls(answer["tool_calls"])
    else:
        jsonschema.validate(json.loads(answer["text_output"]), TICKET)


@pytest.mark.parametrize(
    ("sampling", "message"),
    [
        (
            {"tools": [TOOLS[0], BROKEN], "tool_choice": named("b")},
            "tools/1/function/parameters",
        ),
        ({"tools": TOOLS, "tool_choice": named("get_date")}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": named("get_weather"), "stop": "city"}, "stop: 'city'"),
        ({"chat_template_kwargs": {"chat_template": "x"}}, ".*'chat_template' cannot be set"),
    ],
)
def test_refusals(server, sampling, message):
    with pytest.raises(Refused, match=f"^INVALID_ARG: {message}"):
        server.chat("Hi", **sampling)


SUM = {"syntax": "lark", "definition": 'start: DIGIT " + \\"" DIGIT\n%import common.DIGIT'}
ADD = {"name": "add", "format": {"type": "grammar", "grammar": SUM}}
MATHS = {"name": "maths", "tools": [{"type": "custom", "custom": ADD}]}


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_tool_in_a_namespace_beside_a_broken_tool(server, stream):
    tools = [BROKEN, *TOOLS, {"type": "namespace", "namespace": MATHS}]
    allowed = [named("b"), {"type": "namespace", "namespace": {"name": "maths"}}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": allowed}}
    sampling = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False}
    chunks = server.responses(None, sampling | {"messages": CONVERSATION}, stream=stream)
    call, *rest = [entry for chunk in chunks for entry in json.loads(chunk["tool_calls"][0])]
    call["custom"]["input"] += "".join(entry["custom"]["input"] for entry in rest)
    assert (call["type"], call["custom"]["name"], call["custom"]["namespace"]) == (
        "custom",
        "add",
        "maths",
    )
    assert re.fullmatch(r'\d \+ "\d', call["custom"]["input"])
    wait_for(lambda: server.log.read_text().count("The tool 'b' is left out") == 1)

    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "9"}]
    assert server.generate(None, {"messages": CONVERSATION + turns, "max_tokens": 1})


def test_the_final_message_is_continued(server):
    messages = [{"role": "user", "content": "Count to five."}]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    messages.append({"role": "assistant", "content": "One, two,"})
    sampling = {"temperature": 0, "max_tokens": 4}
    answer = server.generate(
        None, sampling | {"messages": messages, "continue_final_message": True}
    )
    assert answer["text_output"] == server.text(prompt + "One, two,", **sampling)
    assert "three" in answer["text_output"]


def prompt_of(server, messages, **sampling):
    sampling |= {"messages": messages, "max_tokens": 1}
    answer = server.generate(None, sampling, return_prompt_text=True, return_finish_reason=True)
    return answer["prompt_text"]


def test_tools_and_earlier_calls_reach_a_template_that_drops_them(server):
    function = {"name": "get_weather", "arguments": '{"city":"Oslo","days":1}'}
    messages = [
        *CONVERSATION,
        {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "Snow"},
    ]
    first, later = (prompt_of(server, some, tools=TOOLS) for some in (CONVERSATION, messages))
    assert first.startswith('<|im_start|>system\nBe brief.\n\nTools:\n{"name": "get_weather"}\n')
    assert later.removeprefix(first).startswith(
        '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo", "days": 1}}\n'
        "</tool_call><|im_end|>\n<|im_start|>user\nget_weather returned: Snow\n"
        "Use this to answer in words, if it is enough.<|im_end|>"
    )
    bare = prompt_of(server, CONVERSATION)
    assert prompt_of(server, CONVERSATION, tools=TOOLS, add_descriptions=False) == bare
    assert prompt_of(server, CONVERSATION, tools=TOOLS, tool_choice="none") == bare


def test_a_description_reaches_the_model_in_chat_only(server):
    schema = record(word={"type": "string", "description": 'Always the word "tulip".'})
    answers = [
        server.chat("Hi", guided_json=schema, temperature=0, max_tokens=40, add_descriptions=flag)
        for flag in (True, False)
    ]
    assert ["tulip" in answer["text_output"] for answer in answers] == [True, False]
    raw = server.generate(
        "Hi", {"guided_json": schema | {"const": {"word": ""}}}, return_prompt_text=True
    )
    assert raw["prompt_text"] == "Hi"
    assert prompt_of(server, CONVERSATION, guided_json=TICKET) == prompt_of(server, CONVERSATION)


def test_descriptions_that_overflow_the_context(server):
    schema = record(word={"const": 1, "description": "Very long. " * 1000})
    assert server.chat("Hi", guided_json=schema)["text_output"] == '{"word": 1}'
    assert server.chat("Hi", tools=[tool("a", schema)], tool_choice=named("a"))["tool_calls"]
    with pytest.raises(Refused, match="context length"):
        server.chat("Hi", tools=[tool("a", schema)])


def test_a_bad_schema_with_descriptions_is_refused_as_any_other(server):
    with pytest.raises(Refused, match=r"^INVALID_ARG: guided_json"):
        server.chat("Hi", guided_json={"description": "A", "properties": 3, "required": 1})

"""Tools and messages as agents really send them."""

import json

import pytest

from support.schemas import TOOLS, WEATHER, named, record, tool
from support.turns import ASK, Turn, plan_tools, request_of
from triton_stencil import compat
from triton_stencil.chat import conversation
from triton_stencil.chat.calls import CallReader
from triton_stencil.chat.family import Family
from triton_stencil.chat.sloppy import as_meant
from triton_stencil.engine.tool_plans import ToolPlans
from triton_stencil.errors import InvalidRequest

DANGLING = tool("other", record(mode={"$ref": "#/$defs/Mode"}))
BROKEN = [
    DANGLING,
    tool("other", record(a={"type": "string", "pattern": "("})),
    tool("other", record(a={"enum": []})),
    tool("other", {"type": "array"}),
    tool("other", ["a", "b"]),
    tool("other", "{cut off"),
    tool("other tool"),
    tool("other", record(**{"a>b": {}})),  # Qwen's XML cannot write this key.
]
DOCS = {"type": "namespace", "namespace": {"name": "docs", "description": "D.", "tools": TOOLS}}
NOTE = {"type": "custom", "custom": {"name": "note"}}


@pytest.fixture(scope="module")
def family(shared_tokenizer):
    return Family.of(*shared_tokenizer, None, "qwen3_coder", None)


def planned(family, log=print, **fields):
    return plan_tools(ToolPlans(family, log), family.vocabulary, request_of(**fields))


def shown(left_out=(), **fields):
    """The request that the chat template gets."""
    return compat.chat.chat_request(
        conversation.request_fields(request_of(**fields).sampling, left_out)
    )


@pytest.mark.parametrize("broken", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_tool_is_left_out_and_logged_once(family, broken):
    log, name = [], broken["function"]["name"]
    tool_plans, tools = ToolPlans(family, log.append), [broken, *TOOLS]
    for choice in ("auto", "required"):
        request = request_of(tools=tools, tool_choice=choice)
        call_plan, _, left_out = plan_tools(tool_plans, family.vocabulary, request)
        assert [*call_plan.tools] == ["get_weather", "get_time"]
    assert [one.function.name for one in shown(left_out, tools=tools).tools] == [*call_plan.tools]
    assert len(log) == 1 and name in log[0]

    strict = broken | {"function": broken["function"] | {"strict": True}}
    for fields in ({"tools": tools, "tool_choice": named(name)}, {"tools": [strict, *TOOLS]}):
        with pytest.raises(InvalidRequest, match=r"^tools"):
            planned(family, **fields)


def test_with_no_tool_left_only_a_forced_call_fails(family):
    assert planned(family, tools=[DANGLING]) == (None, None, {"other"})
    with pytest.raises(InvalidRequest, match=r"^tools/0/function/parameters: .*Mode"):
        planned(family, tools=[DANGLING], tool_choice="required")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"properties": [], "required": None, "description": None}, {"properties": {}}),
        ({"type": "OBJECT", "required": "a"}, {"type": "object", "required": ["a"]}),
        (
            {"properties": {"a": {"type": "int", "required": True, "minimum": "1"}, "b": "str"}},
            {"properties": {"a": {"type": "integer", "minimum": 1}, "b": {"type": "string"}}}
            | {"required": ["a"]},
        ),
        ({"items": {"type": "any"}}, {"items": {}}),
        (WEATHER, WEATHER),
        *[(one, one) for one in [record(type={"const": None}, required={"enum": [{"a": None}]})]],
    ],
)
def test_what_a_schema_plainly_means(written, meant):
    assert as_meant(written) == meant


def function(name, **more):
    return {"type": "function", "name": name, **more}


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"mode": "auto", "tools": [named("get_time")]}, ["get_time"]),
        ({"mode": "required", "tools": [{"type": "custom", "name": "note"}]}, ["note"]),
        (
            {"tools": [{"type": "namespace", "name": "docs"}]},
            ["docs__get_weather", "docs__get_time"],
        ),
        ({"tools": [function("get_time", namespace="docs")]}, ["docs__get_time"]),
    ],
)
def test_allowed_tools_in_both_spellings(family, choice, names):
    for spelled in ({"allowed_tools": choice}, choice):
        fields = {"tools": [*TOOLS, DOCS, NOTE], "tool_choice": {"type": "allowed_tools"} | spelled}
        call_plan = planned(family, **fields).call_plan
        assert ([*call_plan.tools], call_plan.required) == (names, choice.get("mode") == "required")
        assert len(shown(**fields).tools) == 5


def test_calls_come_back_in_their_tools_own_terms_and_can_be_sent_again(family):
    tools = [{"type": "namespace", "name": "docs", "tools": [function("ls"), NOTE]}]
    text = "<tool_call>\n<function=docs__ls>\n</function>\n</tool_call>\n<tool_call>\n"
    text += (
        '<function=docs__note>\n<parameter=input>\n12 "é"\n</parameter>\n</function>\n</tool_call>'
    )
    turn = Turn(family, "Hi", tools=tools)
    assert turn.written(text)[2] == [("ls", {}), ("note", '12 "é"')]
    _, calls = CallReader(turn.job.call_plan, None).read(text, True)
    assert calls[1]["custom"] == {"name": "note", "namespace": "docs", "input": '12 "é"'}
    request = shown(tools=tools, messages=[{"role": "assistant", "tool_calls": calls}])
    assert [call["function"] for call in request.messages[0]["tool_calls"]] == [
        {"name": "docs__ls", "arguments": "{}"},
        {"name": "docs__note", "arguments": json.dumps({"input": '12 "é"'}, ensure_ascii=False)},
    ]


@pytest.mark.parametrize("arguments", ['{"port": "Co', "[]", "null", "7", "", [1], '"\\ud800"'])
def test_arguments_that_are_no_object_do_not_block_the_history(arguments):
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    (message,) = shown(messages=[{"role": "assistant", "tool_calls": [call]}]).messages
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == ["{}"]


def test_other_providers_fields_are_ignored():
    hint = {"cache_control": {"type": "ephemeral"}}
    parts = [{"type": "thinking", "thinking": "Hm"}, {"type": "refusal", "refusal": "No."} | hint]
    extras = {"reasoning_details": [{}], "thinking_blocks": [], "reasoning_text": "Hm", "id": "m1"}
    messages = [ASK[0] | hint, {"role": "assistant", "content": parts} | extras]
    mcp = {"name": "f", "inputSchema": WEATHER, "annotations": {}, "outputSchema": {}}
    request = shown(messages=messages, tools=[{"type": "function", "function": mcp} | hint])
    assert request.messages == [ASK[0], {"role": "assistant", "content": "No."}]
    assert request.tools[0].function.parameters == WEATHER


def custom(syntax, definition):
    grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": "run", "format": grammar}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"messages": [{"role": "assistant", "tool_call": []}]},
            "nearest known key is 'tool_calls'",
        ),
        ({"messages": [{"role": "assistant", "content": "A", "prefix": True}]}, "continue_final"),
        ({"tools": [function("f", paramters={})]}, "nearest known key is 'parameters'"),
        (
            {"tools": [*TOOLS, custom("lark", "start: x")]},
            "tools/2/custom/format/grammar/definition",
        ),
        ({"tools": [custom("regex", "(")]}, "tools/0/custom/format/grammar/definition"),
        ({"tools": [custom("lark", "start: %json {}")]}, "remove %json"),
        ({"messages": [ASK[0] | {f"x{n}": 1} for n in range(1001)]}, "1,000 unknown keys"),
        ({"tools": [DOCS, tool("docs__get_time")]}, "same name"),
        ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "tools": [named("x")]}}, "'x'"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "cannot go with"),
    ],
)
def test_refusals(family, fields, message):
    with pytest.raises(InvalidRequest, match=message):
        planned(family, **fields)

"""Whatever a body holds, it is taken or refused by a place that the client can find in it."""

import json
import random

import pytest

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.chat import ChatBody
from triton_stencil.gateway.completions import CompletionBody
from triton_stencil.gateway.errors import ApiError
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.gateway.responses import ResponsesBody
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.generation import parse_request

FUNCTION = {"name": "f", "description": "A tool", "parameters": {"type": "object"}}
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "a"}
BODIES = {
    ChatBody: {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
        "tools": [{"type": "function", "function": FUNCTION}],
        "max_completion_tokens": 5,
        "logprobs": True,
        "top_logprobs": 2,
        "stream_options": {"include_usage": True},
    },
    CompletionBody: {"prompt": [[1, 2], "Hi"], "echo": True, "logprobs": 1, "top_p": 1, "n": 2},
    ResponsesBody: {
        "instructions": "Be brief",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "reasoning", "content": [{"text": "Hm"}]},
            {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "g", "input": "a"},
            {"type": "function_call_output", "call_id": "a", "output": "Done"},
        ],
        "tools": [
            {"type": "web_search"},
            {"type": "function", **FUNCTION},
            {
                "type": "namespace",
                "name": "n",
                "tools": [{"type": "custom", "name": "g", "format": GRAMMAR}],
            },
        ],
        "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "f"}]},
        "text": {"format": {"type": "json_schema", "name": "a", "schema": {}}},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 5,
    },
}
JUNK = [None, True, -1, 2**70, 0.5, "", "x", [], [[]], ["x"], {}, {"x": 1}]


class Parser:
    """Stands where the backend would, as far as its parsing goes."""

    def __init__(self):
        self.sent = []

    def generate(self, model, inputs, exchange):
        self.sent.append(
            inputs | {"sampling_parameters": json.dumps(inputs["sampling_parameters"])}
        )


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def refusal(kind, sent):
    backend = Parser()
    try:
        body = kind.read(sent)
        body.events(backend, Exchange())
    except InvalidRequest as error:
        return ApiError.of(error)
    try:
        for inputs in backend.sent:
            parse_request(inputs, "", JsonStyle())
    except InvalidRequest as error:
        return ApiError.of(error).renamed(body.own_place)
    return None


@pytest.mark.parametrize("kind", BODIES)
def test_one_spoilt_value(kind):
    assert refusal(kind, BODIES[kind]) is None
    chance, places = random.Random(0), 0
    for _ in range(600):
        sent = json.loads(json.dumps(BODIES[kind]))
        holder, key = chance.choice(list(slots(sent)))
        holder[key] = chance.choice(JUNK)
        if (error := refusal(kind, sent)) and (place := error.body()["error"]["param"]):
            places += 1
            # The last step may be a key that is missing. A text or a scalar has no steps inside.
            found, steps = sent, place.split("/")
            for step in steps[:-1] or steps:
                if isinstance(found, dict | list) and found:
                    step = int(step) if isinstance(found, list) else step
                    assert isinstance(step, int) or step in found, error.message
                    found = found[step]
    assert places > 100

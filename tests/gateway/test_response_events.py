import asyncio
import json

from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from triton_stencil.gateway.backend import Piece
from triton_stencil.gateway.delivery import Delivery
from triton_stencil.gateway.errors import ApiError
from triton_stencil.gateway.exchange import Exchange, Usage
from triton_stencil.gateway.response_events import ResponseWriter

ECHOED = {"model": "m", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
EVENT = TypeAdapter(ResponseStreamEvent)


def call(index, arguments, name=None):
    if name is None:
        return {"index": index, "function": {"arguments": arguments}}
    return {"index": index, "id": name, "function": {"name": name, "arguments": arguments}}


def delivered(*steps):
    """The events on the wire, each held to the model that OpenAI's client has for it."""
    sent = []

    async def pieces():
        for step in steps:
            if isinstance(step, ApiError):
                raise step
            yield step

    async def send(message):
        sent.append(message.get("body", b""))

    exchange = Exchange(usage=Usage(3, 4))
    delivery = Delivery(ResponseWriter(ECHOED, exchange).stream(pieces()), True, exchange)
    asyncio.run(delivery({}, asyncio.Event().wait, send))
    lines = b"".join(sent).decode().splitlines()
    data = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    events = [EVENT.validate_python(event) for event in data]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def test_every_event_has_its_required_fields():
    *_, last = delivered(
        Piece(0, reasoning="Hm"),
        Piece(0, "Wait", tool_calls=[call(0, "{}", "f")], finish_reason="tool_calls"),
    )
    assert [item.type for item in last.response.output] == ["reasoning", "message", "function_call"]
    assert last.response.usage.total_tokens == 7
    assert "metadata" in last.response.model_fields_set


def test_a_failure_is_the_next_event_in_the_sequence():
    *_, last = delivered(Piece(0, "Hi"), ApiError("UNAVAILABLE", "gone"))
    assert (last.type, last.message) == ("error", "UNAVAILABLE: gone")
    assert last.error["message"] == last.message  # What makes OpenAI's client raise.


def test_text_that_comes_with_the_end_of_a_call_stays_out_of_it():
    *_, last = delivered(
        Piece(0, tool_calls=[call(0, '{"a":', "f")]),
        Piece(0, "And", tool_calls=[call(0, " 1}"), call(1, "{}", "g")], finish_reason="stop"),
    )
    first, between, second = last.response.output
    assert (first.arguments, between.content[0].text, second.arguments) == ('{"a": 1}', "And", "{}")


def test_custom_calls_and_namespaces():
    first = {"index": 0, "id": "a", "custom": {"name": "sum", "namespace": "math", "input": "1"}}
    events = delivered(
        Piece(0, tool_calls=[first]),
        Piece(0, tool_calls=[{"index": 0, "custom": {"input": " + 2"}}], finish_reason="stop"),
    )
    (item,) = events[-1].response.output
    assert (item.type, item.namespace, item.input) == ("custom_tool_call", "math", "1 + 2")
    deltas = [e.delta for e in events if e.type == "response.custom_tool_call_input.delta"]
    assert deltas == ["1", " + 2"]

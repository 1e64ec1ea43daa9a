from typing import Literal

import instructor
from openai import AsyncOpenAI
from pydantic import BaseModel
from task import (
    MAX_TOKENS,
    MODEL,
    QUESTION,
    TEXT,
    Person,
    check,
    extraction,
    get_weather,
    tool_loop,
)

SETTINGS = {"model": MODEL, "temperature": 0, "max_retries": 1}


class GetWeather(BaseModel):
    city: Literal["Paris", "Lisbon"]


class Report(BaseModel):
    weather: str


def client(mode):
    return instructor.from_openai(AsyncOpenAI(), mode=mode)


def extract(mode):
    messages = [{"role": "user", "content": TEXT}]
    return extraction(client(mode).create(response_model=Person, messages=messages, **SETTINGS))


async def loop():
    """It has no loop of its own. Each turn is a streamed call, and the last one is the answer."""
    tools, settings = client(instructor.Mode.TOOLS), SETTINGS | {"max_tokens": MAX_TOKENS}
    messages = [{"role": "user", "content": QUESTION}]
    calls = tools.create_partial(response_model=GetWeather, messages=messages, **settings)
    call = [partial async for partial in calls][-1]
    function = {"name": "GetWeather", "arguments": call.model_dump_json()}
    messages += [
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1", "content": get_weather(call.city)},
    ]
    async for report in tools.create_partial(response_model=Report, messages=messages, **settings):
        yield report.model_dump_json()


check(
    {
        "extraction by schema": lambda: extract(instructor.Mode.JSON_SCHEMA),
        "extraction by tool": lambda: extract(instructor.Mode.TOOLS),
        "extraction, Responses API": lambda: extract(instructor.Mode.RESPONSES_TOOLS),
        "tool loop": lambda: tool_loop(loop()),
    }
)

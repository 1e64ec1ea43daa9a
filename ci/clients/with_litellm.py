import json

import litellm
from pydantic import TypeAdapter
from task import (
    API_KEY,
    BASE_URL,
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

SETTINGS = {"api_base": BASE_URL, "api_key": API_KEY, "temperature": 0, "max_tokens": MAX_TOKENS}
FUNCTION = {"name": "get_weather", "parameters": TypeAdapter(get_weather).json_schema()}


def complete(provider, messages, **options):
    return litellm.acompletion(f"{provider}/{MODEL}", messages, **SETTINGS, **options)


async def extract(provider):
    reply = await complete(provider, [{"role": "user", "content": TEXT}], response_format=Person)
    return Person.model_validate_json(reply.choices[0].message.content)


async def loop(provider):
    messages = [{"role": "user", "content": QUESTION}]
    options = {"tools": [{"type": "function", "function": FUNCTION}], "stream": True}
    stream = await complete(provider, messages, tool_choice="required", **options)
    message = litellm.stream_chunk_builder([chunk async for chunk in stream]).choices[0].message
    messages.append(message)
    for call in message.tool_calls:
        result = get_weather(**json.loads(call.function.arguments))
        messages.append(
            {"role": "tool", "tool_call_id": call.id, "name": call.function.name, "content": result}
        )
    async for chunk in await complete(provider, messages, **options):
        yield chunk.choices[0].delta.content


check(
    {
        "extraction": lambda: extraction(extract("openai")),
        "extraction, vLLM provider": lambda: extraction(extract("hosted_vllm")),
        "tool loop": lambda: tool_loop(loop("openai")),
        "tool loop, vLLM provider": lambda: tool_loop(loop("hosted_vllm")),
    }
)

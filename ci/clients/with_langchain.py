from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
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

chat = ChatOpenAI(model=MODEL, temperature=0, max_tokens=MAX_TOKENS)
responses = ChatOpenAI(model=MODEL, temperature=0, max_tokens=MAX_TOKENS, use_responses_api=True)


def extract(model, **options):
    return extraction(model.with_structured_output(Person, **options).ainvoke(TEXT))


@wrap_model_call
async def call_first(request, handler):
    is_first = len(request.messages) == 1
    return await handler(request.override(tool_choice="required") if is_first else request)


async def loop(model):
    agent = create_agent(model, [get_weather], middleware=[call_first])
    async for message, _ in agent.astream({"messages": QUESTION}, stream_mode="messages"):
        if isinstance(message, AIMessageChunk):
            yield message.text


check(
    {
        "extraction by schema": lambda: extract(chat),
        "extraction by tool": lambda: extract(chat, method="function_calling"),
        "extraction, Responses API": lambda: extract(responses),
        "tool loop": lambda: tool_loop(loop(chat)),
        "tool loop, Responses API": lambda: tool_loop(loop(responses)),
    }
)

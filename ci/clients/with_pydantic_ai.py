from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.vllm import VLLMProvider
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

SETTINGS = {"temperature": 0, "max_tokens": MAX_TOKENS}
chat, responses = OpenAIChatModel(MODEL), OpenAIResponsesModel(MODEL)
as_vllm = OpenAIChatModel(MODEL, provider=VLLMProvider(base_url=BASE_URL, api_key=API_KEY))


async def extract(model, output_type):
    result = await Agent(model, output_type=output_type, model_settings=SETTINGS).run(TEXT)
    return result.output


def call_first(context):
    return SETTINGS | {"tool_choice": "required" if context.run_step <= 1 else "auto"}


async def loop(model):
    agent = Agent(model, tools=[get_weather], model_settings=call_first)
    async with agent.run_stream(QUESTION) as run:
        async for text in run.stream_text(delta=True, debounce_by=None):
            yield text


check(
    {
        "extraction by schema": lambda: extraction(extract(chat, NativeOutput(Person))),
        "extraction by tool": lambda: extraction(extract(chat, Person)),
        "extraction, Responses API": lambda: extraction(extract(responses, Person)),
        "extraction, vLLM provider": lambda: extraction(extract(as_vllm, Person)),
        "tool loop": lambda: tool_loop(loop(chat)),
        "tool loop, Responses API": lambda: tool_loop(loop(responses)),
    }
)

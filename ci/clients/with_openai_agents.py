from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    function_tool,
)
from openai import AsyncOpenAI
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

SETTINGS = {"temperature": 0, "max_tokens": MAX_TOKENS}
chat = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI())
responses = OpenAIResponsesModel(MODEL, AsyncOpenAI())


async def extract(model):
    settings = ModelSettings(**SETTINGS)
    agent = Agent("Extractor", model=model, output_type=Person, model_settings=settings)
    return (await Runner.run(agent, TEXT)).final_output


async def loop(model):
    # The library resets the choice after the first call.
    settings = ModelSettings(**SETTINGS, tool_choice="required", parallel_tool_calls=False)
    tools = [function_tool(get_weather)]
    agent = Agent("Forecaster", model=model, tools=tools, model_settings=settings)
    async for event in Runner.run_streamed(agent, QUESTION).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield event.data.delta


check(
    {
        "extraction": lambda: extraction(extract(chat)),
        "extraction, Responses API": lambda: extraction(extract(responses)),
        "tool loop": lambda: tool_loop(loop(chat)),
        "tool loop, Responses API": lambda: tool_loop(loop(responses)),
    }
)

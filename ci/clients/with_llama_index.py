from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.llms.openai_like import OpenAILike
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


def model(**options):
    return OpenAILike(
        model=MODEL,
        api_base=BASE_URL,
        api_key=API_KEY,
        is_chat_model=True,
        is_function_calling_model=True,
        temperature=0,
        max_tokens=MAX_TOKENS,
        **options,
    )


def extract(**options):
    return extraction(model(**options).astructured_predict(Person, PromptTemplate(TEXT)))


async def loop():
    agent = FunctionAgent(tools=[get_weather], llm=model(), initial_tool_choice="get_weather")
    run = agent.run(QUESTION)
    async for event in run.stream_events():
        if isinstance(event, AgentStream):
            yield event.delta
    await run


check(
    {
        "extraction by schema": lambda: extract(should_use_structured_outputs=True),
        "extraction by tool": extract,
        "tool loop": lambda: tool_loop(loop()),
    }
)

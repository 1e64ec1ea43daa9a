"""What every client is asked to do, and how its answers are judged."""

import asyncio
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pydantic import BaseModel

BASE_URL, MODEL = os.environ["OPENAI_BASE_URL"], os.environ["MODEL"]
API_KEY = os.environ["OPENAI_API_KEY"]
TEXT = "Extract the person: Maria is 34 years old."
QUESTION = "What is the weather in Paris?"
MAX_TOKENS = 100
_calls: list[str] = []


class Person(BaseModel):
    name: str
    age: int


def get_weather(city: Literal["Paris", "Lisbon"]) -> str:
    """Get the weather in a city."""
    _calls.append(city)
    return f"It is sunny in {city}."


def _only_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    """Stop telemetry or a download that the environment has failed to turn off."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"  FAILED  the library was stopped from reaching {host!r}", flush=True)
        os._exit(1)  # The library could catch an exception, or be in a thread of its own.


sys.addaudithook(_only_loopback)


async def extraction(extract: Awaitable[Person]) -> str:
    person = await extract
    assert person.model_dump() == {"name": "Maria", "age": 34}, person
    return repr(person)


async def tool_loop(pieces: Any) -> str:
    """`pieces` yields the text of an answer that follows a call to `get_weather`."""
    _calls.clear()
    texts = [piece async for piece in pieces if piece]
    assert "Paris" in _calls, f"the tool was called with {_calls}"
    assert len(texts) > 1, f"the answer did not stream: {texts}"
    assert "sunny" in "".join(texts).lower(), f"the answer ignores the result: {texts}"
    return repr("".join(texts))


def check(cases: dict[str, Callable[[], Awaitable[str]]]) -> None:
    """Run each case, print its outcome, and exit with 1 if any failed."""

    async def passes(name: str) -> bool:
        try:
            print(f"  ok      {name}: {(await cases[name]())[:90]}", flush=True)
        except Exception as error:
            print(f"  FAILED  {name}: {traceback.format_exception_only(error)[0]}", flush=True)
            return False
        return True

    async def all_pass() -> bool:
        outcomes = [await passes(name) for name in cases]
        return all(outcomes)

    sys.exit(0 if asyncio.run(all_pass()) else 1)

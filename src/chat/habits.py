"""What a model's chat template shows of a conversation, found by rendering small ones."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

_MARK = "stencilmark"
_ASK = {"role": "user", "content": "Hi"}

# From the fields of a chat request to its prompt's text.
Render = Callable[[dict[str, Any]], Awaitable[str]]


@dataclass(frozen=True)
class Habits:
    """A template may drop any of these without a word, or refuse them."""

    shows_system: bool = True
    shows_tools: bool = True
    shows_calls: bool = True
    shows_results: bool = True

    @classmethod
    async def of(cls, render: Render) -> "Habits":
        async def shows(**fields: Any) -> bool:
            try:
                return _MARK in await render(fields)
            except Exception:  # A template is a program, and may raise anything.
                return False

        tools = await shows(messages=[_ASK], tools=[_tool(_MARK)])
        offered = {"tools": [_tool("look")]} if tools else {}
        calls = await shows(messages=_exchange(_MARK, "Done"), **offered)
        # A template that knows nothing of tools prints any role, though the model never saw it.
        results = (tools or calls) and await shows(messages=_exchange("it", _MARK), **offered)
        system = await shows(messages=[{"role": "system", "content": _MARK}, _ASK])
        return cls(system, tools, calls, results)

    @property
    def summary(self) -> str:
        """For the log."""
        shown = {
            "tools": self.shows_tools,
            "calls": self.shows_calls,
            "results": self.shows_results,
        }
        dropped = [name for name, shows in shown.items() if not shows]
        return f"; its template lacks {', '.join(dropped)}" if dropped else ""


def _tool(name: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {"at": {"type": "string", "description": "It"}}}
    function = {"name": name, "description": "Looks.", "parameters": parameters}
    return {"type": "function", "function": function}


def _exchange(argument: str, result: str) -> list[dict[str, Any]]:
    function = {"name": "look", "arguments": f'{{"at": "{argument}"}}'}
    call = {"id": "abcdefghi", "type": "function", "function": function}
    return [
        _ASK,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": result, "tool_call_id": call["id"]},
    ]

"""What a server wrote for one request, and whether two servers wrote the same."""

import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any


@dataclass
class Answer:
    """Filled in as the response arrives. Times are in seconds from the request's start."""

    text: str = ""
    # The name and the arguments of each tool call.
    calls: list[list[str]] = field(default_factory=list)
    tokens: int = 0
    prompt_tokens: int = 0
    cut_off: bool = False
    error: str = ""
    first_token: float = 0
    latency: float = 0

    def add(self, text: str | None, calls: list[Any] | None, finish_reason: str | None) -> None:
        """`calls` are in the shape of OpenAI's deltas. Whole ones may lack an index."""
        self.text += text or ""
        for call in calls or ():
            index, function = call.get("index", len(self.calls)), call.get("function") or {}
            self.calls += [["", ""] for _ in range(len(self.calls), index + 1)]
            self.calls[index][0] += function.get("name") or ""
            self.calls[index][1] += function.get("arguments") or ""
        self.cut_off |= finish_reason == "length"

    def agrees_with(self, other: "Answer") -> bool:
        """JSON is compared by value, so its whitespace and the order of its keys do not count."""
        return not (self.error or other.error) and self._values() == other._values()

    def _values(self) -> Any:
        return _value(self.text), [(name, _value(arguments)) for name, arguments in self.calls]


def _value(text: str) -> Any:
    def number(digits: str) -> tuple[Decimal]:
        return (Decimal(digits),)  # In a tuple, since Python takes `true` for 1.

    try:
        return [json.loads(text, parse_int=number, parse_float=number)]
    except (ValueError, ArithmeticError, RecursionError):
        return text.strip()

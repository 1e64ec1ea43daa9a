"""Reads tool calls out of an answer with vLLM's parser, and keeps them for the final check."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from triton_stencil import compat
from triton_stencil.chat.tools import Calling
from triton_stencil.errors import Violation
from triton_stencil.request.fields import quoted
from triton_stencil.request.spellings import Stated

Json = dict[str, Any]


class CallReader:
    def __init__(self, calling: Calling, tokenizer: Any, streams: bool) -> None:
        self._calling = calling
        # In auto a parser reads the model's own format, which our constraints make it write.
        fields = {"messages": [], "tools": calling.typed_tools, "tool_choice": "auto"}
        self._request = compat.chat.chat_request(fields)
        self._streams = streams
        self._parser = compat.chat.tool_parser(calling.parser, tokenizer, self._request)
        # Each call's name, and the pieces of its arguments.
        self._calls: dict[int, tuple[str, list[str]]] = {}

    def read(self, text: str, tokens: Sequence[int], last: bool) -> tuple[str, list[Json]]:
        """Return the content in `text`, and its calls as OpenAI's API has them."""
        if self._streams:
            message = self._parser.parse_delta(text, list(tokens), self._request, [], finished=last)
            content, found = (message.content, message.tool_calls) if message else ("", [])
            calls = [self._add(call.index, call) for call in found or () if call.function]
        else:
            content, found = compat.chat.whole_tool_calls(self._parser, text, self._request)
            calls = [self._add(index, call) for index, call in enumerate(found)]
        return content or "", calls

    def _add(self, index: int, call: Any) -> Json:
        function = {"arguments": call.function.arguments or ""}
        entry = {"index": index, "function": function}
        if index not in self._calls:
            function["name"] = call.function.name or ""
            # Nine letters and digits is the one form that every chat template takes back.
            entry |= {"id": call.id or secrets.token_hex(5)[:9], "type": "function"}
            self._calls[index] = (function["name"], [])
        self._calls[index][1].append(function["arguments"])
        return entry

    @property
    def called(self) -> bool:
        return bool(self._calls)

    def to_check(self, content: str) -> Iterator[tuple[Stated, str]]:
        """Each call's schema and arguments. Raises `Violation` for what needs no schema to see."""
        calling = self._calling
        if (calling.required and not self._calls) or any(t in content for t in calling.triggers):
            raise Violation(
                "tools: the model's call could not be read, as when an argument holds the text "
                "that ends a call; retry"
            )
        if len(self._calls) > 1 and not calling.parallel:
            raise Violation("parallel_tool_calls: the model made more than one call; retry")
        for name, pieces in self._calls.values():
            if name not in calling.schemas:
                raise Violation(f"tools: the model called {quoted(name)}, which is not one; retry")
            yield calling.schemas[name], "".join(pieces)

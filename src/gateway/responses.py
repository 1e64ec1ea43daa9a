"""/v1/responses: its request, in the chat shapes that the backend takes."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend
from triton_stencil.gateway.body import Events, GenerationBody, Json, Options
from triton_stencil.gateway.exchange import Exchange
from triton_stencil.gateway.response_events import ResponseWriter
from triton_stencil.gateway.response_input import as_turns
from triton_stencil.gateway.scores import chat_scores
from triton_stencil.request.chat import MAX_MESSAGES, MAX_PARTS
from triton_stencil.request.fields import FAIL_FAST, Integer
from triton_stencil.request.tools import MAX_TOOLS
from triton_stencil.request.unsupported import Unsupported

# Tools that OpenAI's servers run, or whose calls only its models know how to write.
HOSTED_TOOL = re.compile(
    r"(web_search|file_search|code_interpreter|image_generation|computer|mcp|tool_search"
    r"|(local_)?shell|apply_patch|programmatic_tool_calling)\w*"
)
# The other values of `include` ask for what hosted tools give, or for encrypted thoughts.
LOGPROBS = "message.output_text.logprobs"
# The objects in which chat nests what this API writes flat.
_NESTING = re.compile(r"/(?:function|custom|namespace|allowed_tools|grammar)(?=/|$)")


class Text(Options):
    """The `text` key of a request, which holds the output format."""

    format: Json = {"type": "text"}  # noqa: RUF012  Pydantic copies defaults.


class Reasoning(Options):
    """The `reasoning` key of a request. Thoughts come whole, whatever summary is asked for."""

    effort: str | None = None
    # Other values of these would change the answer. The last two are OpenRouter's.
    mode: Literal["standard"] = "standard"
    enabled: Literal[True] = True
    max_tokens: None = None


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class ResponsesBody(GenerationBody):
    """A request to /v1/responses."""

    unsupported: ClassVar[Unsupported] = {
        **GenerationBody.unsupported,
        "logprobs": (False,),
        "messages": (),
        "prompt_logprobs": (),
    }
    places: ClassVar[dict[str, str]] = {
        "response_format/json_schema": "text/format",
        "response_format": "text/format",
        "reasoning_effort": "reasoning/effort",
        "logprobs": "top_logprobs",
        "messages": "input",
    }

    input: Annotated[
        list[Json],
        Field(max_length=MAX_MESSAGES + MAX_PARTS),
        FAIL_FAST,
        BeforeValidator(_as_items),
    ]
    instructions: str | None = None
    tools: Annotated[tuple[Json, ...], Field(max_length=MAX_TOOLS), FAIL_FAST] = ()
    tool_choice: str | Json = "auto"
    text: Text = Text()
    reasoning: Reasoning = Reasoning()
    include: Annotated[tuple[str, ...], FAIL_FAST] = ()
    top_logprobs: Integer = 0
    truncation: Literal["auto", "disabled"] = "disabled"
    metadata: Any = None
    n: Literal[1] = 1

    def events(self, backend: Backend, exchange: Exchange) -> Events:
        if self.top_logprobs and LOGPROBS not in self.include:
            raise InvalidRequest(f'top_logprobs: needs "{LOGPROBS}" in include; add it')
        answer = self.text.format
        inputs = self.inputs(
            messages=self.messages(),
            tools=list(self._served_tools().values()),
            tool_choice=self._served_choice(),
            response_format=_nested(answer) if answer != Text().format else None,
            reasoning_effort=self.reasoning.effort,
            logprobs=self.top_logprobs if LOGPROBS in self.include else None,
            truncate_prompt_tokens=-1 if self.truncation == "auto" else None,
        )
        echoed = {
            "model": self.model,
            "instructions": self.instructions,
            "metadata": self.metadata,
            "tools": self.tools,
            "tool_choice": self.tool_choice,
            "text": {"format": answer},
            "truncation": self.truncation,
            "parallel_tool_calls": self.passed_on.get("parallel_tool_calls", True),
            "temperature": self.passed_on.get("temperature"),
            "top_p": self.passed_on.get("top_p"),
            "max_output_tokens": self.passed_on.get("max_tokens"),
        }
        writer = ResponseWriter(
            echoed,
            exchange,
            self.include_reasoning,
            lambda scores: chat_scores(scores, self.top_logprobs, self.return_tokens_as_token_ids),
        )
        pieces = backend.generate(self.model, inputs, exchange)
        return writer.stream(pieces) if self.stream else writer.whole(pieces)

    def messages(self) -> list[Json]:
        return [turn.message for turn in as_turns(self.instructions, self.input)]

    def own_place(self, place: str) -> str:
        place = place.removeprefix("sampling_parameters/")
        match place.split("/"):
            case ["messages", number, *steps] if number.isdigit():
                return as_turns(self.instructions, self.input)[int(number)].own_place(steps)
            case ["tools", number, *steps] if number.isdigit():
                sent = list(self._served_tools())[int(number)]
                place = "/".join(["tools", str(sent), *steps])
                return place if "function" in self.tools[sent] else _NESTING.sub("", place)
            case ["tool_choice", *_]:
                return _NESTING.sub("", place)
            case [key, *_] if key in self.sent_as:
                return self.sent_as[key] + place.removeprefix(key)
            case ["truncate_prompt_tokens"]:
                return "truncation"
        return super().own_place(place)

    def _served_tools(self) -> dict[int, Json]:
        """By their place in `tools`. A hosted tool is only offered, so it is never called."""
        return {place: tool for place, tool in enumerate(self.tools) if not _is_hosted(tool)}

    def _served_choice(self) -> str | Json:
        choice = self.tool_choice
        if _is_hosted(choice):
            raise InvalidRequest("tool_choice: this server runs no hosted tools; name a function")
        if isinstance(choice, dict) and isinstance(choice.get("tools"), list):
            return choice | {"tools": [tool for tool in choice["tools"] if not _is_hosted(tool)]}
        return choice


def _is_hosted(tool: Any) -> bool:
    return isinstance(tool, dict) and HOSTED_TOOL.fullmatch(str(tool.get("type"))) is not None


def _nested(flat: Json) -> Json:
    """This API writes a schema's keys beside `type`, where chat has them in `json_schema`."""
    if (kind := flat.get("type")) != "json_schema" or kind in flat:
        return flat
    return {"type": kind, kind: {key: value for key, value in flat.items() if key != "type"}}

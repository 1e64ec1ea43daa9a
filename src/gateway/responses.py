"""/v1/responses: its request, in the chat shapes that the backend takes."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.backend import Backend, Usage
from triton_stencil.gateway.body import UNSUPPORTED, Body
from triton_stencil.gateway.choices import Events, Json
from triton_stencil.gateway.response_events import ResponseWriter
from triton_stencil.request.chat import MAX_MESSAGES, MAX_PARTS, MAX_TOOLS
from triton_stencil.request.fields import FAIL_FAST, Fields, quoted


class Text(Fields):
    """The `text` key of a request, which holds the output format."""

    format: Json = {"type": "text"}  # noqa: RUF012  Pydantic copies defaults.
    verbosity: Literal["medium"] = "medium"


class Reasoning(Fields):
    """The `reasoning` key of a request."""

    effort: str | None = None
    # "auto" leaves the choice to the server, which gives the thoughts whole.
    summary: Literal["auto"] = "auto"


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class ResponsesBody(Body):
    """A request to /v1/responses."""

    renamed: ClassVar[dict[str, str]] = {"max_output_tokens": "max_tokens"}
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = UNSUPPORTED | {
        "prompt": (),
        "logprobs": (False,),
        "top_logprobs": (0,),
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
    n: Literal[1] = 1

    def events(self, backend: Backend) -> Events:
        answer = self.text.format
        choice = self.tool_choice
        inputs = self.inputs(
            messages=self.messages(),
            tools=[_nested(tool, "function") for tool in self.tools],
            tool_choice=choice if isinstance(choice, str) else _nested(choice, "function"),
            response_format=_nested(answer, "json_schema") if answer != Text().format else None,
            reasoning_effort=self.reasoning.effort,
        )
        usage = Usage()
        echoed = {
            "model": self.model,
            "instructions": self.instructions,
            "tools": self.tools,
            "tool_choice": choice,
            "text": {"format": answer},
            "parallel_tool_calls": self.passed_on.get("parallel_tool_calls", True),
            "temperature": self.passed_on.get("temperature"),
            "top_p": self.passed_on.get("top_p"),
            "max_output_tokens": self.passed_on.get("max_tokens"),
        }
        writer = ResponseWriter(echoed, usage)
        pieces = backend.generate(self.model, inputs, usage)
        return writer.stream(pieces) if self.stream else writer.whole(pieces)

    def messages(self) -> list[Json]:
        messages: list[Json] = []
        if self.instructions:
            messages.append({"role": "system", "content": self.instructions})
        for number, item in enumerate(self.input):
            message = _as_message(item, f"input/{number}")
            # What the API lists as separate items, a chat template takes as one turn.
            if messages and _continues_turn(messages[-1], message):
                _join(messages[-1], message)
            else:
                messages.append(message)
        return messages


def _continues_turn(last: Json, message: Json) -> bool:
    both_assistant = last["role"] == message["role"] == "assistant"
    # Nothing may stand between calls and their results.
    shared = {"role", "tool_calls", "content"} if "tool_calls" in last else {"role"}
    return both_assistant and last.keys() & message.keys() <= shared


def _join(last: Json, message: Json) -> None:
    """In place, since copying the turn for each of its calls takes quadratic time."""
    for key, value in message.items():
        if key in last and key != "role":
            last[key] = _as_list(last[key])
            last[key] += _as_list(value)
        else:
            last[key] = value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [{"type": "text", "text": value}]


def _nested(flat: Json, kind: str) -> Json:
    """This API writes `{"type": kind, ...}` where chat has `{"type": kind, kind: {...}}`."""
    if flat.get("type") != kind or kind in flat:
        return flat
    return {"type": kind, kind: {key: value for key, value in flat.items() if key != "type"}}


def _as_message(item: Json, place: str) -> Json:
    match item.get("type") or "message":
        case "message":
            return {"role": item.get("role"), "content": _as_content(item.get("content"))}
        case "function_call":
            function = {"name": item.get("name"), "arguments": item.get("arguments")}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            return {"role": "assistant", "tool_calls": [call]}
        case "function_call_output":
            content = _as_content(item.get("output"))
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": content}
        case "reasoning":
            parts = item.get("content") if isinstance(item.get("content"), list) else []
            texts = [str(part.get("text", "")) for part in parts or () if isinstance(part, dict)]
            return {"role": "assistant", "reasoning": "".join(texts)}
        case other:
            raise InvalidRequest(f"{place}: items of type {quoted(other)} are not supported")


def _as_content(content: Any) -> Any:
    return list(map(_as_part, content)) if isinstance(content, list) else content


def _as_part(part: Any) -> Any:
    match part:
        case {"type": "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": url}:
            return {"type": "image_url", "image_url": {"url": url}}
    return part

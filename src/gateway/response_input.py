"""The items of a Responses request, as the chat messages that the backend takes."""

from dataclasses import dataclass, field
from typing import Any

from triton_stencil.errors import InvalidRequest
from triton_stencil.gateway.body import Json
from triton_stencil.request.fields import quoted

# What chat calls the keys of a call or of its result.
ITEM_KEYS = {"id": "call_id", "tool_call_id": "call_id"}


@dataclass
class Turn:
    """One chat message, and where in the request its parts came from."""

    message: Json
    place: str
    # Those of its calls, and of each of its content parts.
    part_places: dict[str, list[str]] = field(default_factory=dict)

    def own_place(self, steps: list[str]) -> str:
        """`steps` lead from the message to a fault."""
        match steps:
            case [key, number, *rest] if key in self.part_places and number.isdigit():
                rest = [ITEM_KEYS.get(s, s) for s in rest if s not in ("function", "custom")]
                places = dict(enumerate(self.part_places[key]))
                return "/".join([places.get(int(number), self.place), *rest])
            case ["content", *rest] if self.message["role"] == "tool":
                steps = ["output", *rest]
        return "/".join([self.place, *(ITEM_KEYS.get(step, step) for step in steps)])


def as_turns(instructions: str | None, items: list[Json]) -> list[Turn]:
    """Raises `InvalidRequest`."""
    turns = (
        [Turn({"role": "system", "content": instructions}, "instructions")] if instructions else []
    )
    for number, item in enumerate(items):
        place = f"input/{number}"
        message = _as_message(item, place)
        # What the API lists as separate items, a chat template takes as one turn.
        if turns and _continues_turn(turns[-1].message, message):
            _join(turns[-1].message, message)
        else:
            turns.append(Turn(message, place))
        places = turns[-1].part_places
        if "tool_calls" in message:
            places.setdefault("tool_calls", []).append(place)
        elif "content" in message and message["role"] != "tool":
            count = len(_as_list(message["content"]))
            places.setdefault("content", []).extend(f"{place}/content/{n}" for n in range(count))
    return turns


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


def _as_message(item: Json, place: str) -> Json:
    # The type may be left out of a message, and of a reference.
    match item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} else "message"):
        case "message":
            return {"role": item.get("role"), "content": _as_content(item.get("content"))}
        case "function_call":
            return _as_call(item, "function", "arguments")
        case "custom_tool_call":
            return _as_call(item, "custom", "input")
        case "function_call_output" | "custom_tool_call_output":
            content = _as_content(item.get("output"))
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": content}
        case "reasoning":
            parts = item.get("content") if isinstance(item.get("content"), list) else []
            texts = [str(part.get("text", "")) for part in parts or () if isinstance(part, dict)]
            return {"role": "assistant", "reasoning": "".join(texts)}
        case "item_reference":
            raise InvalidRequest(
                f"{place}: an item_reference names a stored item, and this server stores none; set "
                "store: false, so that the client sends each item whole (in Vercel's AI SDK, "
                "providerOptions: { openai: { store: false } })"
            )
        case other:
            raise InvalidRequest(f"{place}: items of type {quoted(other)} are not supported")


def _as_call(item: Json, kind: str, text_key: str) -> Json:
    body = {key: item.get(key) for key in ("name", "namespace", text_key)}
    call = {"id": item.get("call_id"), "type": kind, kind: body}
    return {"role": "assistant", "tool_calls": [call]}


def _as_content(content: Any) -> Any:
    return list(map(_as_part, content)) if isinstance(content, list) else content


def _as_part(part: Any) -> Any:
    match part:
        case {"type": "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": url}:
            return {"type": "image_url", "image_url": {"url": url}}
    return part

"""Puts into a conversation what the model is asked for, where its chat template would not.

It all goes at the end of the system message. Requests with the same tools or schema then share it
in the prefix cache, as do the turns of one conversation.
"""

import json
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any

from triton_stencil import compat, exact_json
from triton_stencil.chat.call_writer import write_calls
from triton_stencil.chat.descriptions import Description
from triton_stencil.chat.habits import Habits
from triton_stencil.chat.templates import Format

Json = dict[str, Any]

# No context holds a larger schema, so none is read for its descriptions.
MAX_SCHEMA_CHARACTERS = 1_000_000
# A small model that sees a value in capitals writes its own values in capitals.
_EXAMPLE = ("NAME", {"key": "value"})
# Without "in words", it makes the same call again and again. The condition lets it make another.
_AFTER_RESULTS = "Use this to answer in words, if it is enough."


def tools_text(tools: list[Json], template: Format | None) -> str:
    """`tools` are as a chat template gets them. `template` is the format of calls, if known."""
    entries = "\n\n".join(_tool_entry(tool["function"]) for tool in tools)
    how = f"\n\nTo call one, write:\n{write_calls(template, [_EXAMPLE])}" if template else ""
    return f"Tools:\n{entries}{how}"


def _tool_entry(function: Json) -> str:
    heading = {key: function[key] for key in ("name", "description") if key in function}
    lines = Description(function.get("parameters") or {}).lines()
    return f"{json.dumps(heading, ensure_ascii=False)}\n{lines}".rstrip()


def may_have_descriptions(source: str, purpose: str) -> bool:
    return len(source) <= MAX_SCHEMA_CHARACTERS and bool(purpose or '"description"' in source)


def schema_text(source: str, purpose: str, messages: list[Json]) -> str:
    """Empty unless the schema has a description that the messages lack. It must be valid."""
    text, descriptions = _described(source, purpose)
    said = "\n".join(text for message in messages for text in compat.tokenizers.texts_of(message))

    def is_said(description: str) -> bool:
        in_json = (json.dumps(description, ensure_ascii=escaped)[1:-1] for escaped in (False, True))
        return description in said or any(spelling in said for spelling in in_json)

    return "" if all(map(is_said, descriptions)) else text


@lru_cache(maxsize=32)
def _described(source: str, purpose: str) -> tuple[str, list[str]]:
    """The text for a schema, and the descriptions that make it worth showing."""
    schema = Description(exact_json.loads(source))
    about = list(dict.fromkeys(filter(None, [purpose.strip(), schema.own_text])))
    lines = schema.lines()
    opening = "Answer in JSON" + ("" if schema.type == "object" else f" ({schema.type})")
    parts = [*about, f"{opening} with these keys:\n{lines}" if lines else f"{opening}."]
    if lines and schema.type == "object":
        # Seeing the answer without its optional keys keeps a small model from inventing them.
        keys = (json.dumps(key, ensure_ascii=False) for key in schema.required)
        parts.append(f"Format: {{{', '.join(f'{key}: ...' for key in keys)}}}")
    return "\n".join(parts), schema.texts or about


def with_instructions(messages: list[Json], text: str, habits: Habits) -> list[Json]:
    first, *others = messages
    if first["role"] in ("system", "developer"):
        return [first | {"content": _joined(first["content"], text)}, *others]
    if habits.shows_system:
        return [{"role": "system", "content": text}, *messages]
    return _merged([{"role": "user", "content": text}, first]) + others


def with_calls_as_text(messages: list[Json], template: Format | None, habits: Habits) -> list[Json]:
    """Earlier calls and their results, for a template that would drop them."""
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    names = {call["id"]: call["function"]["name"] for call in calls}
    if template and not habits.shows_calls:
        messages = [_call_turn(one, template) if "tool_calls" in one else one for one in messages]
    if habits.shows_results or not any(message["role"] == "tool" for message in messages):
        return messages
    turns: list[Json] = []
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        group = list(run)
        turns += [_result_turn(group, names)] if are_results else group
    return _merged(turns)


def _call_turn(message: Json, template: Format) -> Json:
    functions = (call["function"] for call in message["tool_calls"])
    calls = [(function["name"], exact_json.loads(function["arguments"])) for function in functions]
    content = _joined(message["content"], write_calls(template, calls))
    return {key: message[key] for key in message.keys() - {"tool_calls"}} | {"content": content}


def _result_turn(results: Iterable[Json], names: dict[str, str]) -> Json:
    lines = []
    for result in results:
        name = names.get(result.get("tool_call_id", ""), "A tool")
        lines.append(_joined(f"{name} returned:", result["content"], between=" "))
    return {"role": "user", "content": _joined(*lines, _AFTER_RESULTS, between="\n")}


def _merged(messages: list[Json]) -> list[Json]:
    """Many templates refuse two turns of the user in a row."""
    merged: list[Json] = []
    for role, run in groupby(messages, lambda message: message["role"]):
        if role == "user":
            merged.append({"role": role, "content": _joined(*(one["content"] for one in run))})
        else:
            merged += run
    return merged


def _joined(*contents: str | list[Json] | None, between: str = "\n\n") -> str | list[Json]:
    """A content is a text or a list of parts, which may hold images."""
    given = [content for content in contents if content]
    if len(texts := [text for text in given if isinstance(text, str)]) == len(given):
        return between.join(texts)
    parts = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in given)
    return [part for some in parts for part in some]

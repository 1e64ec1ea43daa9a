"""Messages and tools as the request object that vLLM's renderers take."""

import json
from typing import Any

from triton_stencil import compat
from triton_stencil.request.chat import ChatFields, Function, Message
from triton_stencil.request.images import open_images


def vllm_request(chat: ChatFields) -> Any:
    """The chat as vLLM's `ChatCompletionRequest`. Blocks; raises `InvalidRequest`."""
    tools = [{"type": "function", "function": _as_sent(tool.function)} for tool in chat.tools or ()]
    fields = {
        "messages": [_message(message) for message in chat.messages or ()],
        "chat_template_kwargs": chat.chat_template_kwargs,
        "reasoning_effort": chat.reasoning_effort,
    }
    return compat.chat.chat_request(fields | ({"tools": tools} if tools else {}))


def check_images(chat: ChatFields) -> None:
    """Hold the messages' images to our limits, by their headers alone. Blocks.

    Decoding is left to vLLM, so that rotation, transparency and `media_io_kwargs` work as on its
    own server.
    """
    parts = [part for message in chat.messages or () for part in message.content or ()]
    open_images([part.image_url.url for part in parts if part.image_url], "messages")


def thinking_is_off(chat: ChatFields) -> bool:
    options = chat.chat_template_kwargs or {}
    switch = options.get("enable_thinking", options.get("thinking"))
    return not switch if switch is not None else chat.reasoning_effort == "none"


def _as_sent(function: Function) -> dict[str, Any]:
    """A function for the chat template. Its `tojson` cannot write a `Decimal`, so use floats."""
    fields = function.model_dump(exclude_none=True)
    return fields | ({"parameters": json.loads(function.parameters)} if function.parameters else {})


def _message(message: Message) -> dict[str, Any]:
    fields = message.model_dump(exclude_none=True)
    match fields.get("content"):
        case [{"text": text}]:
            fields["content"] = text
        case None:
            fields["content"] = None
    if thoughts := message.reasoning or message.reasoning_content:
        fields["reasoning"] = fields["reasoning_content"] = thoughts
    if not message.tool_calls:
        fields.pop("tool_calls", None)
    return fields

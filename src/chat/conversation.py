"""Messages and tools in the shapes that vLLM's renderers take."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from triton_stencil.chat.signatures import Signature
from triton_stencil.constraints.tags.text_argument import KEY
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.chat import ChatFields, Message, ToolCall
from triton_stencil.request.images import open_images


def request_fields(chat: ChatFields, left_out: Collection[str] = ()) -> dict[str, Any]:
    """The chat as the fields of vLLM's `ChatCompletionRequest`. Blocks.

    The tools that are `left_out`, and others that no model could call, are not in it.
    """
    tools = []
    for tool in chat.offered_tools:
        with suppress(InvalidRequest):
            tools += [Signature.of(tool).for_template()] if tool.name not in left_out else []
    fields = {
        "messages": [_message(message) for message in chat.messages or ()],
        "chat_template_kwargs": chat.chat_template_kwargs,
        "reasoning_effort": chat.reasoning_effort,
        "continue_final_message": chat.continue_final_message,
        "add_generation_prompt": (
            chat.add_generation_prompt is not False and not chat.continue_final_message
        ),
    }
    return fields | ({"tools": tools} if tools else {})


def check_images(chat: ChatFields) -> None:
    """Hold the messages' images to our limits, by their headers alone. Blocks.

    Decoding is left to vLLM, so that rotation, transparency and `media_io_kwargs` work as on its
    own server.
    """
    parts = [part for message in chat.messages or () for part in message.content or ()]
    open_images([part.image_url.url for part in parts if part.image_url], "messages")


def _as_function_call(call: ToolCall) -> dict[str, Any]:
    if call.custom:
        arguments = json.dumps({KEY: call.custom.input}, ensure_ascii=False)
        function = {"name": call.custom.flat, "arguments": arguments}
    elif call.function:
        function = {"name": call.function.flat, "arguments": call.function.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _message(message: Message) -> dict[str, Any]:
    fields = message.model_dump(exclude_none=True, exclude={"tool_calls"})
    match fields.get("content"):
        case [{"text": text}]:
            fields["content"] = text
        case None | [] if message.role == "assistant":
            fields["content"] = None
    if thoughts := message.reasoning or message.reasoning_content:
        fields["reasoning"] = fields["reasoning_content"] = thoughts
    if message.tool_calls:
        fields["tool_calls"] = list(map(_as_function_call, message.tool_calls))
    return fields

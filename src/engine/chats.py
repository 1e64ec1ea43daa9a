"""Renders a request's messages, with what the model needs to know of its tools and its schema."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from triton_stencil import compat
from triton_stencil.chat import conversation, instructions
from triton_stencil.chat.call_writer import can_write
from triton_stencil.chat.family import Family
from triton_stencil.chat.habits import Habits
from triton_stencil.chat.tools import calls_template
from triton_stencil.engine import prompts
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.generation import GenerationRequest

# What is added must leave the answer this many tokens, or `max_tokens` if that is lower.
ANSWER_ROOM = 1024


async def find_habits(llm: Any, template: str | None) -> Habits:
    async def render(fields: dict[str, Any]) -> str:
        prompt = await compat.chat.render_chat(llm, compat.chat.chat_request(fields), template)
        return await prompts.detokenize(llm, prompt["prompt_token_ids"])

    return await Habits.of(render)


@dataclass(frozen=True)
class Chat:
    """One request's messages. Its schema has compiled, and so have its callable tools."""

    request: GenerationRequest
    family: Family
    habits: Habits
    left_out: frozenset[str]

    async def prompt(self, llm: Any, template: str | None) -> Any:
        """Raises `InvalidRequest`."""
        sampling, context = self.request.sampling, llm.model_config.max_model_len

        async def render(fields: dict[str, Any]) -> Any:
            chat = await asyncio.to_thread(compat.chat.chat_request, fields)
            return await prompts.render(llm, self.request, chat, template)

        plain, described = await asyncio.to_thread(self._fields)
        if described is None:
            return await render(plain)
        if sampling.callable_functions and not (sampling.must_call or self.habits.shows_tools):
            return await render(described)  # Unseen, the tools would never be called.
        # A constraint holds whether or not it is shown, so a request is not refused for its size.
        with suppress(InvalidRequest):
            prompt = await render(described)
            room = min(sampling.max_tokens or ANSWER_ROOM, ANSWER_ROOM, context // 4)
            if len(prompt["prompt_token_ids"]) + room <= context:
                return prompt
        return await render(plain)

    def _fields(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Those of vLLM's request, without descriptions and with them. None if there are none."""
        chat, habits = self.request.sampling, self.habits
        fields, texts = conversation.request_fields(chat, self.left_out), []
        if not chat.add_descriptions:
            return fields, None
        template = calls_template(chat, self.request.spec, self.family)
        template = template if template and can_write(template) else None
        messages = instructions.with_calls_as_text(fields["messages"], template, habits)
        fields["messages"] = messages
        if not habits.shows_tools and (tools := fields.pop("tools", None)):
            # The schemas of the others have not been checked, and they would only mislead.
            names = {tool.name for tool in chat.callable_functions}
            if tools := [tool for tool in tools if tool["function"]["name"] in names]:
                texts.append(instructions.tools_text(tools, template))
        if schema := described_schema(self.request):
            texts.append(instructions.schema_text(*schema, messages))
        if not (text := "\n\n".join(filter(None, texts))):
            return fields, None
        return fields, fields | {"messages": instructions.with_instructions(messages, text, habits)}


def described_schema(request: GenerationRequest) -> tuple[str, str] | None:
    """The source of the schema that the prompt may have to show, and what it is said to be for."""
    chat, spec = request.sampling, request.spec
    if not (spec and spec.constraint.kind == "json" and chat.add_descriptions) or chat.must_call:
        return None
    named = chat.response_format and chat.response_format.json_schema
    schema = spec.constraint.source, named.description if named else ""
    return schema if instructions.may_have_descriptions(*schema) else None

"""The Lark grammar for the calls of Mistral models with Tekken v11 or later."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from triton_stencil import compat
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.chat import Function
from triton_stencil.request.spellings import Stated


def mistral_grammar(
    factory: Any, functions: list[Function], required: bool, parallel: bool, answer: Stated | None
) -> str:
    from mistral_common.protocol.instruct import tool_calls as mistral

    if answer and answer.constraint.kind != "json":
        raise InvalidRequest(
            f"{answer.field}: a Mistral model combines tools only with a JSON schema; use one, "
            'or set tool_choice to "none"'
        )
    schema = answer and json.loads(answer.constraint.source)
    if answer and schema in ({}, True, False):  # The factory would take these for no schema.
        schema = {"allOf": [schema]}
    tools = [
        mistral.Tool(
            function=mistral.Function(name=f.name, parameters=f.arguments_schema, strict=True)
        )
        for f in functions
    ]
    return compat.chat.render_mistral_grammar(
        factory,
        template=_answer_template(),
        mode=mistral.ToolChoiceEnum("required" if required or answer else "auto"),
        tools=tools,
        json_schema=schema,
        parallel_tool_calls=parallel,
        json_only=False,
    )


@cache
def _answer_template() -> str:
    # The variant without thoughts. The matcher adds those, so that they follow the request's
    # switch and may come before a JSON answer too.
    return (files("mistral_common.guidance") / "data" / "base_grammar.lark.jinja").read_text()

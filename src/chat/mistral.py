"""The Lark grammar for the calls of Mistral models with Tekken v11 or later."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

from triton_stencil import compat, exact_json
from triton_stencil.chat import templates
from triton_stencil.errors import InvalidRequest
from triton_stencil.request.spellings import ConstraintSpec

CALLS_TOKEN = "[TOOL_CALLS]"
_SLOT = re.compile(r'\{"slot": (\d+)\}')


def mistral_grammar(
    factory: Any,
    arguments: dict[str, Any],
    required: bool,
    parallel: bool,
    answer: ConstraintSpec | None,
) -> str:
    from mistral_common.protocol.instruct import tool_calls as mistral

    if answer and answer.constraint.kind != "json":
        raise InvalidRequest(
            f"{answer.field}: a Mistral model combines tools only with a JSON schema; use one, "
            'or set tool_choice to "none"'
        )
    # The factory would round long numbers, so it is given a stand-in for each schema.
    schemas = list(map(exact_json.dumps, arguments.values()))
    tools = [
        mistral.Tool(function=mistral.Function(name=name, parameters={"slot": n}, strict=True))
        for n, name in enumerate(arguments)
    ]
    if answer:
        schemas.append(exact_json.dumps(exact_json.loads(answer.constraint.source)))
    grammar = compat.chat.render_mistral_grammar(
        factory,
        template=_answer_template(),
        mode=mistral.ToolChoiceEnum("required" if required or answer else "auto"),
        tools=tools,
        json_schema={"slot": len(arguments)} if answer else None,
        parallel_tool_calls=parallel,
        json_only=False,
    )
    return _SLOT.sub(lambda slot: schemas[int(slot[1])], grammar)


def mistral_template(only_calls: bool) -> templates.Format:
    """What the grammar writes, for reading it. A space stands for any whitespace."""
    begin = f"{CALLS_TOKEN} {templates.NAME}[ARGS]"
    tag = {"type": "tag", "begin": begin, "content": templates.arguments(), "end": ""}
    calls = {"type": "triggered_tags", "triggers": [CALLS_TOKEN], "tags": [tag]}
    return calls | {"at_least_one": only_calls}


@cache
def _answer_template() -> str:
    # The variant without thoughts. The matcher adds those, so that they follow the request's
    # switch and may come before a JSON answer too.
    return (files("mistral_common.guidance") / "data" / "base_grammar.lark.jinja").read_text()

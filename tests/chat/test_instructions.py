"""What the prompt gets of tools and schemas, on real templates that leave them out."""

import asyncio
import json
from dataclasses import astuple

import pytest

from support.families import template
from support.schemas import record
from triton_stencil.chat import instructions
from triton_stencil.chat.descriptions import Description
from triton_stencil.chat.formats import common_format
from triton_stencil.chat.habits import Habits

CITY = {"type": "string", "description": 'The "città".'}
CALLS = [
    {"id": id, "type": "function", "function": {"name": name, "arguments": '{"city": "Cork"}'}}
    for id, name in (("a", "get_weather"), ("b", "get_time"))
]
LOOP = [
    {"role": "user", "content": "Weather and time?"},
    {"role": "assistant", "content": None, "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "a", "content": "Drizzle"},
    {"role": "tool", "tool_call_id": "b", "content": "Noon"},
    {"role": "user", "content": "Briefly."},
]


def renderer(tokenizer, name):
    def render(messages, tools=None):
        # vLLM gives a template the arguments as an object.
        for message in (messages := json.loads(json.dumps(messages))):
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        options = {"chat_template": template(name), "tokenize": False}
        return tokenizer.apply_chat_template(messages, tools=tools, **options)

    return render


def habits_of(render):
    async def in_turn(fields):
        return render(**fields)

    return asyncio.run(Habits.of(in_turn))


@pytest.mark.parametrize(
    ("name", "system_tools_calls_results"),
    [
        *((name, (1, 1, 1, 1)) for name in ("qwen3", "qwen3_6", "gemma4", "glm4moe", "llama3_1")),
        *((name, (1, 0, 0, 0)) for name in ("gemma3", "llama3", "phi3_5")),
        ("gemma", (0, 0, 0, 0)),
        ("lfm2", (1, 1, 0, 1)),
    ],
)
def test_what_a_template_shows_is_found(shared_tokenizer, name, system_tools_calls_results):
    habits = habits_of(renderer(shared_tokenizer[0], name))
    assert astuple(habits) == system_tools_calls_results


@pytest.mark.parametrize("name", ["gemma", "gemma3", "llama3", "phi3_5", "lfm2"])
def test_a_tool_loop_reaches_the_prompt_in_order(shared_tokenizer, name):
    render = renderer(shared_tokenizer[0], name)
    habits, hermes = habits_of(render), common_format().only_calls
    messages = instructions.with_calls_as_text(LOOP, hermes, habits)
    prompt = render(instructions.with_instructions(messages, "Tools: these", habits))
    call = '<tool_call>\n{"name": "get_time", "arguments": {"city": "Cork"}}\n</tool_call>'
    parts = ["Tools: these", "Weather and time?", "get_weather", call, "Drizzle", "Noon", "Briefly"]
    assert (places := list(map(prompt.index, parts))) == sorted(places)


def test_instructions_follow_the_clients_own_system_message():
    image = {"type": "image_url", "image_url": {"url": "data:"}}
    own = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [image]}]
    added = instructions.with_instructions(own, "More.", Habits())
    assert added == [{"role": "system", "content": "Be brief.\n\nMore."}, own[1]]
    (merged,) = instructions.with_instructions(own[1:], "More.", Habits(shows_system=False))
    assert merged["content"] == [{"type": "text", "text": "More."}, image]


def test_a_schema_in_lines():
    node = record(label=CITY, children={"type": "array", "items": {"$ref": "#/$defs/node"}})
    node["properties"]["weight"] = {"type": "number", "maximum": 1}
    schema = {
        "properties": {
            "unit": {"enum": ["C", "F"], "default": "C"},
            "tree": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}], "description": "All."},
            "day": {"type": "string", "format": "date"},
        },
        "required": ["tree", "day"],
        "$defs": {"node": node},
    }
    assert Description(schema).lines().splitlines() == [
        "- tree (object | null): All.",
        '  - label (string): The "città".',
        "  - children (list of object)",
        "  - weight (number, maximum 1, optional)",
        "- day (string, format date)",
        "Optional:",
        '- unit ("C" | "F", default "C")',
    ]


def test_references_that_multiply_are_described_within_a_bound():
    levels = {
        f"d{n}": record(**{key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcdefghij"})
        for n in range(9)
    }
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d9": CITY}}
    assert len(Description(schema).lines().splitlines()) == 2000


@pytest.mark.parametrize(
    ("said", "is_shown"),
    [
        ("Hi", True),
        ('Give the "città". The "città".', False),
        (json.dumps(record(city=CITY), indent=2), False),
        (json.dumps(record(city=CITY), ensure_ascii=False), False),
    ],
)
def test_descriptions_are_not_shown_twice(said, is_shown):
    source = json.dumps(record(city=CITY) | {"description": "A place."})
    text = instructions.schema_text(source, "", [{"role": "user", "content": said}])
    assert (CITY["description"] in text) == is_shown


def test_a_key_named_description_is_not_a_description():
    source = json.dumps(record(description={"type": "string"}))
    assert instructions.schema_text(source, "", LOOP) == ""
    assert instructions.schema_text(source, "A product.", LOOP).startswith("A product.\nAnswer in")

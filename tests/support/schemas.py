import json

import jsonschema


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def string(most):
    return {"type": "string", "maxLength": most}


def chat(text):
    return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"


TICKET = record(
    department={"enum": ["billing", "technical_support"]},
    needs_human_review={"type": "boolean"},
    estimated_minutes={"type": "integer", "minimum": 1, "maximum": 90},
)
TICKET_PROMPT = chat("Triage as JSON: I was charged twice.")
PERSON = record(full_name=string(30), home_town=string(30), employer=string(30))
PERSON_PROMPT = chat("As JSON: Rosalind Achterberg of Middelburg works at Zeeland Tidal Energy.")


def tool(name, parameters=None):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


WEATHER = record(city={"enum": ["Oslo", "Lima"]}, days={"$ref": "#/$defs/days"})
WEATHER["$defs"] = {"days": {"type": "integer", "minimum": 1, "maximum": 7}}
TOOLS = [tool("get_weather", WEATHER), tool("get_time")]
SCHEMAS = {"get_weather": WEATHER, "get_time": record()}


def named(name):
    return {"type": "function", "function": {"name": name}}


def assert_valid_calls(calls):
    assert calls
    assert len({call["id"] for call in calls}) == len(calls)
    for call in calls:
        function = call["function"]
        jsonschema.validate(json.loads(function["arguments"]), SCHEMAS[function["name"]])

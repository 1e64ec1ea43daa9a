import json

from triton_stencil.constraints.schema.checker import schema_checker
from triton_stencil.constraints.types import JsonStyle, Plan


def plan_schema(source: str, style: JsonStyle) -> Plan:
    schema_checker(source)
    schema = json.loads(source)
    space = "" if style.disable_any_whitespace else " "
    options = {
        "whitespace_flexible": False,
        "item_separator": f",{space}",
        "key_separator": f":{space}",
    }
    return Plan("lark", "start: %json " + json.dumps({**schema, "x-guidance": options}))

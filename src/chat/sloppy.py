"""Reads what a tool's schema plainly means, where it is not valid JSON Schema."""

from contextlib import suppress
from typing import Any

from triton_stencil import exact_json

# Deeper parts are left as they are, so that the stack holds.
MAX_DEPTH = 64
_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}
_OTHER_NAMES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "none": "null",
    "float": "number",
    "double": "number",
    "int": "integer",
    "long": "integer",
    "bool": "boolean",
}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SUBSCHEMAS = {
    *("items", "prefixItems", "additionalItems", "additionalProperties", "contains"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "propertyNames"),
}
# Some generators write these as strings.
_SCALARS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "additionalProperties"),
}


def as_meant(schema: Any, depth: int = 0) -> Any:
    """A valid schema comes back equal."""
    if isinstance(schema, list) and depth <= MAX_DEPTH:
        return [as_meant(part, depth + 1) for part in schema]
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return schema
    meant = {}
    for key, value in schema.items():
        if value is None and key not in ("const", "default"):
            continue
        if key in _SCALARS and isinstance(value, str):
            with suppress(ValueError):
                value = exact_json.loads(value, parse_constant=int)
        if key in _MAPS and (isinstance(value, dict) or value == []):
            value = {name: _member(part, depth) for name, part in dict(value).items()}
        elif key in _SUBSCHEMAS:
            value = as_meant(value, depth + 1)
        meant[key] = value
    _mend_type(meant)
    _mend_required(meant, schema.get("properties"))
    return meant


def _member(schema: Any, depth: int) -> Any:
    """A property may be given by its type alone."""
    if isinstance(schema, str) and _type_name(schema) in _TYPES:
        schema = {"type": schema}
    return {} if schema in (None, []) else as_meant(schema, depth + 1)


def _type_name(name: Any) -> Any:
    if not isinstance(name, str):
        return "null" if name is None else name
    return _OTHER_NAMES.get(name.lower(), name.lower())


def _mend_type(schema: dict[str, Any]) -> None:
    if isinstance(names := schema.get("type"), list):
        schema["type"] = list(map(_type_name, names))
    elif _type_name(names) in ("any", ""):
        del schema["type"]
    elif names is not None:
        schema["type"] = _type_name(names)


def _mend_required(schema: dict[str, Any], properties: Any) -> None:
    """Draft 3 has `required: true` on the property itself."""
    required = schema.get("required", [])
    if isinstance(required, bool):
        del schema["required"]
        required = []
    names = [required] if isinstance(required, str) else required
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return
    members = properties.items() if isinstance(properties, dict) else ()
    flagged = [key for key, one in members if isinstance(one, dict) and one.get("required") is True]
    if names or flagged:
        schema["required"] = list(dict.fromkeys([*names, *flagged]))

"""A schema for xgrammar's own converter, without the keywords by which it bans valid values."""

from typing import Any

from triton_stencil.constraints.schema.keywords import NUMBER_KEYWORDS
from triton_stencil.constraints.schema.references import References

_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_INNER = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")


class Loosened:
    """A copy of a schema that allows more. What is taken out is left to the final check."""

    def __init__(self, schema: Any) -> None:
        # Whether some object has an optional key that could come before or after another key.
        self.has_movable_keys = False
        references = References(schema)
        if isinstance(schema, dict) and references.can_bundle():
            schema = references.bundle(schema)  # xgrammar is then given only plain pointers.
        self.schema = self._visit(schema, at_root=True)

    def _visit(self, schema: Any, at_root: bool = False) -> Any:
        if isinstance(schema, list):
            return list(map(self._visit, schema))
        if not isinstance(schema, dict):
            return schema
        schema = schema | {key: self._visit(schema[key]) for key in _INNER if key in schema}
        for key in _MAPS:
            if isinstance(schema.get(key), dict):
                schema[key] = {name: self._visit(part) for name, part in schema[key].items()}
        # Under a bound, xgrammar 0.2.8 allows six decimals at most.
        if schema.get("type") != "integer":
            schema = {key: schema[key] for key in schema if key not in NUMBER_KEYWORDS}
        pattern = schema.get("pattern")
        if isinstance(pattern, str) and (pattern[:1], pattern[-1:]) != ("^", "$"):
            del schema["pattern"]  # xgrammar 0.2.8 anchors every pattern at both ends.
        self._loosen_keys(schema, at_root)
        if schema.pop("nullable", False) is True and not at_root:
            return {"anyOf": [schema, {"type": "null"}]}
        return schema

    def _loosen_keys(self, schema: dict[str, Any], at_root: bool) -> None:
        properties = schema.get("properties")
        if properties == {} and not at_root:
            schema.setdefault("additionalProperties", True)
        if not properties:
            return
        optional = properties.keys() - set(schema.get("required", ()))
        self.has_movable_keys |= len(properties) > 1 and bool(optional)
        if not schema.get("additionalProperties") and "patternProperties" not in schema:
            schema.setdefault("maxProperties", len(properties))  # So that repeats cannot go on.

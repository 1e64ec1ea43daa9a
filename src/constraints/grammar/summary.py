"""What a schema says about a value's type and members, cheaply enough to ask while streaming.

It follows `$ref`, `allOf`, `anyOf` and `oneOf`. It errs towards allowing more than the schema does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from triton_stencil.constraints.schema.keywords import NUMBER_KEYWORDS
from triton_stencil.constraints.schema.references import References

MAX_BRANCHES = 256
MAX_VISITS = 2000
MAX_DEPTH = 32
KINDS = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
_COMBINATORS = {"$ref", "allOf", "anyOf", "oneOf"}
_NULL = {"type": "null"}
# Stands for a part that was not followed: it allows anything, but is not known to be exact.
_UNKNOWN = {"not": False}
# The keywords that can rule out a value, apart from `type`, `enum` and `const`.
_FOR_ANY_KIND = {"not", "if", "oneOf", "$dynamicRef", "$recursiveRef"}
_FOR_KIND = {
    "integer": NUMBER_KEYWORDS,
    "number": NUMBER_KEYWORDS,
    "string": {"minLength", "maxLength", "pattern", "format"},
    "array": {
        *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
        *("minItems", "maxItems", "uniqueItems", "contains"),
    },
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "unevaluatedProperties"),
        *("dependencies", "dependentRequired", "dependentSchemas"),
    },
}


def kind_of(value: Any) -> str:
    if isinstance(value, float | Decimal):
        return "integer" if value == int(value) else "number"
    kinds = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
    return kinds.get(type(value), "null")


@dataclass(eq=False)
class Branch:
    """One alternative of a schema: `parts` are subschemas that all apply. A kind is a JSON type."""

    references: References
    parts: tuple[dict[str, Any], ...]

    def all(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def keywords(self, kind: str) -> set[str]:
        """Those that bear on a value of this kind, apart from `type`, `enum` and `const`."""
        known = _FOR_ANY_KIND | _FOR_KIND.get(kind, set())
        return {keyword for part in self.parts for keyword in known & part.keys()}

    @cached_property
    def listed(self) -> list[Any] | None:
        """The shortest list of values that `enum` or `const` gives."""
        return min([*self.all("enum"), *([c] for c in self.all("const"))], key=len, default=None)

    @cached_property
    def kinds(self) -> frozenset[str]:
        kinds = KINDS if self.listed is None else frozenset(map(kind_of, self.listed))
        for names in self.all("type"):
            names = [names] if isinstance(names, str) else names
            kinds &= {*names, "integer"} if "number" in names else set(names)
        return kinds

    @cached_property
    def required(self) -> dict[str, None]:
        return dict.fromkeys(key for keys in self.all("required") for key in keys)

    @cached_property
    def keys(self) -> dict[str, None]:
        """The declared keys, in order."""
        return dict.fromkeys(key for keys in self.all("properties") for key in keys) | self.required

    def is_open(self, at_root: bool = False) -> bool:
        """Whether it asks for undeclared keys. A schema that declares some only tolerates them.

        At the root, `properties: {}` is how a tool without parameters is written.
        """
        others = self.all("additionalProperties") + self.all("unevaluatedProperties")
        if any(self.all("patternProperties")):
            return True
        declares = self.all("properties") if at_root else any(self.all("properties"))
        return False not in others and bool(others or not declares)

    def member(self, key: str | None) -> Any:
        """The schema of a key's value. None stands for any undeclared key."""
        schemas = []
        for part in self.parts:
            if key in part.get("properties", ()):
                schemas.append(part["properties"][key])
            elif patterned := list(part.get("patternProperties", {}).values()):
                # An undeclared key is there for some pattern, though maybe another part's.
                may_miss = key is not None or len(self.all("patternProperties")) > 1
                others = part.get("additionalProperties", may_miss)
                schemas.append(_combined("anyOf", [*patterned, others]))
            elif "additionalProperties" in part:
                schemas.append(part["additionalProperties"])
        return _combined("allOf", schemas)

    @property
    def leading_items(self) -> int:
        lists = self.all("prefixItems") + self.all("items")
        return max((len(items) for items in lists if isinstance(items, list)), default=0)

    def item(self, index: int) -> Any:
        schemas = []
        for part in self.parts:
            leading, others = part.get("prefixItems", []), part.get("items", True)
            if isinstance(others, list):
                leading, others = others, part.get("additionalItems", True)
            schemas.append(leading[index] if index < len(leading) else others)
        return _combined("allOf", schemas)


class SchemaSummary:
    """A subschema as a union of `Branch`es. Its document must be known to be a valid schema."""

    def __init__(self, references: References, schema: Any) -> None:
        self.references, self.schema = references, schema
        self._visits = iter(range(MAX_VISITS))
        branches = (Branch(references, parts) for parts in self._expand(schema, 0))
        self.branches = [branch for branch in branches if branch.kinds]
        self.kinds = frozenset[str]().union(*(branch.kinds for branch in self.branches))

    @classmethod
    def of(cls, root: Any) -> "SchemaSummary":
        """The summary of a whole parsed document."""
        return cls(References(root), root)

    def of_kind(self, kind: str) -> list[Branch]:
        return [branch for branch in self.branches if kind in branch.kinds]

    def may_be(self, value: Any) -> bool:
        """By its kind, and by `enum` and `const`."""
        return any(b.listed is None or value in b.listed for b in self.of_kind(kind_of(value)))

    def member(self, key: str | None) -> "SchemaSummary":
        branches = self.of_kind("object")
        if declaring := [branch for branch in branches if key in branch.keys]:
            schemas = [branch.member(key) for branch in declaring]
        else:
            schemas = [branch.member(None) for branch in branches if branch.is_open()]
        return SchemaSummary(self.references, _combined("anyOf", schemas))

    def item(self, index: int) -> "SchemaSummary":
        schemas = [branch.item(index) for branch in self.of_kind("array")]
        return SchemaSummary(self.references, _combined("anyOf", schemas))

    def _expand(self, schema: Any, depth: int) -> list[tuple[dict[str, Any], ...]]:
        if isinstance(schema, bool):
            return [()] if schema else []
        if not isinstance(schema, dict) or depth > MAX_DEPTH or next(self._visits, None) is None:
            return [(_UNKNOWN,)]
        branches = [(schema,) if schema.keys() - _COMBINATORS or "oneOf" in schema else ()]
        for choices in self._choices(schema):
            options = [parts for choice in choices for parts in self._expand(choice, depth + 1)]
            if len(branches) * len(options) > MAX_BRANCHES:
                options = [(_UNKNOWN,)]
            branches = [parts + more for parts in branches for more in options]  # type: ignore[misc]
        return [*branches, (_NULL,)] if schema.get("nullable") is True else [*branches]

    def _choices(self, schema: dict[str, Any]) -> Iterator[list[Any]]:
        """Lists of subschemas, of which one in each must hold."""
        if "$ref" in schema:
            yield [self.references.follow(schema)]
        yield from ([part] for part in schema.get("allOf", ()))
        yield from (schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema)


def _combined(keyword: str, schemas: list[Any]) -> Any:
    """With no `true` or `false` inside, which draft 4 does not have."""
    neutral = keyword == "allOf"
    if any(schema is (not neutral) for schema in schemas):
        return not neutral
    schemas = [schema for schema in schemas if schema is not neutral]
    return {keyword: schemas} if len(schemas) > 1 else schemas[0] if schemas else neutral

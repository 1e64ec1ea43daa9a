"""OpenAPI's `nullable: true`, which no draft of JSON Schema has."""

from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import quote, unquote

from triton_stencil.constraints.schema.document import Document, Target, child_at

Path = list[str | int]

# Of the keywords that can refuse null, those beside which a `oneOf` does not decide alone.
_BESIDE_ONE_OF = {"type", "enum", "const", "allOf", "anyOf", "not", "if", "$ref", "$dynamicRef"}
# These say how to find and read a schema, so they stay on its wrapper.
_NAMES = ("$schema", "$anchor", "$dynamicAnchor", "$recursiveAnchor")
_INSIDE = ("anyOf", 1)


def may_say_nullable(source: str) -> bool:
    """A quick test of the schema's text, which spares most schemas the work below."""
    return '"nullable"' in source


def is_nullable(document: Document, target: Target) -> bool:
    """Whether the subschema allows null, whatever its other keywords say."""
    schema, place, scope = target
    if _says_nullable(schema):
        return True
    # OpenAPI ignores what is beside a `$ref`, so its authors write `[{$ref}, {nullable: true}]`.
    for branch in _branches(schema, "allOf"):
        if _says_nullable(branch) and branch.keys().isdisjoint({"oneOf", *_BESIDE_ONE_OF}):
            return True
    # Null in two branches of a `oneOf` is not meant to cancel out.
    for branch in _branches(schema, "oneOf") if _BESIDE_ONE_OF.isdisjoint(schema) else ():
        if _says_nullable(branch):
            return True
        for _, referent in document.referents(Target(branch, place, scope.enter(branch))):
            if _says_nullable(referent.schema):
                return True
    return False


def _says_nullable(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("nullable") is True


def _branches(schema: dict[str, Any], keyword: str) -> list[dict[str, Any]]:
    branches = schema.get(keyword)
    return [one for one in branches if isinstance(one, dict)] if isinstance(branches, list) else []


class StandardSchema:
    """The schema for a validator, with each nullable subschema S as `anyOf: [{type: null}, S]`."""

    def __init__(self, document: Document) -> None:
        self.root = deepcopy(document.root.schema)
        copy = Document(self.root, document.root.scope.draft)
        targets = copy.every_subschema()
        nullable = [target for target in targets if is_nullable(copy, target)]
        self._wrappers = {id(target.schema) for target in nullable}
        rerouted = [
            (target.schema, keyword, self._rerouted(copy, target, keyword))
            for target in targets
            for keyword, _ in copy.referents(target)
        ]
        for schema, keyword, reference in rerouted:
            schema[keyword] = reference
        for schema, _, (draft, _) in nullable:
            inner = schema.copy()
            identifier = () if draft <= 7 and "$ref" in inner else ("id" if draft == 4 else "$id",)
            schema.clear()
            schema |= {name: inner.pop(name) for name in (*_NAMES, *identifier) if name in inner}
            schema["anyOf"] = [{"type": "null"}, inner]

    def _rerouted(self, copy: Document, target: Target, keyword: str) -> str:
        """The reference, with a step into each wrapper that its pointer passes through."""
        reference: str = target.schema[keyword]
        uri, _, fragment = reference.partition("#")
        if not fragment.startswith("/"):
            return reference
        parent = copy.follow(uri, target.place, target.scope).schema
        steps: Path = []
        for step in unquote(fragment).split("/")[1:]:
            steps += [*_INSIDE, step] if id(parent) in self._wrappers else [step]
            parent = child_at(parent, step)
        return f"{uri}#/" + quote("/".join(map(str, steps)))

    def original_path(self, path: Path) -> tuple[Path, bool]:
        """`path` in the user's schema, and whether it ends at the `anyOf` of a wrapper."""
        value, rest = self.root, list(path)
        kept: Path = []
        with suppress(LookupError, TypeError):  # A path may start at an inner `$id` instead.
            while rest:
                if id(value) in self._wrappers:
                    if len(rest) <= len(_INSIDE):
                        return kept, True
                    value, rest = value["anyOf"][1], rest[len(_INSIDE) :]
                value = value[int(rest[0]) if isinstance(value, list) else str(rest[0])]
                kept.append(rest.pop(0))
        return kept + rest, False
